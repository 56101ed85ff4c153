"""`wrap`, `distill`, `load`, and the `Forecaster` that they return."""

import os
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from sciuq._arguments import (
    check_counts,
    checked_autocast,
    checked_device,
    checked_residual,
    checked_seed,
    checked_sources,
)
from sciuq._distilling import distilled
from sciuq._ensemble import Ensemble
from sciuq._finish import corrected
from sciuq._fitting import calibrated, updated
from sciuq._wrapped import Wrapped
from sciuq.adapters import (
    Adapter,
    adapter_from_json,
    adapter_to_json,
    matching_adapter,
    resolve_model,
)
from sciuq.calibration import _saved
from sciuq.calibration._tensor_trials import as_channels, channel_names
from sciuq.calibration._tuning import describe
from sciuq.data import Data, Needs, Timeline, as_dataset, as_names, cases_at, forecast_starts
from sciuq.distillation import Design, Loss, Settings, Student
from sciuq.inference import Call, PdeResidual, Rollout, sample, warn_of_faults
from sciuq.noise import Noise
from sciuq.store import CALIBRATION_KEY, FORMAT_VERSION, MODEL_KEY, VERSION_KEY

__all__ = ["Forecaster", "distill", "load", "wrap"]

_UNCHOSEN = "the first of Attention, Quadrature, Weights and Initial that reaches the model"


