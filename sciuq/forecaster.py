"""`wrap`, `load`, and the `Forecaster` that they return."""

import copy
import json
import numbers
import os
import warnings
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import torch
import xarray as xr
from dask.tokenize import tokenize
from torch import Tensor, nn

from sciuq import _sampling
from sciuq._ensemble import Finisher, ensemble
from sciuq._fingerprint import fingerprint, structure
from sciuq._graph import Rollout
from sciuq.adapters._channels import Channels
from sciuq.adapters._protocol import Adapter
from sciuq.calibration import _saved, _trials
from sciuq.calibration._calibration import Calibration, calibrate
from sciuq.calibration._conformal import check_coverage
from sciuq.calibration._predictors import Evidence
from sciuq.calibration._tuning import describe
from sciuq.data._cases import Cases, forecast_starts, verified_starts
from sciuq.data._conventions import standardize
from sciuq.data._layout import Layout
from sciuq.data._time import Timeline
from sciuq.noise._fields import bank_of, needs_bank
from sciuq.noise._runner import Runner, frozen, weight_matrices
from sciuq.noise._source import Noise, Site
from sciuq.rollout import Engine, warn_of_faults
from sciuq.store._names import FORMAT_VERSION, VERSION_KEY

__all__ = ["Forecaster", "load", "wrap"]

_CALIBRATION_MEMBERS = 6
_MOST_CASES, _MOST_BYTES = 2048, 2**31  # that calibrate takes on, unless it is given times


