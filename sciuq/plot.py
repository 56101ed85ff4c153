"""The report's pictures. Each function returns a matplotlib Figure, and all but `maps` take ``ax``."""

from sciuq.verification._case_plots import error_by_spread, novelty, plume
from sciuq.verification._field_plots import maps
from sciuq.verification._score_plots import (
    rank_histogram,
    reliability,
    scores_by_lead,
    spectra,
    spread_skill,
)

__all__ = [
    "error_by_spread",
    "maps",
    "novelty",
    "plume",
    "rank_histogram",
    "reliability",
    "scores_by_lead",
    "spectra",
    "spread_skill",
]
