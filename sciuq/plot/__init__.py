"""Pictures of forecasts and their scores. Each function returns a matplotlib Figure.

`maps`, `stamps` and `chances` lay out a figure of their own, and the others take ``ax``.
"""

from sciuq.plot.cases import error_by_spread, novelty, plume
from sciuq.plot.fields import chances, maps, stamps
from sciuq.plot.page import report as report
from sciuq.plot.scales import spectra, spread_by_scale, spread_skill_by_scale
from sciuq.plot.scores import rank_histogram, reliability, scores_by_lead, spread_skill

__all__ = [
    "chances",
    "error_by_spread",
    "maps",
    "novelty",
    "plume",
    "rank_histogram",
    "reliability",
    "scores_by_lead",
    "spectra",
    "spread_by_scale",
    "spread_skill",
    "spread_skill_by_scale",
    "stamps",
]
