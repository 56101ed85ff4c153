"""Cuts raw station reports into cases: some reports are given, and the others are asked for."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.data import read_catalog
from sciuq.examples.fields import generators

_COLUMNS = ["station", "valid", "tmpc"]


def station_cases(
    path: str,
    samples: int,
    *,
    period: Sequence[str],
    reports: int = 64,
    kept: tuple[float, float] = (0.05, 0.7),
    seed: int = 0,
) -> xr.Dataset:
    """Runs of consecutive temperature reports, from all of a file's stations, as they came.

    Args:
        path: An ASOS table with the columns ``station``, ``valid`` and ``tmpc``, and ``M`` for what
            is missing. It may be compressed, and may name the catalog's environment variables.
        samples: How many cases.
        period: The first and the last day. No case reaches outside them.
        reports: How many a case has.
        kept: The range of the share of a case's reports that is given.
        seed: Fixes the random cases.

    Returns:
        Along ``(sample, report)``: ``reported``, which is NaN unless ``given``; ``temperature``,
        which is NaN unless it is asked for; and each report's ``hour``, counted from the midnight
        before its case, and ``station``, numbered in the order of their names.
    """
    table = _read(path)
    table["station"], names = pd.factorize(table["station"], sort=True)
    table = table.loc[str(period[0]) : str(period[1])]
    if len(table) < reports:
        raise ValueError(
            f"{path} has {len(table)} temperatures from {period[0]} to {period[1]}, and a case takes "
            f"{reports}. Choose another period."
        )
    rngs = generators(samples, seed)
    given = np.array([_given(rng, reports, kept) for rng in rngs])
    firsts = np.linspace(0, len(table) - reports, samples).astype(int)
    rows = firsts[:, None] + np.arange(reports)
    times = table.index.to_numpy()[rows]
    values = table["tmpc"].to_numpy("f4")[rows]
    midnights = times[:, :1].astype("M8[D]")
    hours = (times - midnights) / np.timedelta64(1, "h")
    dims = ("sample", "report")
    celsius = {"units": "degC"}
    return xr.Dataset(
        {
            "reported": (dims, np.where(given, values, np.nan), celsius),
            "temperature": (dims, np.where(given, np.nan, values), celsius),
            "given": (dims, given.astype("f4")),
        },
        {
            "sample": np.arange(samples),
            "began": ("sample", times[:, 0]),
            "hour": (dims, hours.astype("f4")),
            "station": (dims, table["station"].to_numpy("f4")[rows], {"names": " ".join(names)}),
        },
    )


def _given(rng: np.random.Generator, reports: int, kept: tuple[float, float]) -> np.ndarray:
    """Which of a case's reports are given: at least one, and never all."""
    share = rng.uniform(*kept)
    count = np.clip(round(reports * share), 1, reports - 1)
    return np.asarray(rng.permutation(reports) < count)


def _read(path: str) -> pd.DataFrame:
    """By time, with one temperature for each station and time."""
    table = pd.read_csv(
        read_catalog().expanded(path),
        sep=r"\s*[\t,]\s*",
        engine="python",
        comment="#",
        na_values="M",
        dtype={"station": str},
        encoding="utf-8-sig",
    )
    missing = [name for name in _COLUMNS if name not in table]
    if missing:
        raise ValueError(f"{path} lacks the columns {missing}. Give a table with {_COLUMNS}.")
    try:
        table = table[_COLUMNS].dropna().astype({"tmpc": float})
        table["valid"] = pd.to_datetime(table["valid"], format="ISO8601")
    except ValueError as error:
        raise ValueError(
            f"{path} needs numbers in tmpc, and times written year first in valid: {error}"
        ) from error
    table = table.drop_duplicates(["valid", "station"], keep="last")
    return table.sort_values(["valid", "station"]).set_index("valid")