class Forecaster:
    """A frozen model that gives ensembles. Make one with `wrap` or `load`."""

    def __init__(
        self,
        model: nn.Module,
        adapter: Adapter | None,
        noise: tuple[Noise, ...] | None,
        batch_size: int | None,
    ) -> None:
        self._model, self._adapter, self._noise, self._batch_size = (
            model,
            adapter,
            noise,
            batch_size,
        )
        self._calibration: Calibration | None = None
        self._sites: dict[Site, None] = {}

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Exactly ``model(*args, **kwargs)``."""
        return self._model(*args, **kwargs)

    def __repr__(self) -> str:
        fitted, noise = self._calibration, self._noise
        kinds = Counter(
            "weight" if site.kind == "weight" else "attention" for site in list(self._sites)
        )
        lines = {
            "model": type(self._model).__name__,
            "adapter": self._adapter or "none",
            "sites": ", ".join(f"{n} {kind}" for kind, n in kinds.items()) or "none found yet",
            "noise": describe(fitted.noise)
            if fitted
            else _UNCHOSEN
            if noise is None
            else describe(noise),
            "status": f"calibrated on {fitted.cases} cases, to step {fitted.steps}"
            if fitted
            else "not calibrated",
        }
        return "Forecaster" + "".join(f"\n  {label + ':':9}{text}" for label, text in lines.items())

    def sample(self, *args: Any, members: int = 16, seed: int = 0, **kwargs: Any) -> Any:
        """Members of ``model(*args, **kwargs)``, along a new first axis.

        Each row of the batch is a case, labelled by its place. The members are corrected if the
        calibration was on tensors.
        """
        _check_counts(members=members)
        call, seed = _sampling.Call(args, kwargs), _checked_seed(seed)
        fitted = self._fitted(on_tensors=True)
        runner, labels = self._runner(fitted), [str(row) for row in range(len(call))]
        drawn = runner.choosing(
            lambda chosen: _sampling.sample(chosen, call, labels, members, seed)
        )
        if isinstance(drawn, Tensor) and drawn.ndim > 1 and drawn.numel():
            raw = np.stack([_trials.as_channels(member) for member in drawn], axis=1)
            if fitted:
                control = _sampling.control(runner, call)
                raw = _corrected(fitted, call, control, raw)
                drawn = torch.from_numpy(raw).transpose(0, 1).reshape(drawn.shape).to(drawn)
            names = _trials.channel_names(raw.shape[2])
            warn_of_faults(raw, np.zeros_like(raw[:, 0], bool), names)
        return drawn

    def calibrate(
        self,
        data: xr.Dataset | Iterable[Any],
        *,
        steps: int | None = None,
        times: Any = None,
        members: int | None = None,
    ) -> "Forecaster":
        """A new `Forecaster`, with its noise chosen and its correction and bounds fitted.

        Args:
            data: Cases that the model was not trained on: a Dataset, or batches of ``(x, y)``.
            steps: How many leads to calibrate; left out, one.
            times: The starts to use. Left out, all: at most 2,048, and fewer on a large grid.
            members: How many to run for each start; left out, 6.
        """
        steps, members = (
            1 if steps is None else steps,
            _CALIBRATION_MEMBERS if members is None else members,
        )
        _check_counts(steps=steps, members=members)
        if members < 2:
            raise ValueError("calibrate measures spread, so it needs members=2 or more.")
        if self._noise == ():
            raise ValueError(
                "There is no noise to calibrate. Wrap the model with some, or leave noise out."
            )
        runner, layout = Runner(frozen(self._model), (), self._sites), None
        if isinstance(data, xr.Dataset | xr.DataArray):
            cases = self._calibration_cases(standardize(data), steps, times, members)  # type: ignore[arg-type]
            layout, engine = cases.layout, self._engine(runner, cases.layout)
            gather = lambda: _trials.field_trials(engine, cases, steps)  # noqa: E731
        elif steps > 1 or times is not None:
            raise ValueError(
                "steps and times apply to a Dataset. Leave them out for (x, y) batches."
            )
        else:
            gather = lambda: _trials.tensor_trials(runner, data)  # noqa: E731
        weights = list(weight_matrices(self._model))
        return self._with(
            calibrate(gather, self._noise, members, weights, fingerprint(self._model), layout)
        )

    def forecast(
        self,
        data: xr.Dataset,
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
            data: Holds the inputs at each start, and any static fields and forcing.
            steps: How many times to apply the model.
            times: One start, several, or a slice. Left out, the last possible one.
            seed: With a start, a member's number and the calibration, it fixes that member.
            coverage: Adds conformal bounds that hold the truth this often, such as 0.9.
            variables: The outputs to keep; left out, all.
        """
        _check_counts(steps=steps, members=members)
        data, needs, seed = standardize(data), self._require_adapter().needs(), _checked_seed(seed)
        names = (
            needs.outputs
            if variables is None
            else [variables]
            if isinstance(variables, str)
            else variables
        )
        if not names or set(names) - set(needs.outputs):
            raise ValueError(
                f"variables is {list(names)}. Choose among the outputs, {list(needs.outputs)}."
            )
        if coverage is not None:
            if self._calibration is None or self._calibration.layout is None:
                raise ValueError("coverage needs a calibration. Call calibrate on a Dataset first.")
            check_coverage(coverage, self._calibration.cases)
        starts = forecast_starts(Timeline.of(data), needs, steps, times)
        fitted = self._fitted(on_tensors=False)
        if fitted and fitted.layout:
            layout = fitted.layout.on(data, needs.inputs)
            moved = f"The grid {layout.grid} is not the calibration's, {fitted.layout.grid}"
            corrections = fitted.corrections(steps, None if layout is fitted.layout else moved)
        else:
            layout, corrections = self._require_adapter().layout(data), None
        cases = Cases(data, layout, needs, starts)
        engine = self._engine(self._runner(fitted), layout, fitted)
        least, greatest = engine.stepper.limits
        finisher = Finisher(
            *(corrections, fitted.cycles if fitted else (), fitted.cases if fitted else 0),
            *(layout.channels(needs.outputs), layout.grid.shape, layout.grid.area().values.ravel()),
            (least.numpy(), greatest.numpy()),
        )
        coverage = None if coverage is None else float(coverage)
        result = ensemble(
            Rollout(engine, cases, steps, members, seed), finisher, cases, steps, coverage, names
        )
        return result.assign_attrs(
            {VERSION_KEY: FORMAT_VERSION},
            seed=seed,
            noise=_UNCHOSEN
            if self._noise is None and not fitted
            else describe(engine.runner.noise),
            model_fingerprint=fingerprint(self._model),
            calibrated=int(fitted is not None),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the calibration and the adapter's settings to a folder. The model is not saved."""
        if self._calibration is None:
            raise ValueError("There is no calibration to save. Save what calibrate returns.")
        _saved.save(path, self._calibration, self._adapter.to_json() if self._adapter else None)

    def _with(self, calibration: Calibration) -> "Forecaster":
        twin = copy.copy(self)
        twin._calibration = calibration
        return twin

    def _require_adapter(self) -> Adapter:
        if self._adapter is None:
            raise ValueError(
                "To read a Dataset, sciuq needs an adapter that says what the model's channels are. "
                "Use wrap(model, sciuq.Channels([...], step=...))."
            )
        return self._adapter

    def _fitted(self, on_tensors: bool) -> Calibration | None:
        """The calibration, if there is one for this kind of call."""
        fitted = self._calibration
        if fitted is None or (fitted.layout is None) != on_tensors:
            data = "batches of (x, y)" if on_tensors else "a Dataset"
            warnings.warn(
                f"These members are raw: the model is not calibrated on {data}, so their spread is "
                "no measure of its error. Call calibrate, and use the object that it returns.",
                stacklevel=3,
            )
            return None
        if fitted.fingerprint != fingerprint(self._model):
            warnings.warn(
                "The model's weights have changed since calibration. Calibrate again.", stacklevel=3
            )
        return fitted

    def _runner(self, fitted: Calibration | None) -> Runner:
        noise = fitted.noise if fitted else self._noise
        if self._calibration and not fitted:  # Its banks hold fields of the other kind of call.
            noise = (
                tuple(source for source in self._calibration.noise if not needs_bank(source))
                or None
            )
        for source in noise or ():
            if needs_bank(source):
                bank_of(source)  # Raises now, rather than when a lazy forecast is computed.
        return Runner(frozen(self._model), noise, self._sites)

    def _engine(self, runner: Runner, layout: Layout, fitted: Calibration | None = None) -> Engine:
        adapter = self._require_adapter()
        model = fingerprint(self._model), structure(self._model)
        token = tokenize(
            model, adapter, layout.to_json(), fitted, self._noise is None, self._batch_size
        )
        return Engine(
            runner, adapter.stepper(layout), layout, adapter.needs(), self._batch_size, token
        )

    def _calibration_cases(self, data: xr.Dataset, steps: int, times: Any, members: int) -> Cases:
        adapter = self._require_adapter()
        needs, layout = adapter.needs(), adapter.layout(data)
        cases = Cases(data, layout, needs, verified_starts(Timeline.of(data), needs, steps, times))
        if times is not None:
            return cases
        fitting = _MOST_BYTES // (members * steps * layout.row_bytes(needs.outputs))
        return cases.take(
            _trials.spaced(len(cases), min(_MOST_CASES, max(_trials.FEWEST_CASES, fitting)))
        )


_UNCHOSEN = "the first of Attention, Weights and Initial that reaches the model"


def wrap(
    model: nn.Module,
    adapter: Adapter | None = None,
    *,
    noise: Noise | Sequence[Noise] | None = None,
    batch_size: int | None = None,
) -> Forecaster:
    """Makes a `Forecaster` of a trained model, which is never changed.

    Args:
        adapter: Says how the model reads a Dataset. It is not needed for plain tensors.
        noise: One source from `sciuq.noise`, or a list. Left out, it is chosen; ``[]`` is none.
        batch_size: The most cases in one model call. Left out, it follows from their size.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"wrap takes a torch.nn.Module, not a {type(model).__name__}. Wrap the module itself."
        )
    if adapter is not None and not isinstance(adapter, Adapter):
        raise TypeError(
            f"adapter must be one such as sciuq.Channels, not {adapter!r}. Pass noise as noise=."
        )
    if batch_size is not None:
        _check_counts(batch_size=batch_size)
    return Forecaster(model, adapter, None if noise is None else _sources(noise), batch_size)


def load(
    path: str | os.PathLike[str], model: nn.Module, *, adapter: Adapter | None = None
) -> Forecaster:
    """Restores a calibration that `Forecaster.save` wrote, around the same model.

    Args:
        adapter: Needed only if the saved one held functions, which cannot be saved.
    """
    calibration, saved = _saved.load(path)
    if adapter is None and saved is not None:
        if saved["callables"]:
            raise ValueError(
                f"The saved adapter used the functions {', '.join(saved['callables'])}, which cannot "
                "be saved. Supply them again, in load(..., adapter=sciuq.Channels(...))."
            )
        adapter = Channels._from_json(saved)
    uq = wrap(model, adapter)
    if calibration.fingerprint != fingerprint(model):
        raise ValueError(
            f"The calibration is for a model with the fingerprint {calibration.fingerprint}, and this "
            f"one has {fingerprint(model)}. Load the weights it was fitted with, or calibrate again."
        )
    given = adapter.to_json() if adapter else {}
    if differing := [
        key
        for key, value in (saved or {}).items()
        if json.dumps(value) != json.dumps(given.get(key))
    ]:
        raise ValueError(
            f"The adapter differs from the saved one in {', '.join(differing)}. Give it the same "
            "settings, or calibrate again."
        )
    return uq._with(calibration)


def _sources(noise: Noise | Sequence[Noise]) -> tuple[Noise, ...]:
    sources = tuple(noise) if isinstance(noise, list | tuple) else (noise,)
    for source in sources:
        if isinstance(source, type) or not isinstance(source, Noise):
            raise TypeError(f"noise takes sources such as sciuq.noise.Attention(), not {source!r}.")
    if sum(source.accepts(Site("attention")) for source in sources) > 1:
        raise ValueError("Only one source can sample attention. Keep one of them.")
    return sources


def _check_counts(**counts: int) -> None:
    for name, count in counts.items():
        if not isinstance(count, numbers.Integral) or count < 1:
            raise ValueError(f"{name} must be a whole number, 1 or more, not {count!r}.")


def _checked_seed(seed: int) -> int:
    if not isinstance(seed, numbers.Integral):
        raise ValueError(f"seed must be a whole number, not {seed!r}.")
    return int(seed)


def _corrected(
    fitted: Calibration, call: _sampling.Call, control: Tensor, raw: np.ndarray
) -> np.ndarray:
    recent = _trials.recent_of_call(call)
    same = (tuple(control.shape[1:]), recent.shape[2]) == (fitted.output_shape, fitted.input_size)
    moved = f"The input or the output, {tuple(control.shape[1:])}, differs in shape from the calibration's"
    (correction,) = fitted.corrections(1, None if same else moved)
    if len(correction.members.mode) != raw.shape[2]:
        raise ValueError(
            f"The model returned {raw.shape[2]} channels, but it was calibrated with "
            f"{len(correction.members.mode)}. Calibrate on inputs like these."
        )
    evidence = Evidence(recent, _trials.as_channels(control), np.empty((len(raw), 0)))
    guide = correction.guide(evidence, _trials.space_of_tensor(control))
    return correction.correct(guide, raw, np.full(raw.shape[3], 1 / raw.shape[3]))
