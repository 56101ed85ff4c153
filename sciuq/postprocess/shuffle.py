"""The members of an archive's forecast: independent draws, which hang together as past errors did.

A draw is a random combination of past fields of normal scores, so it has their correlations in space,
in lead and between variables. That is a Gaussian copula in place of the Schaake shuffle's few fields.
An ensemble's draws are then put in the order of its raw members, at each point and lead, which is
ensemble copula coupling (Schefzik et al., arXiv:1302.7149).
"""

import hashlib
import math

import numpy as np
from scipy.special import ndtr

from sciuq.postprocess.schaake import PastErrors, normal_scores
from sciuq.stats import nonzero

_BLOCK_POINTS = 2**15
_FILLING_ROUNDS = 5


def past_fields(levels: np.ndarray, censoring: np.ndarray) -> np.ndarray:
    """As in `PastErrors`, in float16. The arguments are `Predictive.levels_of`'s, without the channel."""
    fields = np.empty(levels.shape, np.float16)
    for first in range(0, levels.shape[1], _BLOCK_POINTS):
        at = np.s_[:, first : first + _BLOCK_POINTS]
        own, others = _filled(levels[at]), np.empty((len(levels), 0, levels[at].shape[1]))
        if np.isnan(own).any() or censoring[at].any():
            fields[at] = PastErrors.fit(own.astype(float), censoring[at], others).fields
        else:
            scores = normal_scores(own)
            fields[at] = (scores - scores.mean(0)) / nonzero(scores.std(0))
    return fields


def _filled(levels: np.ndarray) -> np.ndarray:
    """Gaps are drawn given the other places' errors in that case, or totals would be too certain.

    That is stochastic EM, with the principal components that stand above the noise of a sample of this
    size (Marchenko and Pastur 1967).
    """
    known = np.isfinite(levels)
    at = np.ix_(known.any(1), known.any(0))
    if known[at].all():
        return levels
    known, scores = known[at], np.nan_to_num(normal_scores(levels[at].astype(float)))
    rng, noise_edge = np.random.default_rng(0), sum(map(math.sqrt, known.shape)) ** 2
    for _ in range(_FILLING_ROUNDS):
        sizes, patterns = np.linalg.eigh(scores @ scores.T)
        leading = patterns[:, sizes > noise_edge]
        common = leading @ (leading.T @ scores)
        deviation = np.sqrt(np.clip(1 - np.mean(common**2, axis=0), 0, 1))
        scores = np.where(known, scores, common + deviation * rng.normal(size=known.shape))
    filled = levels.copy()
    filled[at] = np.where(known, levels[at], ndtr(scores))
    return filled


def member_levels(
    past: np.ndarray, raw: np.ndarray | None, members: int, seed: int, label: str
) -> np.ndarray:
    """``(member, point)``: each member's level in the predictive distribution, for one start.

    Args:
        past: ``(case, point)``, in float32.
        raw: ``(member, point)``, if there is an ensemble. Its members are taken in turn, as often as
            they all fit into ``members``; and the rest are picked from them at random.
    """
    size = 1 if raw is None else len(raw)
    digest = hashlib.blake2b(f"{seed}|{label}".encode(), digest_size=16).digest()
    rngs = [np.random.default_rng([*digest, turn]) for turn in range(math.ceil(members / size))]
    weights = np.concatenate([rng.standard_normal((size, len(past)), np.float32) for rng in rngs])
    norms = np.sqrt(np.einsum("cp,cp->p", past, past))
    # Where the past errors never varied, any one weight is a normal score too.
    scores = np.where(norms > 0, weights @ past / np.where(norms > 0, norms, 1), weights[:, :1])
    if raw is not None:
        by_turn = scores.reshape(len(rngs), size, -1)
        scores = np.concatenate([_in_order_of(raw, draws) for draws in by_turn])
        if rest := members % size:
            picked = members - rest + np.sort(rngs[-1].choice(size, rest, replace=False))
            scores = np.concatenate([scores[: members - rest], scores[picked]])
    return np.asarray(ndtr(scores))


def _in_order_of(raw: np.ndarray, draws: np.ndarray) -> np.ndarray:
    """Tied members keep the order of their own draws. A missing one counts as the mean."""
    missing = np.isnan(raw)
    if missing.any():
        raw = np.where(missing, np.nansum(raw, 0) / np.maximum((~missing).sum(0), 1), raw)
    ordered = np.empty_like(draws)
    np.put_along_axis(ordered, np.lexsort((draws, raw), axis=0), np.sort(draws, axis=0), 0)
    return ordered
