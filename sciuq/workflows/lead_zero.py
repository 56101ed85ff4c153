"""Lead zero of a forecast: the initial state, which is taken as certain."""

from collections.abc import Sequence

import numpy as np

from sciuq.stats import masked_like


def at_lead_zero(
    fields: np.ndarray,
    channels: slice | int,
    kind: str | None,
    count: int,
    thresholds: Sequence[float],
) -> np.ndarray:
    """One variable's members or summary, as ``(case, count, channel, *space)``.

    Args:
        fields: The data that the model reads, ``(case, history, channel, *space)``.
        channels: The variable's among those. An output that the model does not read has no
            initial state, and is NaN: this is then how many channels it has.
        kind: That of the summary.
    """
    if isinstance(channels, int):
        state = np.full((len(fields), 1, channels, *fields.shape[3:]), np.nan, np.float32)
    else:
        state = fields[:, -1:, channels]
    if kind == "spread":
        return np.asarray(masked_like(0, state) + 0)
    if kind == "probability":
        reached = [state >= threshold for threshold in np.array(thresholds, np.float32)]
        return np.asarray(masked_like(np.concatenate(reached, axis=1), state))
    return np.repeat(state, count, axis=1)
