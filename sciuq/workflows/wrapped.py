"""What a `Forecaster` holds, and how that becomes the machinery of one job."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import torch
import xarray as xr
from dask.tokenize import tokenize
from torch import nn

from sciuq import __version__
from sciuq.adapters import Adapter, Stepper, adapter_identity, suggested_adapter
from sciuq.data import Layout, Needs, moves
from sciuq.distillation import Student
from sciuq.exceptions import UncalibratedWarning, warn
from sciuq.formats import Calibration, digest
from sciuq.inference import Engine, PdeResidual, Reader, fault_of, fingerprint, structure
from sciuq.noise import Diffusion, Noise, Runner, Site, frozen, library_of, resampled_by
from sciuq.stats import Coarsening
from sciuq.workflows.extrapolation import warn_of_later_leads, warn_of_other_points
from sciuq.workflows.postprocessing import RolloutPostProcessor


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

    def with_student(self, student: Student) -> Self:
        """With the student for a model, and no calibration."""
        return replace(
            self,
            model=student.model,
            student=student,
            noise=(Diffusion(),),
            calibration=None,
            residual=None,
            sites={},
        )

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
            warn(
                f"These members are raw: the model is not calibrated on {data}, so their spread is "
                "no measure of its error. Call calibrate, and use the object that it returns.",
                UncalibratedWarning,
            )
            return None
        if fitted.model_fingerprint != self.fingerprint:
            warn(
                "The model's weights have changed since calibration. Calibrate again.",
                UncalibratedWarning,
            )
        return fitted

    def control_runner(self) -> Runner:
        return self._runner(())

    def runner(self, fitted: Calibration | None) -> Runner:
        noise = fitted.noise if fitted else self.noise
        if self.calibration and not fitted:  # Its libraries hold fields of the other kind of call.
            usable = [source for source in self.calibration.noise if not resampled_by(source)]
            noise = tuple(usable) or None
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
            (digest(fitted) if fitted else self.noise is None, self.residual, __version__),
        )
        stepper = Stepper(self.adapter, needs, layout, leads)
        weights = sum(weight.numel() for weight in self.model.parameters())
        return Engine(runner, stepper, self.batch_size, token, device, weights)

    def postprocessor(
        self, engine: Engine, fitted: Calibration | None, pooled: bool, single_pass: bool = False
    ) -> RolloutPostProcessor:
        coarsening, sites = Coarsening(), tuple[str, ...]()
        if fitted:
            coarsening = fitted.scope.coarsening.on(engine.stepper.layout.grid.shape)
            sites = fitted.recording.attention_sites if single_pass else ()
        reader = Reader(engine.stepper, self.residual, coarsening, sites)
        return RolloutPostProcessor(reader, fitted, pooled, single_pass)

    def prepare(
        self, data: xr.Dataset, needs: Needs, steps: int, single_pass: bool = False
    ) -> tuple[Engine, RolloutPostProcessor]:
        """For a forecast on ``data``, with a warning wherever the calibration does not apply."""
        fitted, pooled = self.fitted(on_tensors=False), False
        if fitted and fitted.layout:
            layout, leads = fitted.layout.on(data, needs), fitted.leads
            pooled = layout is not fitted.layout or moves(data, layout.grid)
            if pooled and not fitted.scope.moving:
                warn_of_other_points(
                    f"The grid {layout.grid} is not the calibration's, {fitted.layout.grid}"
                )
            warn_of_later_leads(fitted, steps)
        else:
            layout, leads = Layout.of(data, needs), min(steps, needs.leads)
        engine = self.engine(self.runner(fitted), needs, layout, leads)
        return engine, self.postprocessor(engine, fitted, pooled, single_pass)

    def _runner(self, noise: tuple[Noise, ...] | None) -> Runner:
        here = None if self.device is None or fault_of(self.device) else self.device
        return Runner(frozen(self.model, here), noise, self.sites, self.autocast)
