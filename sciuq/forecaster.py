"""`wrap`, `distill`, and the `Forecaster` that they return."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import pandas as pd
import torch
import xarray as xr

from sciuq import workflows
from sciuq.adapters import Adapter, adapter_from_json, resolve_model
from sciuq.data import Data
from sciuq.distillation import Loss, Settings
from sciuq.formats import load_calibration
from sciuq.inference import Call, PdeResidual
from sciuq.limits import check_counts, checked_seed
from sciuq.nn import ArrayFunction, as_arrays, as_tensors, has_tensors
from sciuq.noise import PHILOX, Noise
from sciuq.workflows import (
    Wrapped,
    checked_autocast,
    checked_device,
    checked_generator,
    checked_residual,
    checked_sources,
)

__all__ = ["Forecaster", "distill", "load_forecaster", "wrap"]


class Forecaster:
    """A frozen model that gives ensembles. Make one with `wrap`, `distill` or `load`.

    No method changes it: `calibrate`, `update` and `adapt` each return a new one. Printing it shows
    the noise and the steps of the calibration that are in use, and why any was left out.
    """

    def __init__(self, wrapped: Wrapped) -> None:
        self._wrapped = wrapped

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Gives exactly ``model(*args, **kwargs)``, on the device. After `distill`, the student runs."""
        return self._wrapped.bare(Call(args, kwargs))

    def __repr__(self) -> str:
        return workflows.describe(self._wrapped)

    def sample(self, *args: Any, members: int = 16, seed: int = 0, **kwargs: Any) -> Any:
        """Draws an ensemble of ``model(*args, **kwargs)``, on tensors.

        Each row of the batch is a case. After `calibrate`, on tensors or on a Dataset, the members are
        calibrated. They carry gradients to the arguments, and none to the weights.

        Args:
            *args: The model's own arguments.
            members: How many members to draw.
            seed: Fixes the draws of each member, for each place in the batch.
            **kwargs: The model's own keywords.

        Returns:
            What the model returns, with a new first axis of members on each tensor.
        """
        return self._on_call(partial(workflows.sampled, members=members, seed=seed), args, kwargs)

    def moments(self, *args: Any, **kwargs: Any) -> workflows.MeanAndSpread:
        """Gives the calibrated mean and spread of ``model(*args, **kwargs)``, from one run.

        It takes the model's own arguments, and needs a calibration.

        Returns:
            The named tuple ``(mean, spread)``, where the spread is the standard deviation. Each is
            shaped like the model's result, is in its units, and carries gradients to the arguments.
        """
        return self._on_call(workflows.moments_of, args, kwargs)

    def calibrate(
        self,
        data: Data | Iterable[Any],
        *,
        steps: int | None = None,
        times: Any = None,
        members: int | None = None,
        pde_residual: PdeResidual | None = None,
        climate: Data | None = None,
    ) -> "Forecaster":
        """Chooses the noise, and fits the predictive distribution to the model's errors.

        Args:
            data: Cases with their truth, which the model was not trained on: a Dataset, a list with
                one Dataset for each mesh, or batches of ``(x, y)``. It takes at least 10 cases, and a
                few hundred are better.
            steps: How many leads to calibrate. Left out, those of one model call.
            times: The starts to use. Left out, all: at most 2,048, or 256 on a large grid.
            members: How many to run for each case. Left out, 6, or as few as 4 with many cases. A
                later forecast may have any number.
            pde_residual: A function that tells how far a prediction breaks its equation.
                ``pde_residual(inputs, prediction)`` takes two Datasets, of one ``sample`` at one model
                call, and returns a DataArray that is zero where the equation holds.
            climate: A longer record of the outputs, to which forecasts relax as their skill runs
                out. It may hold the model's training years. Left out, ``data`` gives the climate.

        Returns:
            A new `Forecaster`, which is calibrated.
        """
        own = replace(self._wrapped, residual=checked_residual(pde_residual))
        return Forecaster(workflows.calibrated(own, data, steps, times, members, climate=climate))

    def update(
        self, truth: Data | Iterable[Any], *, issued: xr.Dataset | None = None
    ) -> "Forecaster":
        """Brings the width of the spread and the bounds up to date. It corrects no bias.

        Args:
            truth: Solved cases, in any form that `calibrate` takes. Twenty are enough. The model runs
                on them, and the width is refitted on them alone, so it then suits cases like them.
            issued: A forecast with bounds, made earlier. With it no model runs, and ``truth`` need
                only hold what has been observed since. Each case and lead then widens or narrows the
                bounds by one online step, however often it is given.

        Returns:
            A new `Forecaster`, with that width for every later case.
        """
        return Forecaster(workflows.updated(self._wrapped.now(), truth, issued))

    def suggest(self, cases: Data | torch.Tensor, n: int, *, times: Any = None) -> pd.Index:
        """Chooses the cases most worth solving for `adapt`: novel ones, which are unlike each other.

        Args:
            cases: Their inputs alone, as for `predict` or `forecast`. After a calibration on
                tensors, one tensor with a case in each row.
            n: How many to choose.
            times: The starts to choose from; left out, all. A ``sample`` is judged by the first.

        Returns:
            An index of their ``sample`` labels, with the most novel first. Data without samples gives
            start times, and a tensor gives row numbers.
        """
        return workflows.suggested(self._wrapped.now(), cases, n, times)

    def adapt(self, solved: Data | Iterable[Any], *, times: Any = None) -> "Forecaster":
        """Learns the model's errors in a new regime, from a few solved cases.

        Cases like these then get a corrected mean, and their own spread and bounds. All others stay
        as they were. The model does not change.

        Args:
            solved: Cases with their truth at every calibrated lead, in any form that `calibrate`
                takes. One case will do, and five are enough.
            times: The starts to use. Left out, all whose history and truth the data holds.

        Returns:
            A new `Forecaster`, which also keeps what earlier calls taught.
        """
        return Forecaster(workflows.adapted(self._wrapped.now(), solved, times))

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
        quantiles: Sequence[float] | None = None,
        thresholds: Mapping[str, Sequence[float]] | None = None,
        simultaneous: bool = False,
        initial: bool = False,
    ) -> xr.Dataset:
        """Makes an ensemble forecast, by stepping the model forward from each start.

        Args:
            data: Holds the inputs at each start, and any static fields and forcing. If it has
                ``sample`` too, each is a run of its own, forecast from the same starts.
            steps: How many leads to forecast. They lie one ``step`` of the adapter apart.
            times: One start, several, or a slice. Left out, the last possible one.
            members: How many members. With 0, a single pass gives all but the members, from one
                rollout with no noise.
            seed: With a start, a member's number and the calibration, it fixes that member.
            coverage: Adds the bounds ``t_lower`` and ``t_upper``, which hold the truth this often on
                average, such as 0.9.
            variables: The outputs to keep. Left out, all.
            quantiles: Adds ``t_quantile``: the predictive quantiles at these levels, such as
                ``[0.1, 0.5, 0.9]``.
            thresholds: By variable, values in its units, such as ``{"t": [273.15]}``. Adds
                ``t_probability``: the chance of a value at or above each.
            simultaneous: The bounds then hold a variable's whole field at one lead, with the chance
                ``coverage``.
            initial: Adds lead zero, at which every member is the initial state.

        Returns:
            A lazy Dataset: the model runs when it is computed, written or verified. For each output
            ``t`` it has the members ``t``, along ``time`` (the start), ``number``,
            ``prediction_timedelta`` (the lead) and the data's own axes, and their ``t_mean`` and
            ``t_spread``. After `calibrate`, ``out_of_distribution`` flags the unusual cases.
        """
        return workflows.forecast_in_time(
            self._wrapped.now(),
            data,
            steps,
            times,
            members=members,
            seed=seed,
            coverage=coverage,
            variables=variables,
            quantiles=quantiles,
            thresholds=thresholds,
            simultaneous=simultaneous,
            initial=initial,
        )

    def predict(
        self,
        data: Data,
        *,
        members: int = 16,
        seed: int = 0,
        coverage: float | None = None,
        variables: Sequence[str] | None = None,
        quantiles: Sequence[float] | None = None,
        thresholds: Mapping[str, Sequence[float]] | None = None,
        simultaneous: bool = False,
    ) -> xr.Dataset:
        """Makes an ensemble for each case of a steady problem, whose adapter has no ``step``.

        The keywords are those of `forecast`.

        Args:
            data: The inputs: a Dataset with the cases along ``sample``, or a list with one Dataset for
                each mesh.

        Returns:
            A lazy Dataset as from `forecast`, with ``sample`` in place of ``time``, and no lead.
        """
        return workflows.predict_steady(
            self._wrapped.now(),
            data,
            members=members,
            seed=seed,
            coverage=coverage,
            variables=variables,
            quantiles=quantiles,
            thresholds=thresholds,
            simultaneous=simultaneous,
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Saves the calibration, the adapter's settings and any distilled kernel, but not the model.

        Args:
            path: A folder, which `load` opens. A calibration that is there already is replaced.
        """
        workflows.save_wrapped(self._wrapped, path)

    def to_earth2studio(self, *, static: xr.Dataset | None = None) -> Any:
        """Hands this calibrated `Forecaster` to earth2studio's workflows.

        Args:
            static: The model's static fields, if it has any.

        Returns:
            A stochastic earth2studio prognostic model, which gives the members of `forecast`.
        """
        from sciuq.integrations import Prognostic

        return Prognostic(self._wrapped.now(), static)

    def _on_call(self, job: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        own = self._wrapped.now()
        if isinstance(own.model, ArrayFunction) and not has_tensors((args, kwargs)):
            return as_arrays(job(own, Call(*as_tensors((args, kwargs)))))
        return job(own, Call(args, kwargs))


def wrap(
    model: Any,
    adapter: Adapter | None = None,
    *,
    noise: Noise | Sequence[Noise] | None = None,
    device: str | torch.device | None = None,
    autocast: torch.dtype | str | bool | None = None,
    batch_size: int | None = None,
    generator: str = PHILOX,
) -> Forecaster:
    """Makes a `Forecaster` of a trained model, which is never changed.

    Args:
        model: A ``torch.nn.Module``; a TimesFM or Chronos pipeline; an ONNX Runtime session; or any
            other callable, such as a JAX function, which gets and returns NumPy arrays.
        adapter: Says how the model reads a Dataset, as `Channels` does. Plain tensors need none, and
            nor do Aurora, ArchesWeather, earth2studio's models and the time-series models.
        noise: What makes the members differ: one source from `sciuq.noise`, or a list. Left out,
            `Forecaster.calibrate` chooses it. ``[]`` is none.
        device: Where to run, such as ``"cuda"``. If the model is elsewhere, a copy of it goes there.
        autocast: ``torch.bfloat16`` (or ``True``) or ``torch.float16``, for the model's own sums.
            Draws and physical units stay float32.
        batch_size: The most cases in one model call. Left out, it follows from their size.
        generator: The noise's random number generator. ``"philox"`` draws on the model's device.
            ``"sfc64"`` draws on the CPU, and gives a seed the members that it had before calibration
            format 6.

    Returns:
        A `Forecaster`. Its members are raw until `Forecaster.calibrate` has been called.
    """
    module, adapter = resolve_model(model, adapter)
    if batch_size is not None:
        check_counts(batch_size=batch_size)
    wrapped = Wrapped(
        model=module,
        adapter=adapter,
        noise=None if noise is None else checked_sources(noise),
        device=checked_device(device),
        autocast=checked_autocast(autocast),
        batch_size=batch_size,
        generator=checked_generator(generator),
    )
    return Forecaster(wrapped)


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
    model is not changed.

    Args:
        uq: The teacher, as `wrap` returns it.
        data: The cases to train on, in any form that `Forecaster.calibrate` takes. They may be those
            that the model was trained on. The last tenth is held out, to choose the weights and to stop.
        steps: The length of the rollouts that training ends on. Left out, 4.
        blocks: The path of the list of blocks, as in ``named_modules``. Left out, it is found.
        loss: ``loss(prediction, truth)`` in place of the CRPS, such as ``cross_entropy``.
        updates: The most steps of the optimiser.
        batch_size: The cases in each of those steps. Every case is drawn twice.
        seed: Fixes the first weights, the order of the cases and the noise in training.
        checkpoint: A file that keeps the training's state. The same call resumes from it.

    Returns:
        The student, as a new `Forecaster`. Calibrate it on other cases: its raw members are too narrow.
    """
    if not isinstance(uq, Forecaster):
        raise TypeError(
            f"distill takes what wrap returns, not a {type(uq).__name__}. Wrap it first."
        )
    settings = Settings(updates, batch_size, checked_seed(seed) % 2**63)
    return Forecaster(
        workflows.distilled(uq._wrapped.now(), data, settings, steps, blocks, loss, checkpoint)
    )


def load_forecaster(
    path: str | os.PathLike[str],
    model: Any,
    adapter: Adapter | None = None,
    noise: Noise | Sequence[Noise] | None = None,
    pde_residual: PdeResidual | None = None,
    device: str | torch.device | None = None,
    autocast: torch.dtype | str | bool | None = None,
    batch_size: int | None = None,
    generator: str | None = None,
) -> Forecaster:
    """`sciuq.load`, with a model."""
    saved = load_calibration(path, () if noise is None else checked_sources(noise))
    if adapter is None and saved.adapter is not None:
        adapter = adapter_from_json(saved.adapter)
    bare = wrap(
        model,
        adapter,
        device=device,
        autocast=autocast,
        batch_size=batch_size,
        generator=generator or saved.generator,
    )
    return Forecaster(workflows.restored(bare._wrapped, saved, pde_residual))
