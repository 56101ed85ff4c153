"""One self-contained HTML page of scores and maps."""

import base64
import io
import math
import os
import re
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import xarray as xr
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure

from sciuq.data import Data, Grid, Source, moves, opened_data
from sciuq.exceptions import DataWarning
from sciuq.plot.captions import case_label
from sciuq.plot.cases import novelty
from sciuq.plot.quantities import quantity_of, typeset
from sciuq.plot.section import Pictures, grid
from sciuq.store import (
    FLAG,
    LEAD,
    MEMBER,
    MODEL_KEY,
    NOVELTY,
    REASON,
    appearing_whole,
    forecast_variables,
)
from sciuq.verification import (
    SPREAD_SKILL,
    Assessment,
    Forecast,
    Place,
    Thresholds,
    as_it_stands,
    assessed,
    at_truths_stations,
    beyond_note,
    case_dims,
    channels,
    check_point,
    flagged,
    mean_of,
    opened,
    ratio_table,
    scale_table,
    scorable,
    score_notes,
    score_table,
    skill_note,
    stated_tables,
)

_DOTS_PER_INCH = 110
_COMPRESSION = 3  # zlib's level. The usual 6 is much slower, for a page that is little smaller.
_MOST_PICTURED = 16  # variables, levels and components
_MOST_COLUMNS = 12  # of a table, beside its leads


def report(
    ens: Forecast,
    truth: Data | Source,
    path: str | os.PathLike[str],
    *,
    title: str = "sciuq forecast",
    baselines: Mapping[str, Forecast] | None = None,
    thresholds: Thresholds = None,
    point: Place | None = None,
    climatology: Data | Source | None = None,
) -> xr.Dataset:
    """Writes one self-contained HTML page of maps and scores, and returns the scores.

    The page opens with a verdict: whether the forecast is calibrated, how far ahead it has skill, and
    where it fails. The scores hold that as text, in their attribute ``verdict``. The file appears
    whole, so an earlier one is not lost if this fails.

    Args:
        ens: A store, or a computed forecast. A lazy one would run again for each picture.
        truth: As in `verify`.
        path: The HTML file.
        title: The heading of the page.
        baselines: Other forecasts, by their labels. Left out: persistence, and the climatology of any
            truth before the first start. Skill ends against the one labelled ``climatology``.
        thresholds: As in `verify`. The forecast's own need not be named.
        point: Where the plume is, as in `plot.plume`.
        climatology: Observations at other times, as in `verify`, from which that baseline is made.

    Returns:
        The forecast's scores, as `verify` gives them.
    """
    truth = opened_data(truth)
    given = opened(ens)
    # A store has a file of these for each start, and several parts of the page read them.
    given = given.assign(given[[key for key in (NOVELTY, FLAG, REASON) if key in given]].compute())
    ens = at_truths_stations(scorable(given), truth)
    if point and LEAD in ens.dims:
        _check_point_early(ens, point)
    past = None if climatology is None else opened_data(climatology)
    found = assessed(ens, truth, thresholds, baselines, past)
    with warnings.catch_warnings(action="ignore", category=DataWarning):  # They were given above.
        # What is scored is read many cases at a time, and most pictures need only one.
        shown = at_truths_stations(as_it_stands(given), truth)
    text = _Page(shown, ens, truth, found, point).html(title)
    with appearing_whole(Path(path).expanduser().resolve()) as file:
        file.write_text(text, encoding="utf-8")
    return found.scores


def _check_point_early(ens: xr.Dataset, point: Place) -> None:
    """Before the scoring, where the grid alone can tell. The plume checks the rest."""
    grid = Grid.of(xr.Dataset({name: mean_of(ens, name) for name in forecast_variables(ens)}))
    selected = [name for name, coord in ens.coords.items() if not coord.ndim]
    if not moves(ens, grid) and not selected:
        check_point(grid, point)


