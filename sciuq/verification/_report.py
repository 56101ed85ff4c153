"""One self-contained HTML page of scores and maps."""

import base64
import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from sciuq.store._names import LEAD, MEMBER, forecast_variables
from sciuq.verification._plots import calibration_plots, lead_labels, spread_maps

_COLUMNS = {
    "crps": ("CRPS", ".4g"),
    "rmse": ("RMSE", ".4g"),
    "bias": ("Bias", "+.3g"),
    "spread_skill": ("Spread/skill", ".2f"),
    "area_spread_skill": ("Of area means", ".2f"),
    "coverage": ("Coverage", ".1%"),
    "interval_score": ("Interval score", ".4g"),
}


def channels(
    ens: xr.Dataset, scores: xr.Dataset
) -> Iterator[tuple[str, str, xr.Dataset, xr.Dataset]]:
    """Each variable at each of its levels: its name, a title, its forecast and its scores."""
    for name in forecast_variables(ens):
        if "level" not in ens[name].dims:
            yield name, name, ens, scores
            continue
        for level in ens.level.values:
            title = f"{name} at {level:g} {ens.level.attrs.get('units', '')}".strip()
            yield name, title, ens.sel(level=level), scores.sel(level=level)


def score_table(scores: xr.Dataset, name: str) -> list[list[str]]:
    """A header, then a row for each lead."""
    shown = {key: column for key, column in _COLUMNS.items() if f"{name}_{key}" in scores}
    rows = [
        [
            label,
            *(format(scores[f"{name}_{key}"].values[i], form) for key, (_, form) in shown.items()),
        ]
        for i, label in enumerate(lead_labels(scores[LEAD]))
    ]
    return [["Lead", *(title for title, _ in shown.values())], *rows]


def scores_as_text(ens: xr.Dataset, scores: xr.Dataset) -> str:
    lines = []
    for name, title, _, of_part in channels(ens, scores):
        table = score_table(of_part, name)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["", title, *("  ".join(map(str.rjust, row, widths)) for row in table)]
    return "\n".join(lines)


def write_report(path: Path, title: str, ens: xr.Dataset, scores: xr.Dataset) -> None:
    starts = ens.indexes["time"]
    facts: dict[str, Any] = {
        "Starts": f"{len(starts)}, from {starts[0]} to {starts[-1]}",
        "Members": ens.sizes[MEMBER],
        "Noise": ens.attrs["noise"],
        "Seed": ens.attrs["seed"],
        "Model fingerprint": ens.attrs["model_fingerprint"],
    }
    sections = [
        {
            "title": heading,
            "about": ", ".join(
                str(ens[name].attrs[key])
                for key in ("long_name", "units")
                if key in ens[name].attrs
            ),
            "coverage": ens[f"{name}_lower"].attrs["coverage"] if f"{name}_lower" in ens else None,
            "map": _png(
                spread_maps(*(part[f"{name}_{s}"].isel(time=-1) for s in ("mean", "spread")))
            ),
            "plots": _png(calibration_plots(of_part, name)),
            "table": score_table(of_part, name),
        }
        for name, heading, part, of_part in channels(ens, scores)
    ]
    pages = Environment(
        loader=PackageLoader("sciuq.verification", "."), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("report.html").render(
        title=title, facts=facts, sections=sections, start=starts[-1]
    )
    path.write_text(page, encoding="utf-8")


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return base64.b64encode(image.getvalue()).decode()
