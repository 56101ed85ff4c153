"""Scores, baselines and comparisons. Nothing here imports torch."""

from sciuq.verification.align import (
    as_it_stands,
    case_dims,
    mean_of,
    spread_of,
    truth_for,
    with_all_axes,
)
from sciuq.verification.baselines import dressing, plain_baselines
from sciuq.verification.comparison import compare, like, ratios
from sciuq.verification.events import Thresholds, checked_thresholds
from sciuq.verification.scores import Forecast, scorable, scores_from, summed, verify
from sciuq.verification.tables import (
    aligned,
    channels,
    flagged,
    lead_labels,
    ratio_table,
    score_table,
    scores_as_text,
)

__all__ = [
    "Forecast",
    "Thresholds",
    "aligned",
    "as_it_stands",
    "case_dims",
    "channels",
    "checked_thresholds",
    "compare",
    "dressing",
    "flagged",
    "lead_labels",
    "like",
    "mean_of",
    "plain_baselines",
    "ratio_table",
    "ratios",
    "scorable",
    "score_table",
    "scores_as_text",
    "scores_from",
    "spread_of",
    "summed",
    "truth_for",
    "verify",
    "with_all_axes",
]