class Forecaster:
    """A frozen model that gives ensembles. Make one with `wrap`, `distill` or `load`."""

    def __init__(self, wrapped: Wrapped) -> None:
        self._wrapped = wrapped

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Exactly ``model(*args, **kwargs)``. After `distill`, the student's, without noise."""
        return self._wrapped.model(*args, **kwargs)

    def __repr__(self) -> str:
        own, fitted = self._wrapped, self._wrapped.calibration
        kinds = Counter(site.kind for site in list(own.sites))
        noise = fitted.noise if fitted else own.noise
        lines = {
            "model": type(own.model).__name__ + (f", with {own.student}" if own.student else ""),
            "adapter": own.adapter or "none",
            "sites": ", ".join(f"{n} {kind}" for kind, n in kinds.items()) or "none found yet",
            "noise": _UNCHOSEN if noise is None else describe(noise),
            "status": fitted.describe() if fitted else "not calibrated",
        }
        if fitted:
            lines["novelty"] = fitted.describe_novelty()
        if fitted and fitted.layout:
            lines["single"] = fitted.describe_single_pass()
        return "Forecaster" + "".join(f"\n  {label + ':':9}{text}" for label, text in lines.items())

    def sample(self, *args: Any, members: int = 16, seed: int = 0, **kwargs: Any) -> Any:
        """Members of ``model(*args, **kwargs)``, along a new first axis.

        Each row of the batch is a case, labelled by its place. The members are corrected if the
        calibration was on tensors.
        """
        check_counts(members=members)
        call, seed = Call(args, kwargs), checked_seed(seed)
        fitted = self._wrapped.now().fitted(on_tensors=True)
        runner, labels = self._wrapped.runner(fitted), [str(row) for row in range(len(call))]
        call = call.map(lambda x: x.to(runner.device)) if self._wrapped.device else call
        drawn = runner.choosing(lambda chosen: sample(chosen, call, labels, members, seed))
        if (
            isinstance(drawn, Tensor)
            and drawn.ndim > 1
            and drawn.numel()
            and not drawn.is_complex()
        ):
            raw = np.stack([as_channels(member) for member in drawn], axis=1)
            warn_of_faults(raw, np.zeros_like(raw[:, 0], bool), channel_names(raw.shape[2]))
            if fitted:
                values = corrected(fitted, runner, call, raw)
                drawn = torch.from_numpy(values).transpose(0, 1).reshape(drawn.shape).to(drawn)
        return drawn

    def calibrate(
        self,
        data: Data | Iterable[Any],
        *,
        steps: int | None = None,
        times: Any = None,
        members: int | None = None,
        pde_residual: PdeResidual | None = None,
    ) -> "Forecaster":
        """A new `Forecaster`, with its noise chosen and its correction, novelty and bounds fitted.

        Args:
            data: Cases that the model was not trained on: a Dataset, a list with one for each mesh,
                or batches of ``(x, y)``.
            steps: How many leads to calibrate; left out, those of one model call.
            times: The starts to use. Left out, all: at most 2,048, or 256 on a large grid.
            members: How many to run for each case; left out, 6.
            pde_residual: ``pde_residual(inputs, prediction)`` takes two Datasets, of one ``sample``
                at one model call, and returns a DataArray that is zero where the equation holds.
        """
        own = replace(self._wrapped, residual=checked_residual(pde_residual))
        return Forecaster(calibrated(own, data, steps, times, members))

    def update(
        self, truth: Data | Iterable[Any], *, issued: xr.Dataset | None = None
    ) -> "Forecaster":
        """A new `Forecaster`, with the scale of its spread and bounds brought up to date.

        Args:
            truth: Solved cases, as for `calibrate`; twenty are enough. The scale is refitted on
                them alone, so it then suits cases like them.
            issued: A forecast with bounds, made earlier. ``truth`` then need only hold what came
                about, and each case and lead in it takes one online step, however often it is given.
        """
        return Forecaster(updated(self._wrapped.now(), truth, issued))

    def forecast(
        self,
        data: Data,
        *,
        steps: int,
        times: Any = None,
        members: int = 16,
        seed: int = 0,
        coverage: float | None = None,
        variables: Sequence[str] | None = None,
    ) -> xr.Dataset:
        """A lazy ensemble. The model runs when it is computed, written or verified.

        Args:
            data: Holds the inputs at each start, and any static fields and forcing. If it has
                ``sample`` too, each is a run of its own, forecast from the same starts.
            steps: How many leads.
            times: One start, several, or a slice. Left out, the last possible one.
            members: With 0, a single pass gives the mean, the spread and the bounds, from one
                rollout with no noise.
            seed: With a start, a member's number and the calibration, it fixes that member.
            coverage: Adds conformal bounds that hold the truth this often, such as 0.9.
            variables: The outputs to keep; left out, all.
        """
        check_counts(steps=steps)
        needs = self._wrapped.needs(data := as_dataset(data))
        if needs.step is None:
            raise ValueError(
                "The adapter has no step. Say how far one call advances, as in step='6h', or use "
                "predict if the problem is steady."
            )
        starts = forecast_starts(Timeline.of(data), needs, steps, times)
        return self._ensemble(data, needs, starts, steps, members, seed, coverage, variables)

    def predict(
        self,
        data: Data,
        *,
        members: int = 16,
        seed: int = 0,
        coverage: float | None = None,
        variables: Sequence[str] | None = None,
    ) -> xr.Dataset:
        """A lazy ensemble for each ``sample`` of a steady problem. The arguments are `forecast`'s."""
        needs = self._wrapped.needs(data := as_dataset(data))
        if needs.step is not None:
            raise ValueError("The adapter has a step, so the problem is not steady. Use forecast.")
        return self._ensemble(data, needs, None, 1, members, seed, coverage, variables)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the calibration, the adapter's settings and any distilled kernel, but not the model."""
        own = self._wrapped
        if own.calibration is None and own.student is None:
            raise ValueError("There is no calibration to save. Save what calibrate returns.")
        adapter = adapter_to_json(own.adapter) if own.adapter else None
        student = (own.student.design._asdict(), own.student.arrays()) if own.student else None
        _saved.save(path, _saved.Saved(own.calibration, adapter, student))

    def to_earth2studio(self, *, static: xr.Dataset | None = None) -> Any:
        """This calibrated `Forecaster` as a stochastic earth2studio prognostic model.

        Args:
            static: The model's static fields, if it has any.
        """
        from sciuq._export import Prognostic

        return Prognostic(self._wrapped.now(), static)

    def _ensemble(
        self,
        data: xr.Dataset,
        needs: Needs,
        starts: Any,
        steps: int,
        members: int,
        seed: int,
        coverage: float | None,
        variables: Sequence[str] | None,
    ) -> xr.Dataset:
        if members != 0:
            check_counts(members=members)
        own, seed = self._wrapped.now(), checked_seed(seed)
        names = needs.outputs if variables is None else as_names(variables)
        if not names or set(names) - set(needs.outputs):
            raise ValueError(
                f"variables is {list(names)}. Choose among the outputs, {list(needs.outputs)}."
            )
        if (coverage is not None or not members) and not (
            own.calibration and own.calibration.layout
        ):
            asked = "coverage" if members else "members=0, the single pass,"
            raise ValueError(f"{asked} needs a calibration. Call calibrate on a Dataset first.")
        if coverage is not None and own.calibration:
            own.calibration.check_coverage(coverage)
            coverage = float(coverage)
        engine, finisher = own.prepare(data, needs, steps, single_pass=not members)
        cases = cases_at(data, engine.stepper.layout, needs, starts)
        fitted, calls = finisher.calibration, engine.stepper.calls(steps)
        layers = fitted.layers if fitted else ()
        listened = finisher.reader.listened
        rollout = Rollout(engine, cases, calls, int(members), seed, finisher, layers, listened)
        noise = _UNCHOSEN if own.noise is None and not fitted else describe(engine.runner.noise)
        if fitted and not members:
            noise = f"none: a single pass, {fitted.describe_single_pass()}"
        attrs = {
            "Conventions": "CF-1.11",
            VERSION_KEY: FORMAT_VERSION,
            "seed": seed,
            "noise": noise,
        }
        attrs |= {MODEL_KEY: own.fingerprint, "calibrated": int(fitted is not None)}
        attrs |= {CALIBRATION_KEY: _saved.digest(fitted)} if fitted else {}
        return Ensemble(rollout, finisher, steps, coverage).dataset(names).assign_attrs(attrs)