@dataclass(frozen=True, eq=False)
class _Page:
    ens: xr.Dataset
    in_blocks: xr.Dataset
    """The same, as it was scored."""
    truth: xr.Dataset
    found: Assessment
    point: Place | None

    def html(self, title: str) -> str:
        ens = self.ens
        titled = list(channels(ens))
        every = math.ceil(len(titled) / _MOST_PICTURED)
        sections = [
            self._section(name, heading, at, pictured=not at or index % every == 0)
            for index, (name, heading, at) in enumerate(titled)
        ]
        has_novelty = NOVELTY in ens and FLAG in ens
        loader = PackageLoader("sciuq.plot", ".")
        pages = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
        return pages.get_template("report.html").render(
            title=title,
            facts=self._facts(),
            sections=sections,
            verdict=self.found.verdict,
            baselines=list(self.found.baselines),
            flagged=flagged(ens),
            novelty=has_novelty and _png(grid([partial(novelty, ens[[NOVELTY, FLAG]])])),
        )

    def _facts(self) -> dict[str, Any]:
        ens = self.ens
        facts: dict[str, Any] = {}
        for dim in case_dims(ens):
            index = ens.indexes[dim]
            first, last = (case_label(index[end]) for end in (0, -1))
            span = f"from {first} to {last}" if len(index) > 1 else first
            facts["Samples" if dim == "sample" else "Starts"] = f"{len(index)}, {span}"
        facts["Members"] = ens.sizes.get(MEMBER, "none")
        if ens.attrs.get("calibrated") == 0:
            facts["Calibrated"] = "No: the spread is no measure of the error"
        if beyond_note(self.found.scores):
            facts["Calibration"] = beyond_note(self.found.scores)
        if "noise" in ens.attrs:
            facts["Noise"] = _in_words(str(ens.attrs["noise"]))
        named = {"Seed": "seed", "Model fingerprint": MODEL_KEY}
        return facts | {label: ens.attrs[key] for label, key in named.items() if key in ens.attrs}

    def _section(
        self, name: str, heading: str, at: dict[str, Any], pictured: bool
    ) -> dict[str, Any]:
        """What the template shows of one variable, at one level and component."""
        scores = self.found.scores.sel(at)
        baselines, compared = (
            {label: theirs.sel(at) for label, theirs in by_label.items()}
            for by_label in (self.found.baselines, self.found.compared)
        )
        attrs = mean_of(self.ens, name).attrs
        units = typeset(str(attrs.get("units", "")))
        pictured_units = quantity_of(mean_of(self.ens, name)).units
        pictures = Pictures(self.ens, self.in_blocks, self.truth, name, at, scores, baselines)
        drawers: dict[str, Callable[[], Figure | None]] = {
            "maps": pictures.maps,
            "stamps": pictures.stamps,
            "chances": pictures.chances,
            "plots": partial(pictures.plots, self.point),
        }
        figures = ((key, draw()) for key, draw in drawers.items() if pictured)
        return {
            "title": heading,
            "about": "" if attrs.get("long_name") == name else attrs.get("long_name", ""),
            "units": units,
            "pictured_units": pictured and pictured_units != units and pictured_units,
            "notes": score_notes(self.ens.sel(at), scores, name),
            "skill": skill_note(scores, name),
            "scales": scale_table(scores, name),
            "pictures": {key: _png(figure) for key, figure in figures if figure},
            "tables": _in_parts(score_table(scores, name), LEAD in scores.dims),
            "stated": stated_tables(scores, name),
            "ratios": ratio_table(compared, name),
        }


def _in_parts(rows: list[list[str]], has_leads: bool) -> list[list[list[str]]]:
    """A wide table as several that fit the page: the errors, and then the calibration."""
    first, count = int(has_leads), len(rows[0])
    if count - first <= _MOST_COLUMNS:
        return [rows]
    cuts = [first, *range(rows[0].index(SPREAD_SKILL), count, _MOST_COLUMNS), count]
    return [[row[:first] + row[start:end] for row in rows] for start, end in pairwise(cuts)]


def _in_words(noise: str) -> str:
    """``Initial(amplitude=0.5, kind=None)`` as "Initial (amplitude 0.5)"."""
    noise = re.sub(r", \w+=None\b|\b\w+=None\b(, )?", "", noise).replace("()", "")
    noise = re.sub(r"\b(\w+)=", lambda match: f"{match[1].replace('_', ' ')} ", noise)
    return re.sub(r"(?<=\w)\(", " (", noise).replace("'", "").replace(") + ", ") and ")


def _png(figure: Figure) -> str:
    image = io.BytesIO()
    figure.savefig(
        image, format="png", dpi=_DOTS_PER_INCH, pil_kwargs={"compress_level": _COMPRESSION}
    )
    return base64.b64encode(image.getvalue()).decode()
