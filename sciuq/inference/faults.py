"""Warns of outputs that blew up, or have no spread."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from sciuq.exceptions import ModelWarning, warn


def warn_of_faults(members: Tensor, masked: Tensor | None, channels: Sequence[str]) -> None:
    """Of ``(case, member, channel, ...)``, on any device. A mask broadcasts to one member."""
    shape = (*members.shape[:3], math.prod(members.shape[3:]))
    if masked is not None:
        members = members.masked_fill(masked[:, None], 0)
    values = members.reshape(shape)
    if not values.numel():
        return
    broken = ~torch.stack(values.aminmax(dim=-1)).isfinite().flatten(0, 2).all(0).cpu().numpy()
    _warn(channels, broken, _BROKEN)
    if shape[1] > 1:
        flat = (values[:, 1:] == values[:, :1]).all(-1).flatten(0, 1).all(0).cpu().numpy()
        warn_of_no_spread(channels, flat & ~broken)


def warn_of_no_spread(channels: Sequence[str], flat: np.ndarray) -> None:
    _warn(channels, flat, _FLAT)


_BROKEN = "became NaN or infinite. Check the adapter's mean and std, or use weaker noise."
_FLAT = "have zero spread: the noise does not reach them. Add a source, such as noise.Residual."


def _warn(channels: Sequence[str], faulty: np.ndarray, message: str) -> None:
    if faulty.any():
        warn(f"The outputs {np.array(channels)[faulty].tolist()} {message}", ModelWarning)
