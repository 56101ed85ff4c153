"""`sciuq.load`. It imports torch only for the calibration of a model."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, overload

if TYPE_CHECKING:
    import torch

    from sciuq.adapters import Adapter
    from sciuq.archive import Calibration
    from sciuq.forecaster import Forecaster
    from sciuq.inference import PdeResidual
    from sciuq.noise import Noise


@overload
def load(path: str | os.PathLike[str]) -> "Calibration": ...


@overload
def load(path: str | os.PathLike[str], model: Any, **options: Any) -> "Forecaster": ...


def load(  # type: ignore[misc]
    path: str | os.PathLike[str],
    model: Any = None,
    *,
    adapter: "Adapter | None" = None,
    noise: "Noise | Sequence[Noise] | None" = None,
    pde_residual: "PdeResidual | None" = None,
    device: "str | torch.device | None" = None,
    autocast: "torch.dtype | str | bool | None" = None,
    batch_size: int | None = None,
    generator: str | None = None,
) -> "Calibration | Forecaster":
    """Opens a calibration that `Forecaster.save` or `Calibration.save` wrote.

    Args:
        path: The folder that ``save`` wrote.
        model: The model that was calibrated or, for a student, the one that it was distilled from.
            Any other is refused. Leave it out for the calibration of an archive.
        adapter: Needed only if the saved one is your own, or held functions.
        noise: Needed only for sources of your own. They get their saved amplitudes.
        pde_residual: Needed only if `Forecaster.calibrate` was given one.
        device: Where to run, as in `wrap`.
        autocast: The precision of the model's own sums, as in `wrap`.
        batch_size: The most cases in one model call, as in `wrap`.
        generator: As in `wrap`. Left out, the saved one, so that each seed keeps its members.

    Returns:
        A `Forecaster` if a model is given, and otherwise a `Calibration`.
    """
    if model is None:
        from sciuq.archive import load_archive_calibration

        return load_archive_calibration(path)
    from sciuq.forecaster import load_forecaster

    return load_forecaster(
        path, model, adapter, noise, pde_residual, device, autocast, batch_size, generator
    )
