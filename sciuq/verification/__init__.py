"""Scores, baselines and comparisons. Nothing here imports torch."""

from sciuq.verification.align import (
    as_it_stands,
    case_dims,
    has_truth,
    mean_of,
    spread_of,
    truth_for,
    with_all_axes,
    with_marked_leads,
)
from sciuq.verification.assessment import Assessment, assessed, regional_scores
from sciuq.verification.baselines import dressing, plain_baselines
from sciuq.verification.comparison import compare
from sciuq.verification.events import Thresholds, checked_thresholds
from sciuq.verification.leads import BEYOND_LABEL, beyond_calibration, few_leads, marked_lead_labels
from sciuq.verification.notes import skill_note
from sciuq.verification.points import MaskedPointError, Place, check_point, nearest_point
from sciuq.verification.rounding import Rounding
from sciuq.verification.scales import SCALE
from sciuq.verification.scores import Forecast, opened, scorable, verify
from sciuq.verification.stated import (
    chances_of,
    is_simultaneous,
    labels_along,
    position_among,
    quantiles_of,
)
from sciuq.verification.stations import at_truths_stations
from sciuq.verification.tables import (
    SPREAD_SKILL,
    aligned,
    beyond_note,
    channels,
    flagged,
    ratio_table,
    scale_labels,
    scale_table,
    score_notes,
    score_table,
    scores_as_text,
    stated_tables,
)
from sciuq.verification.totals import check_same_period, with_assumed_periods

__all__ = [
    "BEYOND_LABEL",
    "SCALE",
    "SPREAD_SKILL",
    "Assessment",
    "Forecast",
    "MaskedPointError",
    "Place",
    "Rounding",
    "Thresholds",
    "aligned",
    "as_it_stands",
    "assessed",
    "at_truths_stations",
    "beyond_calibration",
    "beyond_note",
    "case_dims",
    "chances_of",
    "channels",
    "check_point",
    "check_same_period",
    "checked_thresholds",
    "compare",
    "dressing",
    "few_leads",
    "flagged",
    "has_truth",
    "is_simultaneous",
    "labels_along",
    "marked_lead_labels",
    "mean_of",
    "nearest_point",
    "opened",
    "plain_baselines",
    "position_among",
    "quantiles_of",
    "ratio_table",
    "regional_scores",
    "scale_labels",
    "scale_table",
    "scorable",
    "score_notes",
    "score_table",
    "scores_as_text",
    "skill_note",
    "spread_of",
    "stated_tables",
    "truth_for",
    "verify",
    "with_all_axes",
    "with_assumed_periods",
    "with_marked_leads",
]
