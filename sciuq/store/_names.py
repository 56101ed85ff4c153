"""The names in an ensemble dataset, which follow WeatherBench 2's layout."""

from collections.abc import Sequence

import xarray as xr

FORMAT_VERSION = 1
VERSION_KEY = "sciuq_format_version"
MEMBER = "number"
LEAD = "prediction_timedelta"
NOVELTY, FLAG = "novelty", "out_of_distribution"

SUMMARIES = {
    "mean": "ensemble mean",
    "spread": "ensemble standard deviation",
    "lower": "lower conformal bound",
    "upper": "upper conformal bound",
}
_RESERVED = ("time", "sample", MEMBER, LEAD, "level", NOVELTY, FLAG)


def check_output_names(names: Sequence[str]) -> None:
    generated = {f"{name}_{summary}" for name in names for summary in SUMMARIES}
    if clashes := sorted(set(names) & {*generated, *_RESERVED}):
        raise ValueError(
            f"The outputs {clashes} collide with names that sciuq generates. Give them other names, "
            "with open_dataset(..., rename=...) and in the adapter."
        )


def online_factor(name: str) -> str:
    return f"{name}_online_factor"


def forecast_variables(ensemble: xr.Dataset) -> list[str]:
    """The variables that have members."""
    return sorted(str(name) for name, array in ensemble.items() if MEMBER in array.dims)
