"""The stages of a distillation, and the schedule of its learning rate."""

from dataclasses import dataclass

_WARM_UP_SHARE = 0.03
"""Over this share of the updates the learning rate rises from zero."""
_DECAY_SLOPE = 1.5
"""The rate falls to zero over the last ``1 / 1.5`` of the updates."""


@dataclass(frozen=True)
class Settings:
    """The stages run in this order: KL matching, the control run, noisy steps, noisy rollouts."""

    updates: int = 2400
    batch_size: int = 8
    seed: int = 0
    matching: float = 0.08
    """The share of the updates that has the KL term alone."""
    noiseless: float = 0.52
    """The share, after that, which fits the control run: the mean is learnt twice as fast so."""
    rolling: float = 0.2
    """The share, at the end, that has whole rollouts."""
    kl_weight: float = 0.02
    """The weight of the KL term in the noisy stages, where the task loss has 1."""
    noiseless_weight: float = 0.25
    """Likewise, of the control run's loss. The correction and the bounds are built on that run."""
    rate: float = 6e-3
    """The greatest learning rate."""
    weight_decay: float = 0.2
    """AdamW's, on the weight matrices alone."""
    averaged: float = 0.06
    """The share of the updates that the weights' running mean remembers."""
    shared: bool = True
    """Whether one kernel serves every step."""

    @property
    def noise_begins(self) -> float:
        """The share of the updates that is done when the noise is turned on."""
        return self.matching + self.noiseless

    @property
    def rollouts_begin(self) -> float:
        """The share of the updates that is done when whole rollouts begin."""
        return 1 - self.rolling

    def rate_at(self, update: int) -> float:
        """The learning rate: a linear rise, a plateau, and a linear fall to zero."""
        done = update / self.updates
        rise = (done + 1 / self.updates) / _WARM_UP_SHARE
        fall = _DECAY_SLOPE * (1 - done)
        return self.rate * min(1, rise, fall)
