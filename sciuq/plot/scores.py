"""Pictures of what `verify` returns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from sciuq.plot.canvas import (
    BLUE,
    GREEN,
    GREY,
    ORANGE,
    PLAIN,
    canvas,
    lead_axis,
    score_of,
    single,
)
from sciuq.plot.legends import legend_above
from sciuq.plot.quantities import Quantity, quantity_of
from sciuq.store import LEAD, SIMULTANEOUS_KEY, threshold_dim

_COLOURS = (BLUE, ORANGE, GREEN, GREY, "#8c5aa8", "#b8902c")  # of several lines
_TITLES = {
    "crps": "CRPS (lower is better)",
    "rmse": "RMSE (lower is better)",
    "acc": "Anomaly correlation (1 is perfect)",
    "crps_skill": "CRPS skill over climatology",
}
_IN_UNITS = (
    *("crps", "rmse", "bias", "energy", "variogram", "interval_score", "quantile_score", "tw_crps"),
    *("rmse_by_scale", "spread_by_scale"),
)
"""The scores that have their variable's units."""


def shown_as(scores: xr.Dataset, name: str, units: str | Quantity | None) -> Quantity:
    """How a variable's scores are shown: as its maps are, as far as the scores can tell."""
    if isinstance(units, Quantity):
        return units
    in_units = (x for key in _IN_UNITS if (x := scores.get(f"{name}_{key}")) is not None)
    attrs = next(in_units, xr.DataArray()).attrs
    is_dated = LEAD in scores.coords and scores[LEAD].dtype.kind == "m"
    coords = {"time": np.datetime64(0, "ns")} if is_dated else {}
    return quantity_of(xr.DataArray(0, coords, name=name, attrs=attrs), units)


def scores_by_lead(
    scores: xr.Dataset | Mapping[str, xr.Dataset],
    name: str,
    *,
    score: str = "crps",
    units: str | Quantity | None = None,
    ax: Axes | None = None,
) -> Figure:
    """One score of one forecast, or of several by their labels. A steady problem gets bars.

    A coverage has the stated one beside it, dotted. Scores against a climatology have a dashed line
    where skill ends, or an arrowhead if it outlasts the leads.

    Args:
        units: Those to show, as in `maps`.
    """
    labelled = {"forecast": scores} if isinstance(scores, xr.Dataset) else scores
    figure, ax = canvas(ax)
    _draw_scores(ax, labelled, name, score, units)
    ax.set_title(_TITLES.get(score, score.replace("_", " ").capitalize()), **PLAIN)
    ax.set_ylim(min(0, ax.get_ylim()[0]), 1 if score == "acc" else None)
    if score != "acc" or len(labelled) > 1:
        _add_legend(ax)
    return figure


def _draw_scores(
    ax: Axes,
    labelled: Mapping[str, xr.Dataset],
    name: str,
    score: str,
    units: str | Quantity | None = None,
) -> None:
    leads = [of_one[LEAD] for of_one in labelled.values() if LEAD in of_one.dims]
    for index, (label, of_one) in enumerate(labelled.items()):
        values = score_of(of_one, name, score)
        colour = _colour(index)
        if values.attrs.get(SIMULTANEOUS_KEY):
            label = f"{label}, of whole fields"
        if "coverage" in values.attrs:
            ax.axhline(values.attrs["coverage"], color=colour, lw=0.8, ls=":")
        if score in _IN_UNITS:
            quantity = shown_as(of_one, name, units)
            values = quantity.difference(values)
            ax.set_ylabel(quantity.units, **PLAIN)
        if LEAD in values.dims:
            ax.plot(lead_axis(ax, values[LEAD], leads), values, ".-", color=colour, label=label)
        else:
            ax.bar(index, values, color=colour, label=label)
            ax.set_xticks([])
    for index, (label, of_one) in enumerate(labelled.items()):
        if f"{name}_skill_horizon" in of_one and LEAD in of_one.dims:
            positions = lead_axis(ax, of_one[LEAD], leads)
            label = f"{label}: skill" if index else "skill"
            _mark_horizon(ax, positions, of_one, name, label, _colour(index))


