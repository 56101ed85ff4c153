"""Checks the arguments of the public functions, and gives each one form."""

from collections.abc import Sequence
from typing import Any

import torch

from sciuq.inference import PdeResidual, fault_of, is_for_workers
from sciuq.noise import PHILOX, SFC64, Noise, Site


def checked_sources(noise: Noise | Sequence[Noise]) -> tuple[Noise, ...]:
    sources = tuple(noise) if isinstance(noise, list | tuple) else (noise,)
    for source in sources:
        if isinstance(source, type) or not isinstance(source, Noise):
            raise TypeError(f"noise takes sources such as sciuq.noise.Attention(), not {source!r}.")
    if sum(source.accepts(Site("attention")) for source in sources) > 1:
        raise ValueError("Only one source can sample attention. Keep one of them.")
    return sources


def checked_device(device: str | torch.device | None) -> torch.device | None:
    if device is None:
        return None
    if not (fault := fault_of(device)):
        return torch.empty(0, device=device).device
    if is_for_workers(device):
        return torch.device(device)
    raise ValueError(
        f"The device {device!r} cannot be used: {fault}. Try 'cpu' or, if only a cluster's workers "
        "have GPUs, open its Client first and ask for 'cuda'."
    )


def checked_autocast(autocast: torch.dtype | str | bool | None) -> torch.dtype | None:
    if not autocast:
        return None
    name = "bfloat16" if autocast is True else str(autocast).removeprefix("torch.")
    if name not in ("bfloat16", "float16"):
        raise ValueError(f"autocast is torch.bfloat16, torch.float16 or None, not {autocast!r}.")
    return torch.bfloat16 if name == "bfloat16" else torch.float16


def checked_generator(generator: str) -> str:
    if generator not in (PHILOX, SFC64):
        raise ValueError(
            f"generator is {PHILOX!r}, or {SFC64!r} for the members of earlier releases, not "
            f"{generator!r}. To choose the draws, give forecast a seed."
        )
    return generator


def checked_residual(residual: PdeResidual | None) -> PdeResidual | None:
    if residual is not None and not callable(residual):
        raise TypeError(f"pde_residual is a function of (inputs, prediction), not {residual!r}.")
    return residual


def check_timeless(steps: int | None, times: Any, what: str) -> None:
    if steps not in (None, 1) or times is not None:
        raise ValueError(f"steps and times do not apply to {what}. Leave them out.")
