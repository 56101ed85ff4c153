"""`wrap`, `load`, and the `Forecaster` that they return."""

import numbers
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import xarray as xr
from torch import Tensor

from sciuq import _sampling
from sciuq._ensemble import ensemble
from sciuq._fingerprint import fingerprint
from sciuq._finish import corrected, pooled_for_tensors
from sciuq._graph import Rollout
from sciuq._online import after_steps
from sciuq._residual import PdeResidual
from sciuq._wrapped import Wrapped
from sciuq.adapters import _registry
from sciuq.adapters._protocol import Adapter
from sciuq.calibration import _saved
from sciuq.calibration._field_trials import field_trials
from sciuq.calibration._procedure import calibrate, refit
from sciuq.calibration._tensor_trials import as_channels, channel_names, tensor_trials
from sciuq.calibration._trials import Trials, check_enough, spaced
from sciuq.calibration._tuning import describe
from sciuq.data._cases import FEWEST_CASES, Cases, cases_at, forecast_starts, solved_cases
from sciuq.data._layout import Layout
from sciuq.data._meshes import Data, as_dataset, is_data
from sciuq.data._needs import Needs, as_names
from sciuq.data._time import Timeline
from sciuq.noise._source import Noise, Site
from sciuq.noise._weights import weight_matrices
from sciuq.rollout import warn_of_faults
from sciuq.store._names import FORMAT_VERSION, VERSION_KEY

__all__ = ["Forecaster", "load", "wrap"]

_CALIBRATION_MEMBERS = 6
_MOST_CASES, _MOST_BYTES = 2048, 2**31  # that calibrate takes on, unless it is given times
_UNCHOSEN = "the first of Attention, Quadrature, Weights and Initial that reaches the model"


