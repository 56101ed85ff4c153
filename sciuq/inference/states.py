"""What passes from one task of a rollout to the next."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import torch
from torch import Tensor

from sciuq.inference.transfers import PerDevice, to_device, to_host
from sciuq.nn import tree_map_only
from sciuq.noise import Hidden, Site
from sciuq.streaming import Spilled

_DEVICE_SHARE = 0.5
"""Of a GPU's memory. Past it, the states that wait for their next step leave the GPU."""

Memories: TypeAlias = dict[int, dict[str, Any]]
"""What the adapter remembers, by the first row of each batch."""


class StartOnDevice(NamedTuple):
    fields: Tensor
    static: Tensor
    masked: Tensor | None


@dataclass(frozen=True)
class Start:
    """A block of cases before their first step, on the host."""

    fields: Tensor
    """``(case, history, channel, *space)``, with masked points filled."""
    static: Tensor
    masked: np.ndarray | None
    """``(case, output channel, 1, *space)``: the points to mask again on output, if there are any."""
    labels: list[str]
    clock: np.ndarray | None
    points: int | None = None
    """Among meshes of differing size a block is one case, cut to its own points."""
    _sent: PerDevice[StartOnDevice] = field(default_factory=PerDevice)

    def __sizeof__(self) -> int:
        """By this a worker knows what it holds, and what would be expensive to move."""
        return self.fields.nbytes + self.static.nbytes

    def on(self, device: torch.device) -> StartOnDevice:
        """All the members share one copy."""
        return self._sent.get(device, self._send)

    def _send(self, device: torch.device) -> StartOnDevice:
        masked = None if self.masked is None else to_device(torch.tensor(self.masked), device)
        return StartOnDevice(to_device(self.fields, device), to_device(self.static, device), masked)


@dataclass(frozen=True)
class _Away:
    """A tensor that belongs on the model's device. Another worker has another such device."""

    values: Tensor


def _away(tree: Any) -> Any:
    return tree_map_only(Tensor, lambda x: x if x.is_cpu else _Away(x.cpu()), tree)


@dataclass(frozen=True)
class Carried:
    """What a block of members takes to its next step. Rows run by case, then member."""

    fields: Tensor
    memories: Memories

    def __sizeof__(self) -> int:
        return self.fields.nbytes

    def __getstate__(self) -> dict[str, Any]:
        return {"fields": self.fields.cpu(), "memories": _away(self.memories)}

    def on(self, device: torch.device) -> "Carried":
        """Nothing is copied, unless it has come from another worker or from the disk."""
        memories = self.memories
        if device.type != "cpu":
            memories = tree_map_only(_Away, lambda x: to_device(x.values, device), memories)
        return Carried(to_device(self.fields, device), memories)


@dataclass(frozen=True)
class State(Carried):
    """A block of members after a model call. Its tensors stay on the model's device."""

    values: Tensor
    """``(case, member, channel, lead, *space)``, NaN where the start was masked."""
    spread: np.ndarray | None = None
    """The model's own estimate of its error, by row, if it has one."""
    hidden: Hidden = field(default_factory=dict)
    """The hidden layers' moments, if they were recorded."""
    attention: Hidden = field(default_factory=dict)
    """The attention statistics, likewise."""
    sites: Sequence[Site] = ()
    """Those that the noise has met in this process."""

    def __sizeof__(self) -> int:
        return self.fields.nbytes + self.values.nbytes

    def __getstate__(self) -> dict[str, Any]:
        own = {name: value for name, value in vars(self).items() if name != "output"}
        return own | super().__getstate__() | {"values": self.values.cpu()}

    @cached_property
    def output(self) -> np.ndarray:
        """The values, on the host."""
        return to_host(self.values)


@dataclass(frozen=True)
class OnDisk:
    """A `Carried` whose fields are in a scratch file."""

    fields: Spilled
    rest: Carried

    def __sizeof__(self) -> int:
        return self.fields.nbytes

    def on(self, device: torch.device) -> Carried:
        return Carried(torch.from_numpy(self.fields.read()), self.rest.memories).on(device)


def set_aside(state: State) -> Carried | OnDisk:
    """For a state that waits while many other members step: on a device with room, or on the disk."""
    device = state.fields.device
    stays = device.type != "cpu"
    if device.type == "cuda":
        room = _DEVICE_SHARE * torch.cuda.get_device_properties(device).total_memory
        stays = torch.cuda.memory_allocated(device) < room
    if stays:
        return Carried(state.fields, state.memories)
    return OnDisk(Spilled(to_host(state.fields)), Carried(torch.empty(0), state.memories))
