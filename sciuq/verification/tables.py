"""Scores as rows of text, for the terminal and for the report."""

from collections.abc import Callable, Iterator
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from sciuq.data import component_name, components_of
from sciuq.store import (
    FLAG,
    LEAD,
    QUANTILE,
    REASON,
    coverage_of,
    forecast_variables,
    threshold_dim,
)
from sciuq.verification.align import field_of
from sciuq.verification.leads import beyond_calibration, few_leads, lead_labels, marked_lead_labels
from sciuq.verification.notes import absence_notes, skill_note
from sciuq.verification.scales import SCALE
from sciuq.verification.stated import basis_of, is_simultaneous

VERDICT = "verdict"
"""The attribute of a report's scores that holds its verdict, as text."""
SPREAD_SKILL = "Spread/skill"
"""The heading of the first column that is about calibration."""
# Each score's heading, and its format.
_COLUMNS = {
    "crps": ("CRPS", ".4g"),
    "crps_skill": ("CRPS skill", ".3f"),
    "acc": ("Anomaly corr.", ".3f"),
    "rmse": ("RMSE", ".4g"),
    "bias": ("Bias", "+.3g"),
    "energy": ("Energy score", ".4g"),
    "variogram": ("Variogram score", ".4g"),
    "spread_skill": (SPREAD_SKILL, ".2f"),
    "area_spread_skill": ("Of area means", ".2f"),
    "coverage": ("Coverage", ".1%"),
    "miss_below": ("Below", ".1%"),
    "miss_above": ("Above", ".1%"),
    "pit_coverage": ("Ties split", ".1%"),
    "point_coverage": ("Of points", ".2%"),
    "interval_score": ("Interval score", ".4g"),
}
_THRESHOLD_COLUMNS = {
    "brier": ("Brier score", ".4f"),
    "brier_skill": ("Brier skill", ".3f"),
    "tw_crps": ("CRPS above it", ".4g"),
}
_QUANTILE_COLUMNS = {
    "quantile_score": ("Quantile score", ".4g"),
    "share_below": ("Truth below", ".1%"),
    "share_at_or_below": ("At or below", ".1%"),
    "quantile_share": ("Ties split", ".1%"),
}
_LEAST_SHOWN = 0.0005  # The least share that a table's percentages show.
_LEAST_DIFFERENCE = 0.002  # in coverage, for which ties get a column
_MOST_ROWS = 40  # leads, in one table


def beyond_note(scores: xr.Dataset) -> str:
    if LEAD not in scores.coords or not beyond_calibration(scores[LEAD]).any():
        return ""
    beyond = scores[LEAD][beyond_calibration(scores[LEAD])]
    return (
        f"Leads from {lead_labels(beyond.min())[0]} on lie beyond the calibration. Their spread is "
        "extrapolated, and no coverage is guaranteed."
    )


def channels(ens: xr.Dataset) -> Iterator[tuple[str, str, dict[str, Any]]]:
    """Each variable at each of its levels and components: its name, a title, and what selects it."""
    for name in forecast_variables(ens):
        field = field_of(ens, name)
        components = components_of(field)
        dims = ["level"] * ("level" in field.dims) + components
        for labels in product(*(field[dim].values for dim in dims)):
            at = dict(zip(dims, labels, strict=True))
            title = component_name(name, [at[dim] for dim in components])
            if "level" in at:
                title += f" at {at['level']:g} {ens.level.attrs.get('units', '')}"
            yield name, title.strip(), at


def score_table(scores: xr.Dataset, name: str) -> list[list[str]]:
    """A header, then a row for each lead, or one for a steady problem."""
    scores = _some_leads(scores)
    headings = dict(_COLUMNS)
    if f"{name}_point_coverage" in scores:
        headings["coverage"] = "Coverage of whole fields", ".1%"
    if not has_ties(scores, name):
        del headings["pit_coverage"]
    if f"{name}_acc" in scores and scores[f"{name}_acc"].isnull().all():  # One point has none.
        del headings["acc"]
    columns = _columns(scores, name, headings)
    dim = threshold_dim(name)
    if dim in scores.dims:
        for threshold in scores[dim].values:
            brier = scores[f"{name}_brier"].sel({dim: threshold})
            columns.append(_column(f"Brier, ≥ {threshold:g}", brier, ".4f"))
    return _rows(scores, columns)


def stated_tables(scores: xr.Dataset, name: str) -> list[list[list[str]]]:
    """A table by threshold and one by quantile, where there are any. Each is a mean over the leads."""
    kinds = (
        ("At or above", threshold_dim(name), _THRESHOLD_COLUMNS),
        ("Quantile", QUANTILE, _QUANTILE_COLUMNS),
    )
    tables = []
    for title, dim, headings in kinds:
        keys = [f"{name}_{key}" for key in headings]
        if keys[0] not in scores:
            continue
        means = scores[keys].mean(LEAD, skipna=False) if LEAD in scores.dims else scores
        columns = [_column(title, scores[dim], "g"), *_columns(means, name, headings)]
        tables.append(_rows(means, columns))
    return tables


