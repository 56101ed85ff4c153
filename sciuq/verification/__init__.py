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
from sciuq.verification.baselines import dressing, plain_baselines
from sciuq.verification.comparison import compare, like, ratios
from sciuq.verification.events import Thresholds, checked_thresholds
from sciuq.verification.points import MaskedPointError, check_point, nearest_point
from sciuq.verification.rounding import Rounding
from sciuq.verification.scores import Forecast, scorable, scores_from, summed, verify
from sciuq.verification.stated import (
    chances_of,
    is_simultaneous,
    labels_along,
    position_among,
    quantiles_of,
)
from sciuq.verification.stations import at_truths_stations
from sciuq.verification.tables import (
    BEYOND_LABEL,
    aligned,
    beyond_calibration,
    beyond_note,
    channels,
    flagged,
    marked_lead_labels,
    ratio_table,
    score_notes,
    score_table,
    scores_as_text,
    stated_tables,
)
from sciuq.verification.totals import check_same_period, with_assumed_periods

__all__ = [
    "BEYOND_LABEL",
    "Forecast",
    "MaskedPointError",
    "Rounding",
    "Thresholds",
    "aligned",
    "as_it_stands",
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
    "flagged",
    "has_truth",
    "is_simultaneous",
    "labels_along",
    "like",
    "marked_lead_labels",
    "mean_of",
    "nearest_point",
    "plain_baselines",
    "position_among",
    "quantiles_of",
    "ratio_table",
    "ratios",
    "scorable",
    "score_notes",
    "score_table",
    "scores_as_text",
    "scores_from",
    "spread_of",
    "stated_tables",
    "summed",
    "truth_for",
    "verify",
    "with_all_axes",
    "with_assumed_periods",
    "with_marked_leads",
]
