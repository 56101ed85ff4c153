"""What sciuq asks of an adapter, and what it hands to one."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Protocol, runtime_checkable

import pandas as pd
import xarray as xr
from torch import Tensor

from sciuq.data import Needs


@dataclass(frozen=True)
class Inputs:
    """One model call's cases, by name: float32, in physical units, on the model's device, no NaN.

    A variable has a level axis if it has one in the data, and after that any component axes that it
    has there. ``[level]`` stands for all of those. The tensors must not be changed.
    """

    fields: Mapping[str, Tensor]
    """``(case, history, [level], *space)``, oldest time first."""
    static: Mapping[str, Tensor]
    """``(case, [level], *space)``."""
    forcing: Mapping[str, Tensor]
    """``(case, [level], *space)``, at the time being predicted."""
    mean: Mapping[str, Tensor]
    """For every variable, broadcasting to ``([level], *space)``; 0 where `Needs` gave none."""
    std: Mapping[str, Tensor]
    """Likewise; 1 where `Needs` gave none."""
    shapes: Mapping[str, tuple[int, ...]]
    """Every variable's ``([level], *space)``."""
    space: tuple[int, ...]
    """The shape of the grid, or the number of a mesh's points."""
    grid: xr.Dataset
    """The coordinates of the levels and of space."""
    times: pd.Index | None
    """For each case, the first time being predicted; ``None`` in a steady problem."""
    call: int
    """How many calls of this rollout came before."""
    memory: dict[str, Any]
    """Whatever the adapter put here in the call before, for the same cases."""
    increment_std: Mapping[str, Tensor] = field(default_factory=dict)
    """Like ``std``, but only for the variables that `Needs` gave one."""


@runtime_checkable
class Adapter(Protocol):
    """The protocol that connects a model's calling convention to named variables.

    Any object with these two methods will do, if it does not change when used. `Channels` suits most
    models, and the manual's page on extending shows how to write another.
    """

    def needs(self, model: Any, data: xr.Dataset) -> Needs:
        """Says what the model reads and predicts.

        Args:
            model: The model that was wrapped.
            data: The Dataset that it is to run on. Its values must not be loaded.
        """

    def predict(self, model: Any, inputs: Inputs) -> Mapping[str, Tensor]:
        """Calls the model once.

        Args:
            model: The model to call.
            inputs: The cases of this call.

        Returns:
            By name, each output in physical units, as ``(case, [level], *space)``. If the ``leads`` of
            `Needs` is more than 1, a lead axis follows the cases. If the model can tell how far it
            will err, add that for every output ``z`` as ``z_spread``, in proportion to the error.
        """


def package_of(model: object) -> set[str]:
    """The packages that define the model's class and its bases. It imports none of them."""
    return {kind.__module__.partition(".")[0] for kind in model.__class__.__mro__}


def is_a(model: object, name: str) -> bool:
    """Whether the model's class, or one of its bases, has this name."""
    return any(kind.__name__ == name for kind in model.__class__.__mro__)