class Forecaster:
    """A frozen model that gives ensembles. Make one with `wrap` or `load`."""

    def __init__(self, wrapped: Wrapped) -> None:
        self._wrapped = wrapped

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Exactly ``model(*args, **kwargs)``."""
        return self._wrapped.model(*args, **kwargs)

    def __repr__(self) -> str:
        own, fitted = self._wrapped, self._wrapped.calibration
        kinds = Counter(site.kind for site in list(own.sites))
        noise = fitted.noise if fitted else own.noise
        status = (
            f"calibrated on {fitted.cases} cases, to step {fitted.steps}"
            if fitted
            else "not calibrated"
        )
        if fitted and fitted.refit:
            status += f"; scale refitted on {fitted.refit.cases}"
        if fitted and fitted.online:
            status += f"; {len(fitted.online.seen)} online steps"
        lines = {
            "model": type(own.model).__name__,
            "adapter": own.adapter or "none",
            "sites": ", ".join(f"{n} {kind}" for kind, n in kinds.items()) or "none found yet",
            "noise": _UNCHOSEN if noise is None else describe(noise),
            "status": status,
        }
        if fitted:
            lines["novelty"] = fitted.describe_novelty()
        return "Forecaster" + "".join(f"\n  {label + ':':9}{text}" for label, text in lines.items())

    def sample(self, *args: Any, members: int = 16, seed: int = 0, **kwargs: Any) -> Any:
        """Members of ``model(*args, **kwargs)``, along a new first axis.

        Each row of the batch is a case, labelled by its place. The members are corrected if the
        calibration was on tensors.
        """
        _check_counts(members=members)
        call, seed = _sampling.Call(args, kwargs), _checked_seed(seed)
        fitted = self._wrapped.fitted(on_tensors=True)
        runner, labels = self._wrapped.runner(fitted), [str(row) for row in range(len(call))]
        call = call.map(lambda x: x.to(runner.device)) if self._wrapped.device else call
        drawn = runner.choosing(
            lambda chosen: _sampling.sample(chosen, call, labels, members, seed)
        )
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
            times: The starts to use. Left out, all: at most 2,048, and fewer on a large grid.
            members: How many to run for each case; left out, 6.
            pde_residual: ``pde_residual(inputs, prediction)`` takes two Datasets, of one ``sample``
                at one model call, and returns a DataArray that is zero where the equation holds.
        """
        own, members = self._wrapped, _CALIBRATION_MEMBERS if members is None else members
        _check_counts(members=members, steps=1 if steps is None else steps)
        if members < 2:
            raise ValueError("calibrate measures spread, so it needs members=2 or more.")
        if own.noise == ():
            raise ValueError(
                "There is no noise to calibrate. Wrap the model with some, or leave noise out."
            )
        own = replace(own, residual=_checked_residual(pde_residual, is_data(data)))
        gather: Callable[[], Trials]
        if is_data(data):
            data = as_dataset(data)
            own = replace(own, adapter=_registry.pinned(own.adapter, data))
            needs = own.needs(data)
            steps, layout = steps or needs.leads, Layout.of(data, needs)
            cases = _solved(data, layout, needs, steps, times, members)
            check_enough(len(cases))
            engine = own.engine(own.quiet_runner(), needs, layout, min(steps, needs.leads))
            gather = partial(field_trials, engine, cases, steps, own.residual)
        else:
            steps, layout = _check_timeless(steps, times, "(x, y) batches"), None
            gather = partial(tensor_trials, own.quiet_runner(), data)
        weights, mark = list(weight_matrices(own.model)), fingerprint(own.model)
        fitted = calibrate(gather, own.noise, members, weights, mark, layout, steps)
        return Forecaster(replace(own, calibration=fitted))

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
        own, fitted = self._wrapped, self._wrapped.calibration
        if fitted is None:
            raise ValueError("update needs a calibration. Call calibrate first.")
        if is_data(truth) == (fitted.layout is None):
            kind = "batches of (x, y)" if fitted.layout is None else "a Dataset"
            raise TypeError(f"The calibration was on {kind}, so give update {kind} too.")
        if issued is not None and not (is_data(truth) and isinstance(issued, xr.Dataset)):
            raise TypeError("issued is a Dataset from forecast, predict or open_forecast.")
        if not is_data(truth):
            trials = tensor_trials(own.runner(own.fitted(on_tensors=True)), truth, like=fitted)
            pooled = pooled_for_tensors(fitted, trials.output_shape, trials.recent)
            fitted = refit(fitted, trials, _CALIBRATION_MEMBERS, pooled)
        elif issued is None:
            needs = own.needs(data := as_dataset(truth))
            engine, finisher = own.prepare(data, needs, fitted.steps)
            layout = engine.stepper.layout
            cases = _solved(data, layout, needs, fitted.steps, None, _CALIBRATION_MEMBERS)
            trials = field_trials(engine, cases, fitted.steps, own.residual, like=fitted)
            fitted = refit(fitted, trials, _CALIBRATION_MEMBERS, finisher.pooled)
        else:
            needs = own.needs(data := as_dataset(truth))
            fitted = replace(fitted, online=after_steps(fitted, needs, data, issued))
        return Forecaster(replace(own, calibration=fitted))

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
            seed: With a start, a member's number and the calibration, it fixes that member.
            coverage: Adds conformal bounds that hold the truth this often, such as 0.9.
            variables: The outputs to keep; left out, all.
        """
        _check_counts(steps=steps)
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
        """Saves the calibration and the adapter's settings to a folder. The model is not saved."""
        own = self._wrapped
        if own.calibration is None:
            raise ValueError("There is no calibration to save. Save what calibrate returns.")
        _saved.save(path, own.calibration, _registry.to_json(own.adapter) if own.adapter else None)

    def to_earth2studio(self, *, static: xr.Dataset | None = None) -> Any:
        """This calibrated `Forecaster` as a stochastic earth2studio prognostic model.

        Args:
            static: The model's static fields, if it has any.
        """
        from sciuq._export import Prognostic

        return Prognostic(self._wrapped, static)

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
        _check_counts(members=members)
        own, seed = self._wrapped, _checked_seed(seed)
        names = needs.outputs if variables is None else as_names(variables)
        if not names or set(names) - set(needs.outputs):
            raise ValueError(
                f"variables is {list(names)}. Choose among the outputs, {list(needs.outputs)}."
            )
        if coverage is not None:
            if own.calibration is None or own.calibration.layout is None:
                raise ValueError("coverage needs a calibration. Call calibrate on a Dataset first.")
            own.calibration.check_coverage(coverage)
            coverage = float(coverage)
        engine, finisher = own.prepare(data, needs, steps)
        cases = cases_at(data, engine.stepper.layout, needs, starts)
        rollout = Rollout(engine, cases, engine.stepper.calls(steps), members, seed)
        calibrated = finisher.calibration is not None
        return ensemble(rollout, finisher, cases, steps, coverage, names).assign_attrs(
            {VERSION_KEY: FORMAT_VERSION},
            seed=seed,
            noise=_UNCHOSEN
            if own.noise is None and not calibrated
            else describe(engine.runner.noise),
            model_fingerprint=fingerprint(own.model),
            calibrated=int(calibrated),
        )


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
    module, adapter = _registry.resolve(model, adapter)
    if batch_size is not None:
        _check_counts(batch_size=batch_size)
    sources = None if noise is None else _sources(noise)
    return Forecaster(
        Wrapped(module, adapter, sources, _device(device), _half(autocast), batch_size)
    )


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

    Args:
        adapter: Needed only if the saved one is your own, or held functions.
        noise: Needed only for sources of your own. They get their saved amplitudes.
        pde_residual: Needed only if `Forecaster.calibrate` was given one.
        device: As in `wrap`, and so are ``autocast`` and ``batch_size``.
    """
    calibration, saved = _saved.load(path, () if noise is None else _sources(noise))
    if calibration.reads_residual and pde_residual is None:
        raise ValueError(
            "The calibration used a pde_residual, whose code cannot be saved. Supply it again, in "
            "load(..., pde_residual=...)."
        )
    if pde_residual is not None and not calibration.reads_residual:
        raise ValueError(
            "The calibration used no pde_residual. Leave it out, or calibrate with it."
        )
    if adapter is None and saved is not None:
        adapter = _registry.from_json(saved)
    own = wrap(model, adapter, device=device, autocast=autocast, batch_size=batch_size)._wrapped
    if calibration.fingerprint != (mark := fingerprint(own.model)):
        raise ValueError(
            f"The calibration is for a model with the fingerprint {calibration.fingerprint}, and "
            f"this one has {mark}. Load the weights it was fitted with, or calibrate again."
        )
    residual = _checked_residual(pde_residual, on_data=True)
    adapter = _registry.matching(saved, own.adapter) if saved and own.adapter else own.adapter
    return Forecaster(replace(own, adapter=adapter, calibration=calibration, residual=residual))


def _solved(
    data: xr.Dataset, layout: Layout, needs: Needs, steps: int, times: Any, members: int
) -> Cases:
    if needs.step is None:
        _check_timeless(steps, times, "a steady problem")
    cases = solved_cases(data, layout, needs, steps, times)
    if times is not None:
        return cases
    fitting = _MOST_BYTES // (members * steps * layout.row_bytes(needs.outputs))
    return cases.take(spaced(len(cases), min(_MOST_CASES, max(FEWEST_CASES, fitting))))


def _checked_residual(residual: PdeResidual | None, on_data: bool) -> PdeResidual | None:
    if residual is not None and not callable(residual):
        raise TypeError(f"pde_residual is a function of (inputs, prediction), not {residual!r}.")
    if residual is not None and not on_data:
        raise ValueError(
            "pde_residual reads Datasets. Give wrap an adapter, and calibrate on a Dataset."
        )
    return residual


def _check_timeless(steps: int | None, times: Any, what: str) -> int:
    if steps not in (None, 1) or times is not None:
        raise ValueError(f"steps and times do not apply to {what}. Leave them out.")
    return 1


def _sources(noise: Noise | Sequence[Noise]) -> tuple[Noise, ...]:
    sources = tuple(noise) if isinstance(noise, list | tuple) else (noise,)
    for source in sources:
        if isinstance(source, type) or not isinstance(source, Noise):
            raise TypeError(f"noise takes sources such as sciuq.noise.Attention(), not {source!r}.")
    if sum(source.accepts(Site("attention")) for source in sources) > 1:
        raise ValueError("Only one source can sample attention. Keep one of them.")
    return sources


def _device(device: str | torch.device | None) -> torch.device | None:
    try:
        return None if device is None else torch.empty(0, device=device).device
    except (RuntimeError, AssertionError) as error:
        raise ValueError(f"The device {device!r} cannot be used: {error}. Try 'cpu'.") from error


def _half(autocast: torch.dtype | str | bool | None) -> torch.dtype | None:
    if not autocast:
        return None
    name = "bfloat16" if autocast is True else str(autocast).removeprefix("torch.")
    if name not in ("bfloat16", "float16"):
        raise ValueError(f"autocast is torch.bfloat16, torch.float16 or None, not {autocast!r}.")
    return torch.bfloat16 if name == "bfloat16" else torch.float16


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or count < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}.")


def _checked_seed(seed: int) -> int:
    if not isinstance(seed, numbers.Integral):
        raise ValueError(f"seed must be a whole number, not {seed!r}.")
    return int(seed)
