"""Pictures of forecasts and of their scores. Each function returns a matplotlib Figure.

A function of ``scores`` takes what `verify` gave, and the ``name`` of one variable. Where there is an
argument ``ax``, it draws on those axes, and else on a new figure. ``units`` are those to show, as in `maps`.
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
