"""Scores as rows of text, for the terminal and for the report."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.store import BEYOND, FLAG, LEAD, forecast_variables

# Each score's heading, and its format.
_COLUMNS = {
    "crps": ("CRPS", ".4g"),
    "rmse": ("RMSE", ".4g"),
    "bias": ("Bias", "+.3g"),
    "energy": ("Energy score", ".4g"),
    "spread_skill": ("Spread/skill", ".2f"),
    "area_spread_skill": ("Of area means", ".2f"),
    "coverage": ("Coverage", ".1%"),
    "interval_score": ("Interval score", ".4g"),
}
BEYOND_LABEL = "beyond calibration"
_MOST_ROWS = 40  # leads, in one table


def lead_labels(leads: xr.DataArray) -> list[str]:
    values = pd.Index(np.atleast_1d(leads.values))
    if not isinstance(values, pd.TimedeltaIndex):
        return [f"{lead:g}" for lead in values]
    return [f"{hours:g} h" for hours in values / pd.Timedelta("1h")]


def beyond_calibration(leads: xr.DataArray) -> np.ndarray:
    """Whether each lead lies past the calibration."""
    if BEYOND not in leads.coords:
        return np.zeros(leads.size, bool)
    return np.atleast_1d(leads[BEYOND].values).astype(bool)


def marked_lead_labels(leads: xr.DataArray) -> list[str]:
    labelled = zip(lead_labels(leads), beyond_calibration(leads), strict=True)
    return [f"{label} ({BEYOND_LABEL})" if beyond else label for label, beyond in labelled]


def beyond_note(scores: xr.Dataset) -> str:
    if LEAD not in scores.coords or not beyond_calibration(scores[LEAD]).any():
        return ""
    beyond = scores[LEAD][beyond_calibration(scores[LEAD])]
    return (
        f"Leads from {lead_labels(beyond.min())[0]} on lie beyond the calibration. Their spread is "
        "extrapolated, and no coverage is guaranteed."
    )


def channels(ens: xr.Dataset) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Each variable at each of its levels: its name, a title, and what selects the level."""
    for name in forecast_variables(ens):
        if "level" not in ens[name if name in ens else f"{name}_mean"].dims:
            yield name, name, {}
            continue
        units = ens.level.attrs.get("units", "")
        for level in ens.level.values:
            title = f"{name} at {level:g} {units}".strip()
            yield name, title, {"level": level}


def score_table(scores: xr.Dataset, name: str) -> list[list[str]]:
    """A header, then a row for each lead, or one for a steady problem."""
    scores = _some_leads(scores)
    columns = []
    for key, (title, form) in _COLUMNS.items():
        if f"{name}_{key}" in scores:
            columns.append(_column(title, scores[f"{name}_{key}"], form))
    dim = f"{name}_threshold"
    if dim in scores.dims:
        for threshold in scores[dim].values:
            brier = scores[f"{name}_brier"].sel({dim: threshold})
            columns.append(_column(f"Brier, ≥ {threshold:g}", brier, ".4f"))
    return _rows(scores, columns)


def _column(title: str, score: xr.DataArray, form: str) -> list[str]:
    return [title, *(format(value, form) for value in score.values.ravel())]


def ratio_table(compared: dict[str, xr.Dataset], name: str) -> list[list[str]]:
    """The CRPS over each baseline's, with its interval."""
    key = f"{name}_crps_ratio"
    columns = []
    for label, ratios in compared.items():
        ratios = _some_leads(ratios)
        middle = ratios[key].values.ravel()
        lower = ratios[f"{key}_lower"].values.ravel()
        upper = ratios[f"{key}_upper"].values.ravel()
        columns.append([f"CRPS over {label}", *map(_ratio_cell, middle, lower, upper)])
    return _rows(ratios, columns) if columns else []


def _ratio_cell(ratio: float, lower: float, upper: float) -> str:
    if np.isfinite(lower):
        return f"{ratio:.3f} ({lower:.3f} to {upper:.3f})"
    return f"{ratio:.3f}"


def flagged(ens: xr.Dataset) -> str:
    if FLAG not in ens:
        return ""
    return f"{int(ens[FLAG].sum())} of {ens[FLAG].size} cases are out of distribution."


def scores_as_text(ens: xr.Dataset, scores: xr.Dataset) -> str:
    lines = []
    for name, title, level in channels(ens):
        table = score_table(scores.sel(level), name)
        lines += ["", _printable(title), *aligned(table, str.rjust)]
    if beyond_note(scores):
        lines += ["", beyond_note(scores)]
    return "\n".join([*lines, "", flagged(ens)])


def aligned(rows: list[list[str]], pad: Callable[[str, int], str]) -> list[str]:
    """Lines of text, with each cell padded to its column's width."""
    rows = [list(map(_printable, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(pad, row, widths)).rstrip() for row in rows]


def _printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _some_leads(scores: xr.Dataset) -> xr.Dataset:
    """Of many leads, all the early ones and ever fewer of the later."""
    count = scores.sizes.get(LEAD, 0)
    if count <= _MOST_ROWS:
        return scores
    steps = np.geomspace(1, count, _MOST_ROWS).round().astype(int)
    return scores.isel({LEAD: np.unique(steps) - 1})


def _rows(scores: xr.Dataset, columns: list[list[str]]) -> list[list[str]]:
    if LEAD in scores.dims:
        columns = [["Lead", *marked_lead_labels(scores[LEAD])], *columns]
    return [list(row) for row in zip(*columns, strict=True)]
