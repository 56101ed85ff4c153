"""Pictures of one case's fields: its mean and spread, its members, and its chances."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from sciuq.data import Data
from sciuq.plot.colours import chance_scale, difference_scales, value_scale
from sciuq.plot.marks import Quads
from sciuq.plot.panels import CHANCE, TRUTH, Panel, curve_with_bounds, drawn
from sciuq.plot.selection import Component, Selection, reached, select
from sciuq.plot.views import View, view_of
from sciuq.store import MEMBER, threshold_dim
from sciuq.verification import chances_of, labels_along

_STAMPS = 20  # of members, unless they are named


def maps(
    ens: xr.Dataset,
    name: str,
    truth: Data | None = None,
    *,
    quantile: float | None = None,
    threshold: float | None = None,
    component: Component = None,
    section: Mapping[str, float] | None = None,
    units: str | None = None,
    contours: float | None = None,
) -> Figure:
    """Draws the truth, the mean, the spread and the mean's error of the last case at its last lead.

    Select another case, lead, level or region from ``ens`` first. A field with a latitude and a
    longitude is drawn on a map, and any other on its grid or mesh, to scale. A field in one
    dimension is drawn as a curve within its bounds. The truth and the mean share a colour scale.

    Args:
        ens: A forecast.
        name: The variable.
        truth: What came about. Without it there is neither a truth nor an error to show.
        quantile: Shows that quantile instead, as in 0.9, beside any truth.
        threshold: Shows the chance of a value at or above it instead, beside any truth. It is in
            the forecast's own units. What the forecast does not state, of either, is taken from
            its members.
        component: The label of a vector's component, a pair of labels for a tensor, or
            ``"magnitude"``, which is taken of each member. Left out, it is the first component.
        section: Where a field in three dimensions is cut, as in ``{"y": 0.25}``. Left out, it is
            cut in the middle of its last axis.
        units: The units to show, as in ``"K"``. Left out, weather is shown in hPa, °C, metres of
            geopotential height and millimetres of rain, and all else as it is stored.
        contours: The interval between labelled contours on a grid, in the units shown, or 0 for
            none. Left out, it is 4 hPa for sea-level pressure and 60 m for geopotential height.

    Returns:
        A figure whose heading names the variable, the case, the lead and any slice.
    """
    case, view = _prepared(select(ens, name, truth, component, units), section, contours)
    if quantile is not None or threshold is not None:
        return _stated(case, view, [] if threshold is None else [threshold], quantile)
    wanted = {"Mean": case.mean(), "Spread": case.spread()}
    if truth is not None:
        wanted = {TRUTH: case.truth(), **wanted, "Error": case.error()}
    if view.domain is None:
        return curve_with_bounds(case, view, wanted)

    fields = view.computed(wanted)
    values = {title: fields[title] for title in (TRUTH, "Mean") if title in fields}
    shared = value_scale(values.values(), case.quantity)
    panels = [Panel(title, field, shared, field) for title, field in values.items()]
    scales = difference_scales(fields["Spread"], fields.get("Error"), case.quantity)
    panels.append(Panel("Spread", fields["Spread"], scales[0], fields["Mean"]))
    if truth is not None:
        panels.append(Panel("Error (mean − truth)", fields["Error"], scales[1]))
    note = "The contours over the spread are the mean's." if case.quantity.interval else ""
    return drawn(case, view, panels, note)


def stamps(
    ens: xr.Dataset,
    name: str,
    truth: Data | None = None,
    *,
    members: Sequence[int] | None = None,
    component: Component = None,
    section: Mapping[str, float] | None = None,
    units: str | None = None,
    contours: float | None = None,
) -> Figure:
    """Draws postage stamps: a small picture of each member of the last case at its last lead.

    Args:
        ens: A forecast with members.
        name: The variable.
        truth: What came about, which takes the first panel.
        members: The labels of the members to show, as in ``range(50)``. Left out, they are the
            first 20.
        component: As in `maps`.
        section: As in `maps`.
        units: As in `maps`.
        contours: As in `maps`.

    Returns:
        A figure whose panels share one colour scale.
    """
    case, view = _prepared(select(ens, name, truth, component, units), section, contours)
    if name not in case.ens or MEMBER not in case.ens[name].dims:
        raise ValueError(
            f"The forecast of {name!r} has no members to draw. Forecast with members, or use maps."
        )
    held = case.ens[MEMBER].values.tolist()
    labels = held[:_STAMPS] if members is None else np.ravel(members).tolist()
    if not labels or not set(labels) <= set(held):
        raise ValueError(
            f"members is {labels}, and the forecast's are labelled from {held[0]} to {held[-1]}. "
            "List some of those."
        )
    wanted = {} if truth is None else {TRUTH: case.truth()}
    wanted["members"] = case.quantity.value(case.ens[name].sel({MEMBER: labels}))
    fields = view.computed(wanted, MEMBER)
    fields |= zip([f"Member {label}" for label in labels], fields.pop("members"), strict=True)
    scale = value_scale(fields.values(), case.quantity)
    panels = [Panel(title, field, scale, field) for title, field in fields.items()]
    note = f"These are {len(labels)} of its {len(held)} members." if len(labels) < len(held) else ""
    return drawn(case, view, panels, note)


def chances(
    ens: xr.Dataset,
    name: str,
    truth: Data | None = None,
    *,
    thresholds: float | Sequence[float] | None = None,
    component: Component = None,
    section: Mapping[str, float] | None = None,
    units: str | None = None,
    contours: float | None = None,
) -> Figure:
    """Draws the chance of a value at or above each threshold, in the last case at its last lead.

    Args:
        ens: A forecast.
        name: The variable.
        truth: What came about, which takes the last panel. On a grid, dots on each chance
            mark where the truth reached that threshold.
        thresholds: Values in the forecast's own units. Left out, they are those that the forecast
            states chances for. For any other, the chance is the share of the members that reach it.
        component: As in `maps`.
        section: As in `maps`.
        units: As in `maps`. They change how the thresholds are shown, and not how they are given.
        contours: As in `maps`.

    Returns:
        A figure with a panel for each threshold.
    """
    case, view = _prepared(select(ens, name, truth, component, units), section, contours)
    stated = labels_along(chances_of(case.ens, name), threshold_dim(name))
    values = np.ravel(stated if thresholds is None else thresholds).tolist()
    if not values:
        raise ValueError(
            f"The forecast states no chances of {name!r}. Give thresholds in its own units, as in "
            "thresholds=[1, 10], or forecast with them."
        )
    return _stated(case, view, values, None)


def _prepared(
    case: Selection, section: Mapping[str, float] | None, contours: float | None
) -> tuple[Selection, View]:
    """Only a grid has contours."""
    view = view_of(case.ens, case.stored_mean, section, bool(contours) or case.quantity.is_smooth)
    quantity = case.quantity
    if contours is not None and not 0 <= contours < np.inf:
        raise ValueError(f"contours is the interval between them, as in 4, and not {contours!r}.")
    if not isinstance(view.marks, Quads):
        if contours:
            raise ValueError(
                f"Contours are drawn on a grid in two dimensions, and {case.name!r} is not on one. "
                "Leave contours out."
            )
        quantity = replace(quantity, interval=0, is_smooth=False)
    elif contours is not None:
        quantity = replace(
            quantity, interval=contours, is_smooth=quantity.is_smooth or contours > 0
        )
    return replace(case, quantity=quantity), view


def _stated(case: Selection, view: View, thresholds: list[float], level: float | None) -> Figure:
    """Chances, a quantile or both, and any truth. The last two share a colour scale."""
    quantity = case.quantity
    has_truth = case.observations is not None
    is_outlined = has_truth and bool(thresholds) and isinstance(view.marks, Quads)
    events = {
        f"Chance of ≥ {round(quantity.value(value), 10):g} {quantity.units}".strip(): value
        for value in thresholds
    }
    wanted = {title: case.chance(value) for title, value in events.items()}
    if level is not None:
        wanted[f"Quantile {level:g}"] = case.quantile(level)
    if has_truth:
        wanted[TRUTH] = case.stored_truth
    fields = view.computed(wanted)

    panels = []
    is_curve = view.domain is None
    of_chance = (
        replace(chance_scale(quantity), units=CHANCE) if is_curve else chance_scale(quantity)
    )
    for title, value in events.items():
        outline = _excess(fields[TRUTH], value, quantity.is_smooth) if is_outlined else None
        chance = fields.pop(title) * (1 if is_curve else 100)
        panels.append(Panel(title, chance, of_chance, outline=outline))
    if has_truth:
        fields[TRUTH] = quantity.value(fields[TRUTH])
    if fields:
        shared = value_scale(fields.values(), quantity)
        panels += [Panel(title, field, shared, field) for title, field in fields.items()]
    note = "Dots mark where the truth reached the threshold." if is_outlined else ""
    return drawn(case, view, panels, note)


def _excess(truth: np.ndarray, threshold: float, is_smooth: bool) -> np.ndarray:
    """Positive where it is reached. Unless the field is smooth, zero lies halfway between points."""
    side = reached(xr.DataArray(truth), threshold).values - 0.5
    return side * np.abs(truth - threshold).clip(np.finfo(np.float32).tiny) if is_smooth else side
