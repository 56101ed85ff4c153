"""Scores as rows of text, for the terminal and for the report."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
import xarray as xr

from sciuq.store import FLAG, LEAD, forecast_variables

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
_MOST_ROWS = 40


def lead_labels(leads: xr.DataArray) -> list[str]:
    values = pd.Index(np.atleast_1d(leads.values))
    if not isinstance(values, pd.TimedeltaIndex):
        return [f"{lead:g}" for lead in values]
    return [f"{hours:g} h" for hours in values / pd.Timedelta("1h")]


def channels(ens: xr.Dataset) -> Iterator[tuple[str, str, dict[str, float]]]:
    """Each variable at each of its levels: its name, a title, and what selects the level."""
    for name in forecast_variables(ens):
        if "level" not in ens[name if name in ens else f"{name}_mean"].dims:
            yield name, name, {}
            continue
        for level in ens.level.values:
            yield (
                name,
                f"{name} at {level:g} {ens.level.attrs.get('units', '')}".strip(),
                {"level": level},
            )


def score_table(scores: xr.Dataset, name: str) -> list[list[str]]:
    """A header, then a row for each lead, or one for a steady problem."""
    scores = _some_leads(scores)
    shown = [(title, scores.get(f"{name}_{key}"), form) for key, (title, form) in _COLUMNS.items()]
    for threshold in scores[dim].values if (dim := f"{name}_threshold") in scores.dims else ():
        shown.append(
            (f"Brier, ≥ {threshold:g}", scores[f"{name}_brier"].sel({dim: threshold}), ".4f")
        )
    columns = [
        [title, *(format(value, form) for value in values.values.ravel())]
        for title, values, form in shown
        if values is not None
    ]
    return _rows(scores, columns)


def ratio_table(compared: dict[str, xr.Dataset], name: str) -> list[list[str]]:
    """The CRPS over each baseline's, with its interval."""
    columns = []
    for label, ratios in compared.items():
        ratios = _some_leads(ratios)
        sides = (
            ratios[f"{name}_crps_ratio{side}"].values.ravel() for side in ("", "_lower", "_upper")
        )
        cells = [
            f"{x:.3f}" + (f" ({low:.3f} to {high:.3f})" if np.isfinite(low) else "")
            for x, low, high in zip(*sides, strict=True)
        ]
        columns.append([f"CRPS over {label}", *cells])
    return _rows(ratios, columns) if columns else []


def flagged(ens: xr.Dataset) -> str:
    if FLAG not in ens:
        return ""
    return f"{int(ens[FLAG].sum())} of {ens[FLAG].size} cases are out of distribution."


def scores_as_text(ens: xr.Dataset, scores: xr.Dataset) -> str:
    lines = []
    for name, title, level in channels(ens):
        lines += ["", _printable(title), *aligned(score_table(scores.sel(level), name), str.rjust)]
    return "\n".join([*lines, "", flagged(ens)])


def aligned(rows: list[list[str]], pad: Callable[[str, int], str]) -> list[str]:
    rows = [[*map(_printable, row)] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return ["  ".join(map(pad, row, widths)).rstrip() for row in rows]


def _printable(text: str) -> str:
    """A name from a file must not steer the terminal."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


def _some_leads(scores: xr.Dataset) -> xr.Dataset:
    if (count := scores.sizes.get(LEAD, 0)) <= _MOST_ROWS:
        return scores
    return scores.isel(
        {LEAD: np.unique(np.geomspace(1, count, _MOST_ROWS).round().astype(int)) - 1}
    )


def _rows(scores: xr.Dataset, columns: list[list[str]]) -> list[list[str]]:
    leads = [["Lead", *lead_labels(scores[LEAD])]] if LEAD in scores.dims else []
    return [list(row) for row in zip(*leads, *columns, strict=True)]