def score_notes(ens: xr.Dataset, scores: xr.Dataset, name: str) -> list[str]:
    """What a reader must know to judge one variable's tables."""
    notes = []
    coverage = coverage_of(ens, name)
    if coverage and is_simultaneous(ens, name):
        notes.append(
            f"The bounds aim to hold {100 * coverage:g}% of whole fields: every point and level of "
            "one case at one lead."
        )
    elif coverage:
        notes.append(f"The bounds aim to cover {100 * coverage:g}%.")
    if has_ties(scores, name):
        notes.append(
            "The truth often equals a bound, so judge the bounds by the column with ties split."
        )
    fixed = float(scores[f"{name}_fixed_share"].mean())
    if fixed >= _LEAST_SHOWN:
        notes.append(
            f"Fixed points, {fixed:.1%} of the area, count toward no coverage, rank or reliability."
        )
    if basis_of(ens, name) == "quantiles":
        notes.append("The CRPS is taken from the quantiles.")
    if "comment" in scores[f"{name}_crps"].attrs:
        notes.append(scores[f"{name}_crps"].attrs["comment"])
    if f"{name}_acc" in scores and "comment" in scores[f"{name}_acc"].attrs:
        notes.append(scores[f"{name}_acc"].attrs["comment"])
    if f"{name}_brier_skill" in scores:
        notes.append(f"Brier skill is against {scores[f'{name}_brier_skill'].attrs['reference']}.")
    if scores.sizes.get(LEAD, 1) > 1 and stated_tables(scores, name):
        notes.append("Rows by threshold or by quantile are means over the leads.")
    return notes + absence_notes(ens, scores, name)


def scale_labels(scales: xr.DataArray) -> list[str]:
    return [*map(str, scales.values[:-1]), "all"]


def scale_table(scores: xr.Dataset, name: str) -> list[list[str]]:
    """Spread over skill, with a column for each scale and a row for a few leads, if there is any."""
    if f"{name}_spread_skill_by_scale" not in scores:
        return []
    ratio = few_leads(scores[f"{name}_spread_skill_by_scale"]).transpose(..., SCALE)
    labels = marked_lead_labels(ratio[LEAD]) if LEAD in ratio.dims else [""]
    rows = [["Spread/skill by scale, in points", *scale_labels(ratio[SCALE])]]
    for label, values in zip(labels, np.atleast_2d(ratio.values), strict=True):
        rows.append([label, *(f"{value:.2f}" for value in values)])
    return rows


def has_ties(scores: xr.Dataset, name: str) -> bool:
    """Whether to split the ties with the bounds makes a difference that shows."""
    if f"{name}_pit_coverage" not in scores:
        return False
    difference = scores[f"{name}_coverage"] - scores[f"{name}_pit_coverage"]
    return bool((difference >= _LEAST_DIFFERENCE).any())


def _columns(
    scores: xr.Dataset, name: str, headings: dict[str, tuple[str, str]]
) -> list[list[str]]:
    """Of those scores that there are."""
    columns = []
    for key, (title, form) in headings.items():
        if f"{name}_{key}" in scores:
            columns.append(_column(title, scores[f"{name}_{key}"], form))
    return columns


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
    text = f"{int(ens[FLAG].sum())} of {ens[FLAG].size} cases are out of distribution."
    if REASON not in ens or "flag_meanings" not in ens[REASON].attrs or not (ens[REASON] > 0).any():
        return text
    counts = np.bincount(ens[REASON].fillna(0).values.astype(int).ravel())[1:]
    meaning = ens[REASON].attrs["flag_meanings"].split()[1 + counts.argmax()]
    return f"{text} In {counts.max()} of them, {meaning.replace('_', ' ')}."


def scores_as_text(ens: xr.Dataset, scores: xr.Dataset) -> str:
    """The tables, and last, where a terminal leaves it in view, any verdict."""
    lines = []
    for name, title, level in channels(ens):
        at_level = scores.sel(level)
        lines += ["", _printable(title), *aligned(score_table(at_level, name), str.rjust)]
        for table in filter(None, [*stated_tables(at_level, name), scale_table(at_level, name)]):
            lines += ["", *aligned(table, str.rjust)]
        notes = [*score_notes(ens, at_level, name), skill_note(at_level, name)]
        lines += map(_printable, filter(None, notes))
    if beyond_note(scores):
        lines += ["", beyond_note(scores)]
    lines += ["", flagged(ens)]
    if VERDICT in scores.attrs:
        lines += [""] * bool(lines[-1]) + [*map(_printable, scores.attrs[VERDICT].split("\n"))]
    return "\n".join(lines)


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
