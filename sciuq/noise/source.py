"""What a noise source is, where it can act, and where its randomness comes from."""

import hashlib
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple, Protocol, Self, TypeAlias, runtime_checkable

import numpy as np
import torch
from torch import Tensor

from sciuq.nn import poisson_quantile
from sciuq.noise import philox
from sciuq.noise.tags import tag_of

Kind: TypeAlias = Literal["input", "weight", "attention", "integral", "diffusion", "output"]
Device: TypeAlias = torch.device | str

PHILOX, SFC64 = "philox", "sfc64"
"""The generators. The first draws on any device. The second, of earlier releases, draws on the CPU."""


class Site(NamedTuple):
    """Where noise can enter a model call. Its tensor is:

    - ``input``: the initial state, in the model's units, at the first step only.
    - ``weight``: the parameter at ``path``.
    - ``attention``: the softmax's weights, ``(..., queries, keys)``.
    - ``integral``: each point's share of a kernel integral's domain, ``(batch, *points)``.
    - ``diffusion``: zeros, where a distilled kernel takes its normal variates.
    - ``output``: the prediction, in physical units.

    Args:
        kind: One of those names.
        path: That of the module, as in ``named_modules``, or of the parameter.
        call: Counts the module's sites within one model call.
    """

    kind: Kind
    path: str = ""
    call: int = 0


class NotCaseMajor(Exception):
    """A site's first axis cannot be shared out among the cases of a batch."""


@dataclass(frozen=True)
class Draws:
    """The random numbers that a noise source is handed: one stream for each row of a model call.

    A stream depends on the seed, case label, member, step, site and source, and on nothing else. sciuq
    makes these, and `Noise.apply` calls their methods.

    Args:
        seed: The forecast's seed.
        labels: For each row, the name of its case.
        members: For each row, its member's number.
        step: How many model calls of the rollout came before.
        clock: Each row's phase of the year and of the day, as ``(rows, 2)`` fractions, if it has a date.
        stream: Names the source and the site.
        generator: ``"philox"`` or ``"sfc64"``, as in `wrap`.
    """

    seed: int
    labels: Sequence[str]
    members: Sequence[int]
    step: int = 0
    clock: np.ndarray | None = None
    stream: str = ""
    generator: str = PHILOX

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: slice) -> Self:
        clock = None if self.clock is None else self.clock[rows]
        return replace(self, labels=self.labels[rows], members=self.members[rows], clock=clock)

    def substream(self, name: str) -> Self:
        """Draws that are independent of these. Each method starts its stream from the beginning."""
        return replace(self, stream=f"{self.stream}|{name}")

    def generators(self) -> list[np.random.Generator]:
        """One generator a row, on the CPU. They are NumPy's: PyTorch's keep only 32 bits of a seed."""
        seeds = map(int.from_bytes, self._digests())
        return [np.random.Generator(np.random.SFC64(seed)) for seed in seeds]

    def uniform(self, shape: tuple[int, ...], device: Device = "cpu") -> Tensor:
        """Float32 variates in [0, 1), alike on any device. The first axis is shared among the rows."""
        if self.generator == SFC64:
            return self._fill(shape, "random").to(device)
        keys = np.frombuffer(b"".join(self._digests()), "<u8").reshape(-1, 2)
        return philox.uniform(keys, self._by_row(shape)[1], torch.device(device)).view(shape)

    def normal(self, shape: tuple[int, ...], device: Device = "cpu") -> Tensor:
        """Standard normal variates, laid out as those of `uniform`."""
        if self.generator == SFC64:
            return self._fill(shape, "standard_normal").to(device)
        return philox.centred(self.uniform(shape, device)).erfinv_().mul_(math.sqrt(2))

    def poisson(self, expected: Tensor, device: Device = "cpu") -> Tensor:
        """Int64 Poisson counts with these means, laid out as the variates of `uniform`."""
        if self.generator == SFC64:
            means = expected.cpu().double().numpy().reshape(self._by_row(expected.shape))
            counts = [g.poisson(row) for g, row in zip(self.generators(), means, strict=True)]
            return torch.from_numpy(np.stack(counts)).view(expected.shape).to(device)
        levels = (philox.centred(self.uniform(expected.shape, device)).double() + 1) / 2
        return poisson_quantile(expected.to(levels), levels)

    def _digests(self) -> list[bytes]:
        """The 128 bits that name each row's stream."""
        keys = (
            f"{self.seed}|{label}|{member}|{self.step}|{self.stream}"
            for label, member in zip(self.labels, self.members, strict=True)
        )
        return [hashlib.blake2b(key.encode(), digest_size=16).digest() for key in keys]

    def _by_row(self, shape: tuple[int, ...]) -> tuple[int, int]:
        """The shape as ``(rows, variates of each)``."""
        if len(self) > 1 and (not shape or shape[0] % len(self)):
            raise NotCaseMajor
        return len(self), math.prod(shape) // len(self)

    def _fill(self, shape: tuple[int, ...], method: str) -> Tensor:
        values = np.empty(self._by_row(shape), np.float32)
        for row, generator in zip(values, self.generators(), strict=True):
            getattr(generator, method)(out=row, dtype=np.float32)
        return torch.from_numpy(values).view(shape)


@runtime_checkable
class Noise(Protocol):
    """The protocol of a noise source: any object with these members will do.

    A source must not change when used, and takes all its randomness from `Draws`. The manual's page
    on extending has examples, and the optional members ``frozen_tag``, ``fused_attention``,
    ``resamples``, ``library`` and ``with_library``.
    """

    @property
    def strength(self) -> float:
        """The amplitude in force. Small perturbations grow in proportion to it."""

    @property
    def tunable(self) -> bool:
        """Whether the amplitude was left for ``calibrate`` to choose."""

    def with_amplitude(self, amplitude: float) -> Self:
        """Gives the same source, with ``amplitude`` for its `strength`."""

    def accepts(self, site: Site) -> bool:
        """Whether the source acts at this site."""

    def apply(self, site: Site, value: Tensor, draws: Draws) -> Tensor:
        """Gives a noisy stand-in for a site's tensor.

        Args:
            site: Where in the model this is.
            value: The tensor there, which must itself be left as it is.
            draws: The random numbers for this source and site.
        """


def in_float64(device: torch.device) -> torch.device:
    """Where to draw Poisson counts for a model on this device. Apple's GPUs have no float64."""
    return torch.device("cpu") if device.type == "mps" else device


def draws_at(draws: Draws, site: Site, source: Noise) -> Draws:
    """The streams of one source at one site. Every member depends on this name, so it is frozen."""
    return replace(draws, stream=f"{tag_of(source)}|{site.path}|{site.call}")


def describe_noise(sources: Sequence[Noise]) -> str:
    """The sources, as a summary or a dataset's attributes name them."""
    return " + ".join(map(repr, sources)) or "none"


def rounded(value: float, digits: int) -> float:
    """To so many significant digits, so that a tuned source prints exactly as it is."""
    return float(f"{value:.{digits}g}")


def check_amplitude(name: str, value: float | None) -> None:
    if value is not None and not 0 <= value < math.inf:
        raise ValueError(f"{name} must be finite and not negative, but is {value}.")
