"""The names in an ensemble dataset, which follow WeatherBench 2's layout."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import xarray as xr

from sciuq.streaming import Index, Output

FORMAT_VERSION = 3
VERSION_KEY = "sciuq_format_version"
MODEL_KEY = "model_fingerprint"
CALIBRATION_KEY = "calibration_fingerprint"

CASES = ("sample", "time")
"""The dimensions along which cases may lie."""
MEMBER = "number"
GROWING = (MEMBER, "time", "sample")
"""The dimensions that an append may lengthen, in the order that it does so."""
LEAD = "prediction_timedelta"
QUANTILE = "quantile"
"""The dimension of the predictive quantiles, and the suffix of an output's."""
PROBABILITY = "probability"
"""The suffix of an output's chances of a value at or above each threshold."""
SIMULTANEOUS_KEY = "simultaneous"
"""An attribute, 1, of bounds that hold a variable's whole field at once."""
NOVELTY = "novelty"
FLAG = "out_of_distribution"
REASON = "out_of_distribution_reason"
"""A number for each case, whose meaning is in its CF attribute ``flag_meanings``."""
OF_CASES = (NOVELTY, FLAG, REASON)
BEYOND = "beyond_calibration"
"""A coordinate that is true at the leads past the calibration. It is absent if there are none."""

SUMMARIES = {
    "mean": "ensemble mean",
    "spread": "ensemble standard deviation",
    "lower": "lower conformal bound",
    "upper": "upper conformal bound",
}
"""The suffix of each summary of an output, and its long name."""
_RESERVED = (*CASES, MEMBER, LEAD, "level", *OF_CASES, BEYOND)


def check_output_names(names: Sequence[str]) -> None:
    """Raises if a model's output would take the name of a dimension or a summary."""
    generated = {f"{name}_{summary}" for name in names for summary in SUMMARIES}
    clashes = sorted(set(names) & {*generated, *_RESERVED})
    if clashes:
        raise ValueError(
            f"The outputs {clashes} collide with names that sciuq generates. Give them other names, "
            "with open_dataset(..., rename=...) and in the adapter."
        )


def check_distribution_names(
    names: Sequence[str], coords: Iterable[Hashable], *, quantiles: bool, thresholds: Iterable[str]
) -> None:
    """Raises if the quantiles or the chances that are asked for would take a name that is in use.

    Args:
        names: The outputs that the forecast holds.
        coords: The dimensions and the coordinates of its grid.
        quantiles: Whether any are asked for.
        thresholds: The outputs that have some.
    """
    generated = set()
    if quantiles:
        generated.add(QUANTILE)
        generated.update(f"{name}_{QUANTILE}" for name in names)
    for name in thresholds:
        generated.add(threshold_dim(name))
        generated.add(f"{name}_{PROBABILITY}")
    clashes = sorted(generated & {*names, *coords})
    if clashes:
        raise ValueError(
            f"The quantiles or the chances need the names {clashes}, which outputs or coordinates "
            "have already. Give those other names, with open_dataset(..., rename=...) and in the "
            "adapter, or ask for no quantiles or thresholds."
        )


def as_output(variable: xr.Variable, consume: Callable[[Any, Index], Any] | None = None) -> Output:
    """A lazy variable, to be computed by case and by lead."""
    axes = {dim: axis for axis, dim in enumerate(variable.dims)}
    case_axes = tuple(axes.get(dim) for dim in CASES)
    return Output(variable.data, case_axes, axes.get(LEAD), consume)


def threshold_dim(name: str) -> str:
    """The dimension of an output's chances. Each has its own, since thresholds are in its units."""
    return f"{name}_threshold"


def own_axes(name: str) -> dict[str, str]:
    """The names of an output's quantiles and chances, each with the axis that only it has."""
    return {f"{name}_{QUANTILE}": QUANTILE, f"{name}_{PROBABILITY}": threshold_dim(name)}


def online_factor(name: str) -> str:
    """The name of the variable that holds the factor which online updates put on the bounds."""
    return f"{name}_online_factor"


def is_factor(name: Hashable) -> bool:
    return str(name).endswith(online_factor(""))


def moments_among(dims: Mapping[Any, Sequence[Hashable]]) -> dict[str, list[str]]:
    """From each variable's dimensions: for each that has members, its mean and its spread, if any."""
    return {
        name: [
            key
            for key in (f"{name}_mean", f"{name}_spread")
            if key in dims and set(dims[key]) == set(own) - {MEMBER}
        ]
        for name, own in dims.items()
        if MEMBER in own
    }


def reason_attrs(texts: Sequence[str]) -> dict[str, Any]:
    """The CF attributes of a flag with these meanings, which hold no spaces."""
    return {
        "long_name": "why the case is out of distribution",
        "flag_values": list(range(len(texts))),
        "flag_meanings": " ".join("_".join(text.split()) for text in texts),
    }


def coverage_of(ens: xr.Dataset, name: str) -> float | None:
    """The coverage of an output's bounds, or ``None`` if it has none."""
    if f"{name}_lower" not in ens or f"{name}_upper" not in ens:
        return None
    if "coverage" not in ens[f"{name}_lower"].attrs:
        raise ValueError(
            f"{name}_lower has lost its 'coverage' attribute. Set it again, as in 0.9."
        )
    return float(ens[f"{name}_lower"].attrs["coverage"])


def forecast_variables(ensemble: xr.Dataset) -> list[str]:
    """The outputs that have members or, without them, a mean and a spread."""
    drawn = {str(name) for name, array in ensemble.items() if MEMBER in array.dims}
    means = {str(name).removesuffix("_mean") for name in ensemble} - ensemble.keys()
    return sorted(drawn | {name for name in means if f"{name}_spread" in ensemble})
