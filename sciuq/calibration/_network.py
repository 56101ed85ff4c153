"""Small networks that map a point's features to a few numbers. Several are trained side by side."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

MOST_POINTS = 2**17
"""That are worth training on."""
_BATCH, _PASSES = 512, 8
_BLOCK = 2**13  # points that are evaluated at once


@dataclass(frozen=True, eq=False)
class Networks:
    standard: np.ndarray
    """``(2, feature)``: the features' mean and deviation."""
    furthest: float
    """In deviations; a feature is cut off there."""
    weights: Sequence[np.ndarray]
    """For each layer, ``(net, 1 + before, after)``."""

    @classmethod
    @torch.inference_mode(False)
    @torch.enable_grad()
    def fit(
        cls,
        features: np.ndarray,
        targets: np.ndarray,
        trains: np.ndarray,
        loss: Callable[[Tensor, Tensor], Tensor],
        *,
        width: int,
        updates: int,
        furthest: float,
    ) -> Self:
        """Fits ``(point, feature)`` to ``(point, output)``, where that is not NaN.

        Args:
            trains: ``(net, point)``: true where a net may learn from a point.
            loss: From guesses and targets to each one's loss.
        """
        mean, deviation = features.mean(0, dtype=float), features.std(0, dtype=float)
        varies = deviation > 1e-5 * np.abs(mean) + 1e-30
        blank = cls(np.stack([mean, np.where(varies, deviation, np.inf)]), furthest, ())
        x, y = blank._standardised(features), torch.tensor(targets, dtype=torch.float32)
        known, y, rng = y.isfinite(), y.nan_to_num(), np.random.default_rng(0)
        weights = [
            torch.from_numpy(rng.normal(0, 0.7 / a**0.5, (len(trains), 1 + a, b))).float()
            for a, b in itertools.pairwise([x.shape[1], width, width, y.shape[1]])
        ]
        updates = min(updates, max(20, _PASSES * len(x) // _BATCH))
        optimizer = torch.optim.AdamW([layer.requires_grad_() for layer in weights])
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, updates, pct_start=0.2)
        draws = [rng.choice(np.flatnonzero(train), (updates, _BATCH)) for train in trains]
        for rows in torch.from_numpy(np.stack(draws, axis=1)):
            optimizer.zero_grad()
            (loss(_forward(weights, x[rows]), y[rows]) * known[rows]).mean().backward()
            optimizer.step()
            schedule.step()
        return cls(blank.standard, furthest, tuple(layer.detach().numpy() for layer in weights))

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """From ``(..., feature)`` to ``(net, ..., output)``. NaN counts as a feature's mean."""
        weights = [torch.tensor(layer) for layer in self.weights]
        points = features.reshape(-1, features.shape[-1])
        blocks = (self._standardised(points[i : i + _BLOCK]) for i in range(0, len(points), _BLOCK))
        outputs = torch.cat([_forward(weights, block) for block in blocks], dim=1)
        return outputs.numpy().reshape(len(outputs), *features.shape[:-1], -1)

    def _standardised(self, features: np.ndarray) -> Tensor:
        mean, deviation = self.standard.astype(np.result_type(features, np.float32))
        offsets = torch.from_numpy(features - mean).nan_to_num_(posinf=0, neginf=0)
        return (
            offsets.div_(torch.from_numpy(deviation)).clamp_(-self.furthest, self.furthest).float()
        )


def _forward(weights: Sequence[Tensor], x: Tensor) -> Tensor:
    for depth, layer in enumerate(weights):
        x = F.silu(x) if depth else x.expand(len(layer), -1, -1)
        x = torch.baddbmm(layer[:, :1], x, layer[:, 1:])
    return x
