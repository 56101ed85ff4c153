"""One self-contained HTML page of scores and maps."""

import base64
import io
import math
import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from sciuq.data import Data, as_dataset
from sciuq.plot import scores as plots
from sciuq.plot.cases import error_by_spread, novelty, plume
from sciuq.plot.fields import maps
from sciuq.store import FLAG, LEAD, MEMBER, MODEL_KEY, NOVELTY, coverage_of
from sciuq.verification import (
    Forecast,
    Thresholds,
    case_dims,
    channels,
    flagged,
    like,
    mean_of,
    plain_baselines,
    ratio_table,
    ratios,
    scorable,
    score_table,
    scores_from,
    summed,
)

_COLUMNS, _WIDTH = 4, 12  # of the pictures; in inches
_MOST_PICTURED = 16  # variables and levels


def report(
    ens: Forecast,
    truth: Data,
    path: str | os.PathLike[str],
    *,
    title: str = "sciuq forecast",
    baselines: Mapping[str, Forecast] | None = None,
    thresholds: Thresholds = None,
    point: Mapping[str, float] | None = None,
) -> xr.Dataset:
    """Writes one self-contained HTML page of maps and scores, and returns the scores.

    Args:
        ens: A store, or a computed forecast. A lazy one would run again for each picture.
        baselines: Other forecasts, by their labels. Left out: persistence, and the climatology of any
            truth before the first start.
        thresholds: As in `verify`.
        point: Where the plume is, as in `plot.plume`.
    """
    ens, truth = scorable(ens), as_dataset(truth)
    if baselines is None:
        past = truth.isel(time=truth.time < ens.time.min()) if case_dims(ens) == ["time"] else None
        baselines = plain_baselines(ens, truth, past)
    others = {label: like(ens, other) for label, other in baselines.items()}
    sums = summed(ens, truth, thresholds, spectra=True)
    theirs = {label: summed(other, truth) for label, other in others.items()}
    page = _Page(
        ens,
        truth,
        scores_from(sums, ens),
        {label: scores_from(theirs[label], other) for label, other in others.items()},
        {label: ratios(sums, of_other) for label, of_other in theirs.items()},
        point,
    )
    text, file = page.html(title), Path(path).expanduser()
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(text, encoding="utf-8")
    return page.scores


@dataclass(frozen=True, eq=False)
class _Page:
    ens: xr.Dataset
    truth: xr.Dataset
    scores: xr.Dataset
    baselines: dict[str, xr.Dataset]
    """Their scores."""
    compared: dict[str, xr.Dataset]
    point: Mapping[str, float] | None

    def html(self, title: str) -> str:
        ens, found = self.ens, list(channels(self.ens))
        every = math.ceil(len(found) / _MOST_PICTURED)
        sections = [
            self._section(name, heading, level, pictured=not level or index % every == 0)
            for index, (name, heading, level) in enumerate(found)
        ]
        measured = NOVELTY in ens and FLAG in ens
        loader = PackageLoader("sciuq.plot", ".")
        pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        return pages.get_template("report.html").render(
            title=title,
            facts=self._facts(),
            sections=sections,
            last=_last_case(ens),
            baselines=list(self.baselines),
            flagged=flagged(ens),
            novelty=measured and _png(_grid([partial(novelty, ens)], height=2.2)),
        )

    def _facts(self) -> dict[str, Any]:
        ens, facts = self.ens, dict[str, Any]()
        for dim in case_dims(ens):
            index = ens.indexes[dim]
            span = f"from {index[0]} to {index[-1]}" if len(index) > 1 else index[0]
            facts["Samples" if dim == "sample" else "Starts"] = f"{len(index)}, {span}"
        facts["Members"] = ens.sizes.get(MEMBER, "none")
        if ens.attrs.get("calibrated") == 0:
            facts["Calibrated"] = "No: the spread is no measure of the error"
        named = {"Noise": "noise", "Seed": "seed", "Model fingerprint": MODEL_KEY}
        return facts | {label: ens.attrs[key] for label, key in named.items() if key in ens.attrs}

    def _section(
        self, name: str, heading: str, level: dict[str, float], pictured: bool
    ) -> dict[str, Any]:
        ens, scores = self.ens.sel(level), self.scores.sel(level)
        about = [mean_of(ens, name).attrs.get(key) for key in ("long_name", "units")]
        panels: list[Callable[..., Any]] = []
        if LEAD in ens.dims:
            panels.append(partial(plume, ens, name, self.truth, point=self.point))
        beside = {"forecast": scores} | {label: x.sel(level) for label, x in self.baselines.items()}
        panels += [
            partial(plots.scores_by_lead, beside, name),
            partial(plots.spread_skill, scores, name),
        ]
        panels.append(partial(error_by_spread, ens, name, self.truth))
        optional = {
            "rank_histogram": plots.rank_histogram,
            "spectrum": plots.spectra,
            "brier": plots.reliability,
        }
        panels += [
            partial(draw, scores, name)
            for key, draw in optional.items()
            if f"{name}_{key}" in scores
        ]
        return {
            "title": heading,
            "about": ", ".join(str(text) for text in about if text not in (None, name)),
            "coverage": coverage_of(ens, name),
            "map": pictured and _png(maps(ens, name, self.truth)),
            "plots": pictured and _png(_grid(panels)),
            "table": score_table(scores, name),
            "ratios": ratio_table(
                {label: x.sel(level) for label, x in self.compared.items()}, name
            ),
        }


def _last_case(ens: xr.Dataset) -> str:
    words = {"sample": "of sample", "time": "from"}
    return " ".join(f"{words[dim]} {ens.indexes[dim][-1]}" for dim in case_dims(ens))


def _grid(panels: list[Callable[..., Any]], height: float = 3.1) -> Figure:
    rows = math.ceil(len(panels) / _COLUMNS)
    figure = Figure(figsize=(_WIDTH, height * rows), layout="constrained")
    figure.get_layout_engine().set(hspace=0.08)  # type: ignore[call-arg, union-attr]
    for place, draw in enumerate(panels, 1):
        draw(ax=(ax := figure.add_subplot(rows, math.ceil(len(panels) / rows), place)))
        ax.title.set_fontsize("medium")
    return figure


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(image, format="png", dpi=110)
    return base64.b64encode(image.getvalue()).decode()