def _add_legend(ax: Axes) -> None:
    """Above the lines. One that marks where skill ends stops short of it."""
    beneath = legend_above(ax)
    for line in ax.lines:
        if line.get_linestyle() == "--":
            line.set_ydata([0, beneath])


def _mark_horizon(
    ax: Axes, positions: np.ndarray, scores: xr.Dataset, name: str, label: str, colour: str
) -> None:
    """A line where skill ends, or an arrowhead at the last lead if it is known to last."""
    horizon = single(scores[f"{name}_skill_horizon"]).values
    for position in positions[scores[LEAD].values == horizon]:
        ax.axvline(position, color=colour, lw=1, ls="--", label=f"{label} ends")
    lower = scores.get(f"{name}_crps_skill_lower")
    if np.isnan(horizon) and lower is not None and (lower > 0).all():
        on_axis: dict[str, Any] = {"transform": ax.get_xaxis_transform(), "clip_on": False}
        ax.plot(positions.max(), 0, ">", color=colour, label=f"{label} has not ended", **on_axis)


def spread_skill(scores: xr.Dataset, name: str, *, ax: Axes | None = None) -> Figure:
    """Spread over skill by lead, at points and of area means."""
    kinds = {"points": scores}
    of_area = f"{name}_area_spread_skill"
    if of_area in scores:
        kinds["area mean"] = scores[[of_area]].rename({of_area: f"{name}_spread_skill"})
    figure, ax = canvas(ax)
    _draw_scores(ax, kinds, name, "spread_skill")
    ax.axhline(1, color=GREY, lw=0.8)
    ax.set(title="Spread over skill (1 is right)", ylim=(0, max(1.5, ax.get_ylim()[1])))
    _add_legend(ax)
    return figure


def rank_histogram(scores: xr.Dataset, name: str, *, ax: Axes | None = None) -> Figure:
    """The truth's rank among the members, over all the leads."""
    ranks = score_of(scores, name, "rank_histogram", "rank")
    ranks = ranks.mean(LEAD) if LEAD in ranks.dims else ranks
    figure, ax = canvas(ax)
    ax.bar(ranks["rank"], ranks, color=BLUE)
    ax.axhline(1 / ranks.size, color=GREY, lw=0.8)
    ax.set(title="Rank of the truth (flat is right)", xticks=[1, ranks.size], ylabel="share")
    ax.set_xlabel("from below every member to above all")
    return figure


def reliability(
    scores: xr.Dataset, name: str, *, units: str | Quantity | None = None, ax: Axes | None = None
) -> Figure:
    """How often each threshold was reached against the chance given, over all the leads."""
    dim = threshold_dim(name)
    figure, ax = canvas(ax)
    shares = score_of(scores, name, "sharpness", dim, "probability")
    chance = _over_leads(score_of(scores, name, "chance", dim, "probability"), shares)
    frequency = _over_leads(score_of(scores, name, "reliability", dim, "probability"), shares)
    quantity = shown_as(scores, name, units)
    ax.plot([0, 1], [0, 1], color=GREY, lw=0.8)
    for index, threshold in enumerate(shares[dim].values):
        x = chance.isel({dim: index}).dropna("probability")
        y = frequency.isel({dim: index}).dropna("probability")
        label = f"≥ {round(quantity.value(threshold), 9):g} {quantity.units}".strip()
        ax.plot(x, y, ".-", color=_colour(index), label=label)
    ax.set(title="Reliability (the diagonal is right)", xlabel="chance given", ylabel="frequency")
    legend_above(ax)
    ax.set_yticks(np.linspace(0, 1, 6))
    return figure


def _over_leads(by_bin: xr.DataArray, shares: xr.DataArray) -> xr.DataArray:
    """Each bin's mean over the leads, weighted by its share at each. An empty bin is NaN."""
    leads = [LEAD] if LEAD in shares.dims else []
    total = shares.sum(leads)
    return (by_bin * shares).sum(leads).where(total > 0) / total


def _colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]
