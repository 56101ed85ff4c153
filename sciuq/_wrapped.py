"""What a `Forecaster` holds, and how that becomes the machinery of one job."""

import warnings
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
import xarray as xr
from dask.tokenize import tokenize
from torch import nn

from sciuq import __version__
from sciuq._finish import Finisher
from sciuq.adapters import Adapter, Stepper, adapter_identity, suggested_adapter
from sciuq.calibration import _saved
from sciuq.calibration._calibration import Calibration
from sciuq.calibration._cells import Cells
from sciuq.calibration._field_trials import Reader
from sciuq.data import Layout, Needs, moves
from sciuq.distillation import Student
from sciuq.inference import Engine, PdeResidual, fault_of, fingerprint, structure
from sciuq.noise import Diffusion, Noise, Runner, Site, frozen, library_of, resampled_by


@dataclass(frozen=True, eq=False)
class Wrapped:
    model: nn.Module
    adapter: Adapter | None
    noise: tuple[Noise, ...] | None
    device: torch.device | None
    autocast: torch.dtype | None
    batch_size: int | None
    calibration: Calibration | None = None
    residual: PdeResidual | None = None
    sites: dict[Site, None] = field(default_factory=dict)
    student: Student | None = None
    """If the model is a distilled one."""

    def taught(self, student: Student) -> "Wrapped":
        """With the student for a model, and no calibration."""
        settings = self.adapter, (Diffusion(),), self.device, self.autocast, self.batch_size
        return Wrapped(student.model, *settings, student=student)

    def now(self) -> Self:
        """For one job. The user may have changed the weights since the last."""
        return replace(self)

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint(self.model)

    def needs(self, data: xr.Dataset) -> Needs:
        if self.adapter is None:
            raise ValueError(
                "To read a Dataset, sciuq needs an adapter that says what the model's inputs are. "
                f"Use wrap(model, {suggested_adapter(self.model)}(...))."
            )
        return self.adapter.needs(self.model, data)

    def fitted(self, on_tensors: bool) -> Calibration | None:
        """The calibration, if there is one for this kind of call."""
        fitted = self.calibration
        if fitted is None or (fitted.layout is None) != on_tensors:
            data = "batches of (x, y)" if on_tensors else "a Dataset"
            warnings.warn(
                f"These members are raw: the model is not calibrated on {data}, so their spread is "
                "no measure of its error. Call calibrate, and use the object that it returns.",
                stacklevel=3,
            )
            return None
        if fitted.fingerprint != self.fingerprint:
            warnings.warn(
                "The model's weights have changed since calibration. Calibrate again.", stacklevel=3
            )
        return fitted

    def quiet_runner(self) -> Runner:
        return self._runner(())

    def runner(self, fitted: Calibration | None) -> Runner:
        noise = fitted.noise if fitted else self.noise
        if self.calibration and not fitted:  # Its banks hold fields of the other kind of call.
            noise = (
                tuple(source for source in self.calibration.noise if not resampled_by(source))
                or None
            )
        for source in noise or ():
            if resampled_by(source):
                library_of(source)  # Raises now, rather than when a lazy forecast is computed.
        return self._runner(noise)

    def engine(self, runner: Runner, needs: Needs, layout: Layout, leads: int) -> Engine:
        assert self.adapter is not None
        device, fitted = self.device or runner.device, self.calibration
        token = tokenize(
            (self.fingerprint, structure(self.model), device.type, str(self.autocast)),
            (adapter_identity(self.adapter), layout.to_json(), leads, self.batch_size),
            (_saved.digest(fitted) if fitted else self.noise is None, self.residual, __version__),
        )
        stepper = Stepper(self.adapter, needs, layout, leads)
        weights = sum(weight.numel() for weight in self.model.parameters())
        return Engine(runner, stepper, self.batch_size, token, device, weights)

    def finisher(
        self, engine: Engine, fitted: Calibration | None, pooled: bool, single_pass: bool = False
    ) -> Finisher:
        cells = fitted.cells.on(engine.stepper.layout.grid.shape) if fitted else Cells()
        listened = fitted.listened if fitted and single_pass else ()
        return Finisher(Reader(engine.stepper, self.residual, cells, listened), fitted, pooled)

    def prepare(
        self, data: xr.Dataset, needs: Needs, steps: int, single_pass: bool = False
    ) -> tuple[Engine, Finisher]:
        """For a forecast on ``data``, with a warning wherever the calibration does not apply."""
        fitted, pooled = self.fitted(on_tensors=False), False
        if fitted and fitted.layout:
            layout, leads = fitted.layout.on(data, needs), fitted.leads
            pooled = layout is not fitted.layout or moves(data, layout.grid)
            moved = f"The grid {layout.grid} is not the calibration's, {fitted.layout.grid}"
            fitted.warn_of_stand_ins(steps, moved if pooled and not fitted.moving else None)
        else:
            layout, leads = Layout.of(data, needs), min(steps, needs.leads)
        engine = self.engine(self.runner(fitted), needs, layout, leads)
        return engine, self.finisher(engine, fitted, pooled, single_pass)

    def _runner(self, noise: tuple[Noise, ...] | None) -> Runner:
        here = None if self.device is None or fault_of(self.device) else self.device
        return Runner(frozen(self.model, here), noise, self.sites, self.autocast)
