"""Lays a model's attention statistics out on the grid, as features for a single pass."""

import math
from collections.abc import Sequence

import numpy as np

from sciuq.noise import EVIDENCE, HEADS, Hidden

_SITE_FEATURES = 2 * HEADS  # for each group of heads: the mean over the queries, and a point's own
_MOST_VALUES = 2**26  # of the features that a fit holds
_FEWEST_POINTS, _MOST_POINTS = 16, 1024  # at which it holds them
_MOST_CLASS_TOKENS = 4


def attention_features(
    statistics: Hidden, sites: Sequence[str], rows: int, space: Sequence[int], cells: Sequence[int]
) -> np.ndarray:
    """``(case, feature, cell)``: each site's mean over the queries, and at each cell's own query.

    NaN stands for a site that did not run, and for queries whose places are not known.
    """
    features = np.full((rows, len(sites), 2, HEADS, math.prod(cells)), np.nan, np.float32)
    for index, name in enumerate(sites):
        if name not in statistics:
            continue
        features[:, index, 0] = statistics[name].mean(-1, keepdims=True)
        queries = _own_queries(statistics[name].shape[-1], space, cells)
        if queries is not None:
            features[:, index, 1] = statistics[name][..., queries]
    return features.reshape(rows, -1, features.shape[-1])


def is_evidence(sites: Sequence[str]) -> np.ndarray:
    """For each of those features, whether it is of evidence, and not of disagreement."""
    return np.repeat([name.endswith(EVIDENCE) for name in sites], _SITE_FEATURES)


def points_to_keep(points: int, readings: int) -> np.ndarray:
    """As many as there is room for, with so many readings of a site over all cases and calls."""
    room = _MOST_VALUES // max(1, readings * _SITE_FEATURES)
    count = min(max(room, _FEWEST_POINTS), _MOST_POINTS)
    return np.sort(np.random.default_rng(0).permutation(points)[:count])


def _own_queries(queries: int, space: Sequence[int], cells: Sequence[int]) -> np.ndarray | None:
    """Each cell's query, if there are as many as the grid has points, or square patches.

    A few queries too many are taken to come first, as class tokens do. A wrong guess does no harm:
    its features then earn no weight.
    """
    for side in range(1, max(space, default=0) + 1):
        patches = [math.ceil(size / side) for size in space]
        extra = queries - math.prod(patches)
        allowed = min(_MOST_CLASS_TOKENS, math.prod(patches) // 16) if len(space) > 1 else 0
        if 0 <= extra <= allowed:
            centres = [
                (np.arange(n) + 0.5) * size / n for n, size in zip(cells, space, strict=True)
            ]
            own = np.ix_(*((centre // side).astype(int) for centre in centres))
            return extra + np.ravel_multi_index(own, patches).ravel()
    return None
