"""The report's pictures of one variable, at one level and component."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sciuq.data import components_of, is_component, require_variable, space_of
from sciuq.exceptions import DataWarning, warn
from sciuq.plot import scores as plots
from sciuq.plot.canvas import last_case
from sciuq.plot.cases import error_by_spread, plume
from sciuq.plot.fields import chances, maps, stamps
from sciuq.plot.quantities import quantity_of
from sciuq.plot.scales import spectra, spread_by_scale, spread_skill_by_scale
from sciuq.store import LEAD, MEMBER, PROBABILITY, QUANTILE, SUMMARIES, threshold_dim
from sciuq.verification import MaskedPointError, Place, chances_of, labels_along, mean_of

_COLUMNS = 3  # of plots, side by side
_PANEL = 4.0, 3.2  # inches, across and down
_MARGINS = 0.9, 0.15, 0.5, 0.65  # inches, within a panel: left, right, below and above
_LINE = 1.3 / 72  # a line's height in inches, for each point of its size
_SMALL = 0.01  # The usual labels of an axis that ends below this are too wide for the margin.
_MOST_STAMPS = 7  # of members, beside the truth
_MOST_CHANCES = 3  # thresholds, beside the truth
_MOST_LOADED = 2**29  # bytes of one case, that are kept for all its pictures


@dataclass(frozen=True, eq=False)
class Pictures:
    ens: xr.Dataset
    in_blocks: xr.Dataset
    """The same, read many cases at a time, for a picture of them all."""
    truth: xr.Dataset
    name: str
    at: Mapping[str, Any]
    """The level and the components."""
    scores: xr.Dataset
    baselines: Mapping[str, xr.Dataset]
    """Their scores. Like the forecast's, they are at that level and those components."""

    def maps(self) -> Figure | None:
        """``None`` for a forecast of one point, whose plume shows it all."""
        if self._is_one_point and LEAD in self.ens.dims:
            return None
        return maps(self._case, self.name, self._truth, component=self._component)

    def stamps(self) -> Figure | None:
        """``None`` without members, or for a forecast of one point, whose plume shows them."""
        if self.name not in self.ens or self._is_one_point:
            return None
        members = self.ens[MEMBER].values[:_MOST_STAMPS].tolist()
        return stamps(
            self._case, self.name, self._truth, members=members, component=self._component
        )

    def chances(self) -> Figure | None:
        """Of the thresholds that are scored, as far as the forecast can tell them."""
        dim = threshold_dim(self.name)
        scored = self.scores.get(f"{self.name}_brier")
        known = scored if self.name in self.ens else chances_of(self.ens, self.name)
        thresholds = labels_along(known, dim)
        if not thresholds:
            return None
        shown = thresholds[:: math.ceil(len(thresholds) / _MOST_CHANCES)]
        return chances(
            self._case, self.name, self._truth, thresholds=shown, component=self._component
        )

    def plots(self, point: Place | None) -> Figure:
        name, scores = self.name, self.scores
        units = quantity_of(mean_of(self._case, name))
        panels: list[Callable[..., Any]] = []
        if LEAD in self.ens.dims:
            panels.append(partial(self._plume, point))
        labelled = {"forecast": scores, **self.baselines}
        panels.append(partial(plots.scores_by_lead, labelled, name, units=units))
        panels.append(partial(plots.spread_skill, scores, name))
        panels.append(self._error_by_spread)
        # A forecast may lack these scores.
        optional: dict[str, Callable[..., Figure]] = {
            "rank_histogram": plots.rank_histogram,
            "acc": partial(plots.scores_by_lead, score="acc"),
            "brier": partial(plots.reliability, units=units),
            "spectrum": partial(spectra, units=units),
            "spread_by_scale": partial(spread_by_scale, units=units),
            "spread_skill_by_scale": spread_skill_by_scale,
        }
        if LEAD not in scores.dims or scores.get(f"{name}_acc", scores[LEAD]).isnull().all():
            del optional["acc"]
        drawn = [draw for key, draw in optional.items() if f"{name}_{key}" in scores]
        return grid(panels + [partial(draw, scores, name) for draw in drawn])

    def _own(self, ens: xr.Dataset) -> xr.Dataset:
        """This variable at this level. Components without labels are labelled by their positions."""
        kinds = (*SUMMARIES, QUANTILE, PROBABILITY)
        own = {self.name, *(f"{self.name}_{kind}" for kind in kinds)}
        ens = ens.drop_vars(ens.data_vars.keys() - own)
        ens = ens.assign_coords({dim: ens[dim].values for dim in self._components})
        return ens.sel({dim: x for dim, x in self.at.items() if not is_component(dim)})

    @cached_property
    def _truth(self) -> xr.Dataset:
        """Its components go by position unless both it and the forecast label them."""
        observed = require_variable(self.truth, self.name)
        labels = {
            dim: self.ens[dim].values
            for dim in components_of(observed)
            if dim in self._components and not (dim in self.ens.indexes and dim in observed.indexes)
        }
        return self.truth.assign_coords(labels)

    @cached_property
    def _case(self) -> xr.Dataset:
        case = last_case(self._own(self.ens))
        return case.compute() if case.nbytes <= _MOST_LOADED else case

    @property
    def _is_one_point(self) -> bool:
        mean = mean_of(self._case, self.name)
        return all(mean.sizes[dim] == 1 for dim in space_of(mean))

    @property
    def _components(self) -> dict[str, Any]:
        return {dim: label for dim, label in self.at.items() if is_component(dim)}

    @property
    def _component(self) -> list[Any] | None:
        return list(self._components.values()) or None

    def _error_by_spread(self, ax: Axes) -> None:
        """At the first lead that has an error. The members alone are read, if there are any."""
        ens = self._own(self.in_blocks).sel(self._components)
        if LEAD in ens.dims:
            ens = ens.isel({LEAD: [np.argmax(ens[LEAD].values.astype(bool))]})
        error_by_spread(
            ens[[self.name]] if self.name in ens else ens, self.name, self._truth, ax=ax
        )

    def _plume(self, point: Place | None, ax: Axes) -> None:
        """One variable that is masked at the point, as the sea is over land, does not stop the report."""
        try:
            plume(self._case, self.name, self._truth, point=point, component=self._component, ax=ax)
        except MaskedPointError as error:
            warn(f"The report has no plume of {self.name!r}. {error}", DataWarning)
            ax.text(0.5, 0.5, "No plume: masked at the point", ha="center", transform=ax.transAxes)
            ax.set_axis_off()


