"""Station observations as a long table: a row for each station and time."""

import csv
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
import xarray as xr

STATION = "station"
HEIGHT = "elevation"
HEIGHT_NAMES = (HEIGHT, "altitude", "height", "elev", "alt", "station_height", "station_elevation")

_SUFFIXES = {".csv", ".tsv", ".txt", ".parquet", ".pq"}
_COLUMNS = {
    "time": ("valid_time", "time", "valid", "datetime", "timestamp", "date"),
    STATION: (STATION, "station_id", "stationid", "stid", "site", "wmo", "id", "name"),
    "latitude": ("latitude", "lat"),
    "longitude": ("longitude", "lon", "long", "lng"),
    HEIGHT: HEIGHT_NAMES,
}
"""The names that each may have, in lower case, the likeliest first."""
_POSITION = ("latitude", "longitude", HEIGHT)
_MISSING_WORDS = ("", "m", "na", "n/a", "nan", "null", "none", "-")
_MISSING_NUMBERS = (-999, -999.9, -9999, -9999.9, -99999)
_COMPACT_TIMES = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
_WITH_UNITS = re.compile(r"(.+?)\s*[(\[](.+)[)\]]")


def is_table(path: str) -> bool:
    """By its suffix, which may come before that of a compression."""
    return Path(path).is_file() and bool(_SUFFIXES & {x.lower() for x in Path(path).suffixes[-2:]})


def read_tables(paths: Iterable[str]) -> pd.DataFrame:
    """Their rows, one after another. Text stays text, so that station 007 keeps its name."""
    tables = []
    for path in paths:
        try:
            if Path(path).suffix.lower() in (".parquet", ".pq"):
                table = _with_named_index(pd.read_parquet(path))
            else:
                table = pd.read_csv(
                    path,
                    sep=None,
                    engine="python",
                    dtype=str,
                    na_filter=False,
                    encoding="utf-8-sig",
                )
        except (ValueError, csv.Error) as error:
            raise ValueError(
                f"{path} cannot be read as a table ({error}). Save it as Parquet, or as CSV in UTF-8 "
                "with one line of column names."
            ) from error
        tables.append(table.rename(columns=lambda name: str(name).strip()))
    return pd.concat(tables, ignore_index=True)


def from_table(table: pd.DataFrame) -> xr.Dataset:
    """Each column of numbers becomes a variable ``(time, station)``, with NaN in the gaps."""
    table, units = _with_standard_names(_with_named_index(table))
    keys = [key for key in ("time", STATION) if key in table]
    if not keys or table.empty:
        raise ValueError(
            f"The table needs rows, a column of times and one of stations. It has {len(table)} rows "
            f"of {list(table.columns)}. Call those columns 'time' and 'station'."
        )
    table = table[table[keys].map(lambda x: str(x).strip() != "" and pd.notna(x)).any(axis=1)]
    if "time" in table:
        table = table.assign(time=_times(table.time))
    if STATION in table and not pd.api.types.is_numeric_dtype(table[STATION]):
        table = table.assign(station=table[STATION].astype(str).str.strip())
    if {"variable", "value"} <= set(table.columns):
        values = _numbers(table.value, required=True)
        table = table.drop(columns="value").assign(
            **{x.strip(): values.where(table.variable == x) for x in table.variable.unique()}
        )
    numbers = {name: _numbers(table[name], name in _POSITION) for name in table if name not in keys}
    values = pd.DataFrame({name: x for name, x in numbers.items() if x.notna().any()}, table.index)

    position = values.filter(_POSITION)
    data: xr.Dataset = _one_value_each(
        values.drop(columns=position.columns), table[keys]
    ).to_xarray()
    if STATION in keys:  # A ship moves, and a survey corrects a position.
        data = data.assign_coords(position.groupby(table[STATION]).median().to_xarray())
        labels = data[STATION].values
        data[STATION] = labels if labels.dtype.kind in "fiu" else np.array(labels.tolist(), str)
    else:
        data = data.assign_coords(position.median().to_dict())
    for name in units.keys() & data.variables.keys() - {"latitude", "longitude", *keys}:
        data[name].attrs["units"] = units[name]
    return data


