"""General statistics, on arrays alone."""

from sciuq.stats.scaling import masked_like, nonzero, nonzero_variance, standardised

__all__ = ["masked_like", "nonzero", "nonzero_variance", "standardised"]
