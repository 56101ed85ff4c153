"""One self-contained HTML page of scores and maps."""

import base64
import io
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from sciuq.data._grid import space_of
from sciuq.store._names import FLAG, LEAD, MEMBER, NOVELTY, forecast_variables
from sciuq.verification._align import case_dims, truth_for
from sciuq.verification._pde_plots import mean_and_spread
from sciuq.verification._plots import calibration_plots, lead_labels, novelty_plot, spread_maps

_COLUMNS = {
    "crps": ("CRPS", ".4g"),
    "rmse": ("RMSE", ".4g"),
    "bias": ("Bias", "+.3g"),
    "spread_skill": ("Spread/skill", ".2f"),
    "area_spread_skill": ("Of area means", ".2f"),
    "coverage": ("Coverage", ".1%"),
    "interval_score": ("Interval score", ".4g"),
}
_MOST_PLOTTED = 2**22  # values, unless one case has more


def channels(
    ens: xr.Dataset, scores: xr.Dataset
) -> Iterator[tuple[str, str, xr.Dataset, xr.Dataset]]:
    """Each variable at each of its levels: its name, a title, its forecast and its scores."""
    for name in forecast_variables(ens):
        if "level" not in ens[f"{name}_mean"].dims:
            yield name, name, ens, scores
            continue
        for level in ens.level.values:
            title = f"{name} at {level:g} {ens.level.attrs.get('units', '')}".strip()
            yield name, title, ens.sel(level=level), scores.sel(level=level)


def score_table(scores: xr.Dataset, name: str) -> list[list[str]]:
    """A header, then a row for each lead, or one for a steady problem."""
    shown = {key: column for key, column in _COLUMNS.items() if f"{name}_{key}" in scores}
    columns = [
        [title, *(format(value, form) for value in scores[f"{name}_{key}"].values.ravel())]
        for key, (title, form) in shown.items()
    ]
    leads = [["Lead", *lead_labels(scores[LEAD])]] if LEAD in scores.dims else []
    return [list(row) for row in zip(*leads, *columns, strict=True)]


def flagged(ens: xr.Dataset) -> str:
    return f"{int(ens[FLAG].sum())} of {ens[FLAG].size} cases are out of distribution."


def scores_as_text(ens: xr.Dataset, scores: xr.Dataset) -> str:
    lines = []
    for name, title, _, of_part in channels(ens, scores):
        table = score_table(of_part, name)
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines += ["", title, *("  ".join(map(str.rjust, row, widths)) for row in table)]
    return "\n".join([*lines, "", flagged(ens)])


def write_report(
    path: Path, title: str, ens: xr.Dataset, truth: xr.Dataset, scores: xr.Dataset
) -> None:
    along = case_dims(ens)
    indexes = {"Samples" if dim == "sample" else "Starts": ens.indexes[dim] for dim in along}
    facts: dict[str, Any] = {
        label: f"{len(index)}, from {index[0]} to {index[-1]}"
        if len(index) > 1
        else f"1, {index[0]}"
        for label, index in indexes.items()
    }
    facts |= {
        "Members": ens.sizes.get(MEMBER, "none"),
        "Noise": ens.attrs["noise"],
        "Seed": ens.attrs["seed"],
        "Model fingerprint": ens.attrs["model_fingerprint"],
    }
    sections = [
        {
            "title": heading,
            "about": ", ".join(
                str(value)
                for key, value in ens.get(name, ens[f"{name}_mean"]).attrs.items()
                if key in ("long_name", "units")
            ),
            "coverage": ens[f"{name}_lower"].attrs["coverage"] if f"{name}_lower" in ens else None,
            **_picture(part.isel(dict.fromkeys(along, -1)), name),
            "plots": _png(calibration_plots(of_part, name, *_spread_and_error(part, truth, name))),
            "table": score_table(of_part, name),
        }
        for name, heading, part, of_part in channels(ens, scores)
    ]
    pages = Environment(
        loader=PackageLoader("sciuq.verification", "."), autoescape=True, undefined=StrictUndefined
    )
    page = pages.get_template("report.html").render(
        title=title,
        facts=facts,
        sections=sections,
        flagged=flagged(ens),
        novelty=_png(novelty_plot(ens[NOVELTY].values, ens[FLAG].attrs["threshold"])),
    )
    path.write_text(page, encoding="utf-8")


def _spread_and_error(
    ens: xr.Dataset, truth: xr.Dataset, name: str
) -> tuple[np.ndarray, np.ndarray]:
    """At the first lead, in cases from the whole period."""
    ens = ens.isel({LEAD: [0]}, missing_dims="ignore")
    every = math.ceil(ens[f"{name}_mean"].size / _MOST_PLOTTED)
    ens = ens.isel({max(case_dims(ens), key=ens.sizes.__getitem__): slice(None, None, every)})
    mean = ens[f"{name}_mean"].rename(name)
    return ens[f"{name}_spread"].values, mean.values - truth_for(mean, truth).values


def _picture(case: xr.Dataset, name: str) -> dict[str, str]:
    mean, spread = (case[f"{name}_{summary}"] for summary in ("mean", "spread"))
    which = "".join(
        f" {words} {case[dim].expand_dims(dim).to_index()[0]}"
        for dim, words in (("sample", "of sample"), ("time", "from"))
        if dim in case.coords
    )
    if LEAD in case.dims and len(space_of(spread)) == 2:
        caption = f"The forecast{which}: spread in colour, and the mean in contours."
        return {"map": _png(spread_maps(mean, spread)), "caption": caption}
    return {"map": _png(mean_and_spread(mean, spread)), "caption": f"The forecast{which}."}


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=120)
    return base64.b64encode(image.getvalue()).decode()