def _with_named_index(table: pd.DataFrame) -> pd.DataFrame:
    return table.reset_index(drop=not any(table.index.names))


def _with_standard_names(table: pd.DataFrame) -> tuple[pd.DataFrame, dict[str, str]]:
    """A column may state its units, as in ``t2m (degC)``."""
    names, units = {}, {}
    for column in table.columns:
        stated = _WITH_UNITS.fullmatch(str(column).strip())
        names[column] = stated[1] if stated else str(column).strip()
        if stated:
            units[column] = stated[2]
    by_lower = {name.lower(): column for column, name in names.items()}
    if {"date", "time"} <= by_lower.keys():  # The time is then that of the day.
        date, time = (table[by_lower[x]].astype(str).str.strip() for x in ("date", "time"))
        if time.str.fullmatch(r"\d\d?:\d\d(:\d\d)?").all():
            table = table.copy()
            table[by_lower["time"]] = date + " " + time
            table = table.drop(columns=by_lower["date"])
    for ours, theirs in _COLUMNS.items():
        column = next((by_lower[name] for name in theirs if name in by_lower), None)
        if column is not None:
            names = {old: new for old, new in names.items() if new != ours} | {column: ours}
    table = table.filter(list(names)).rename(columns=names)
    return table, {names[column]: unit for column, unit in units.items() if column in names}


def _times(column: pd.Series) -> pd.Series:
    """In UTC."""
    if not pd.api.types.is_datetime64_any_dtype(column):
        column = column.astype(str).str.strip()
        first = str(column.iloc[0])
        form = _COMPACT_TIMES.get(len(first), "ISO8601") if first.isdigit() else "ISO8601"
        parsed = pd.to_datetime(column, format=form, utc=True, errors="coerce")
        if parsed.isna().any():
            raise ValueError(
                f"The table has the time {column[parsed.isna()].iloc[0]!r}, which is ambiguous or no "
                "time. Write the year first, as in 2007-01-31 06:00 or 2007013106."
            )
        column = parsed
    return pd.to_datetime(column, utc=True).dt.tz_localize(None).dt.as_unit("ns")


def _numbers(column: pd.Series, required: bool) -> pd.Series:
    """All NaN for a column of words."""
    if not pd.api.types.is_numeric_dtype(column):
        text = column.astype(str).str.strip().where(column.notna(), "")
        is_given = ~text.str.lower().isin(_MISSING_WORDS)
        numbers = pd.to_numeric(text.where(is_given), errors="coerce")
        wrong = text[is_given & numbers.isna()]
        has_commas = wrong.str.fullmatch(r"-?\d+,\d+").any()
        if len(wrong) and (required or has_commas or len(wrong) < is_given.sum() / 2):
            cure = "Save it with decimal points" if has_commas else "Correct it, or leave it empty"
            raise ValueError(
                f"The table's column {column.name!r} has {wrong.iloc[0]!r}, which is no number. {cure}."
            )
        column = numbers.where([not len(wrong)] * len(numbers))
    return column.astype(float).mask(column.isin(_MISSING_NUMBERS))


def _one_value_each(values: pd.DataFrame, keys: pd.DataFrame) -> pd.DataFrame:
    """Rows that repeat a station and a time may repeat its values too, but not differ."""
    groups = values.groupby([keys[key] for key in keys])
    least, greatest = groups.min(), groups.max()
    differing = np.argwhere((least < greatest).to_numpy())
    if len(differing):
        row, column = differing[0]
        labels: Sequence[object] = np.atleast_1d(np.array(least.index[row], object)).tolist()
        where = " and ".join(f"{key} {label}" for key, label in zip(keys, labels, strict=True))
        raise ValueError(
            f"The table has two values of {least.columns[column]!r} for the {where}: "
            f"{least.iloc[row, column]:g} and {greatest.iloc[row, column]:g}. Keep one, or give each "
            "station a name of its own in a column 'station'."
        )
    return least