def wrap(
    model: Any,
    adapter: Adapter | None = None,
    *,
    noise: Noise | Sequence[Noise] | None = None,
    device: str | torch.device | None = None,
    autocast: torch.dtype | str | bool | None = None,
    batch_size: int | None = None,
) -> Forecaster:
    """Makes a `Forecaster` of a trained model, which is never changed.

    Args:
        model: A ``torch.nn.Module``, or a TimesFM or Chronos-Bolt pipeline.
        adapter: Says how the model reads a Dataset. Plain tensors need none, and nor do Aurora,
            earth2studio's models and the time-series models.
        noise: One source from `sciuq.noise`, or a list. Left out, it is chosen; ``[]`` is none.
        device: Where to run. If the model is elsewhere, a copy of it goes there.
        autocast: ``torch.bfloat16`` (or ``True``) or ``torch.float16``, for the model's own sums.
            Draws and physical units stay float32.
        batch_size: The most cases in one model call. Left out, it follows from their size.
    """
    module, adapter = resolve_model(model, adapter)
    if batch_size is not None:
        check_counts(batch_size=batch_size)
    sources = None if noise is None else checked_sources(noise)
    return Forecaster(
        Wrapped(
            module, adapter, sources, checked_device(device), checked_autocast(autocast), batch_size
        )
    )


def distill(
    uq: Forecaster,
    data: Data | Iterable[Any],
    *,
    steps: int | None = None,
    blocks: str | None = None,
    loss: Loss | None = None,
    updates: int = Settings.updates,
    batch_size: int = Settings.batch_size,
    seed: int = 0,
    checkpoint: str | os.PathLike[str] | None = None,
) -> Forecaster:
    """Trains one small, stochastic kernel in place of a transformer's blocks (arXiv:2602.08920).

    Where one kernel cannot replace them, as in Aurora, they stay, and only noise is learnt. The
    result is a new `Forecaster`, to be calibrated on other cases. The model is not changed.

    Args:
        data: As for `Forecaster.calibrate`, but it may be what the model was trained on. Its last
            tenth is held out, to choose the weights and to stop.
        steps: The length of the rollouts that training ends on; left out, 4.
        blocks: The path of the list of blocks, as in ``named_modules``. Left out, it is found.
        loss: ``loss(prediction, truth)`` in place of the CRPS, such as ``cross_entropy``.
        updates: The most steps of the optimiser.
        batch_size: The cases in each. Every case is drawn twice.
        checkpoint: A file that keeps the training's state. The same call resumes from it.
    """
    if not isinstance(uq, Forecaster):
        raise TypeError(
            f"distill takes what wrap returns, not a {type(uq).__name__}. Wrap it first."
        )
    settings = Settings(updates, batch_size, checked_seed(seed) % 2**63)
    return Forecaster(distilled(uq._wrapped.now(), data, settings, steps, blocks, loss, checkpoint))


def load(
    path: str | os.PathLike[str],
    model: Any,
    *,
    adapter: Adapter | None = None,
    noise: Noise | Sequence[Noise] | None = None,
    pde_residual: PdeResidual | None = None,
    device: str | torch.device | None = None,
    autocast: torch.dtype | str | bool | None = None,
    batch_size: int | None = None,
) -> Forecaster:
    """Restores a calibration that `Forecaster.save` wrote, around the same model.

    For a distilled `Forecaster`, that is the model that it was distilled from.

    Args:
        adapter: Needed only if the saved one is your own, or held functions.
        noise: Needed only for sources of your own. They get their saved amplitudes.
        pde_residual: Needed only if `Forecaster.calibrate` was given one.
        device: As in `wrap`, and so are ``autocast`` and ``batch_size``.
    """
    calibration, saved, student = _saved.load(path, () if noise is None else checked_sources(noise))
    reads_residual = calibration is not None and calibration.reads_residual
    if reads_residual and pde_residual is None:
        raise ValueError(
            "The calibration used a pde_residual, whose code cannot be saved. Supply it again, in "
            "load(..., pde_residual=...)."
        )
    if pde_residual is not None and not reads_residual:
        raise ValueError(
            "The calibration used no pde_residual. Leave it out, or calibrate with it."
        )
    if adapter is None and saved is not None:
        adapter = adapter_from_json(saved)
    own = wrap(model, adapter, device=device, autocast=autocast, batch_size=batch_size)._wrapped
    fitted_to = student[0]["teacher"] if student else calibration and calibration.fingerprint
    if fitted_to != own.fingerprint:
        raise ValueError(
            f"The calibration is for a model with the fingerprint {fitted_to}, and this one has "
            f"{own.fingerprint}. Load the weights it was fitted with, or calibrate again."
        )
    if student:
        own = own.taught(Student(own.model, Design(**student[0])).take(student[1]))
    residual = checked_residual(pde_residual)
    adapter = matching_adapter(saved, own.adapter) if saved and own.adapter else own.adapter
    return Forecaster(replace(own, adapter=adapter, calibration=calibration, residual=residual))