def grid(panels: Sequence[Callable[..., Any]]) -> Figure:
    """Each draws on the ``ax`` that it is given. A layout engine would draw them all twice more."""
    rows = math.ceil(len(panels) / _COLUMNS)
    columns = min(len(panels), _COLUMNS)
    width, height = _PANEL[0] * _COLUMNS, _PANEL[1] * rows
    across, down = width / columns, _PANEL[1]
    left, right, below, above = _MARGINS
    figure = Figure(figsize=(width, height))
    figure.set_layout_engine("none")
    for position, draw in enumerate(panels):
        row, column = divmod(position, columns)
        x, y = column * across + left, height - (row + 1) * down + below
        sides = (across - left - right) / width, (down - below - above) / height
        ax = figure.add_axes((x / width, y / height, *sides))
        ax.title.set_fontsize("medium")  # It is measured as it is wrapped.
        draw(ax=ax)
        ax.title.set_fontsize("medium")
        lacking = max(0, _title_height(ax) - above) / height
        ax.set_position((x / width, y / height, sides[0], sides[1] - lacking))
        if max(map(abs, ax.get_ylim())) < _SMALL:
            ax.yaxis.set_major_formatter("{x:g}")
    return figure


def _title_height(ax: Axes) -> float:
    """In inches, from the top of the axes, with any caption beneath it."""
    _, baseline = ax.title.get_transform().transform(ax.title.get_position())
    lines = 1 + ax.get_title().count("\n")
    return float(baseline - ax.bbox.y1) / ax.figure.dpi + lines * _LINE * float(
        ax.title.get_fontsize()
    )
