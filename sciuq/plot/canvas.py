"""What all figures share. They are made without pyplot, so they need no display and leave no state."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from sciuq.plot.labels import wrapped
from sciuq.store import LEAD
from sciuq.verification import BEYOND_LABEL, beyond_calibration

BLUE = "#1f4e79"  # the forecast
ORANGE = "#d9541e"  # the truth, errors and flags
GREEN = "#3b8f5a"  # quantiles
GREY = "0.5"  # lines to compare with
PLAIN: dict[str, Any] = {"parse_math": False}
"""For any text from a user's files, in which dollar signs would start a formula."""
_CAPTION_SIZE = 8  # points
_TITLE_OVERHANG = 0.8  # inches, by which a title may be wider than its axes
_HEIGHT = 3.2  # inches
_MOST_TICKED = 6  # So few even leads get a tick each, and no others.
_LONGEST_IN_HOURS = pd.Timedelta("3D")  # Longer leads are shown in days.


def canvas(ax: Axes | None, width: float = 4.5) -> tuple[Any, Axes]:
    """The figure, and the axes to draw on: those given, or new ones."""
    ax = ax or Figure(figsize=(width, _HEIGHT), layout="constrained").subplots()
    ax.spines[["top", "right"]].set_visible(False)
    return ax.get_figure(root=True), ax


def entitle(ax: Axes, title: str, phrases: Sequence[str]) -> None:
    """Sets the title, with a caption in small print between it and the axes."""
    inches = ax.bbox.width / ax.figure.dpi
    title = wrapped(title.split(", "), inches + _TITLE_OVERHANG, float(ax.title.get_fontsize()))
    caption = wrapped(phrases, inches, _CAPTION_SIZE)
    place: Any = {"xycoords": "axes fraction", "xytext": (0, 4), "textcoords": "offset points"}
    style = {"ha": "center", "va": "bottom", "size": _CAPTION_SIZE, "color": "0.25"}
    ax.annotate(caption, (0.5, 1), **place | style | PLAIN)
    ax.set_title(title, pad=9 + 1.25 * _CAPTION_SIZE * (1 + caption.count("\n")), **PLAIN)


def legend(ax: Axes) -> None:
    for text in ax.legend(edgecolor="none", framealpha=0.7, fontsize="small").get_texts():
        text.set_parse_math(False)


def lead_axis(ax: Axes, leads: xr.DataArray, others: Sequence[xr.DataArray] = ()) -> np.ndarray:
    """Labels the x axis, shades the leads past the calibration, and gives the leads' positions.

    Args:
        others: The leads of the other forecasts on this axis, which share its unit and its ticks.
    """
    positions = _labelled_leads(ax, leads, others)
    beyond = beyond_calibration(leads)
    is_shaded = any(patch.get_label() == BEYOND_LABEL for patch in ax.patches)
    if beyond.any() and not is_shaded:
        steps = np.diff(np.unique([0, *positions]))
        half_step = steps.min() / 2
        first = positions[beyond].min() - half_step
        last = positions[beyond].max() + half_step
        ax.axvspan(first, last, color=GREY, alpha=0.2, lw=0, zorder=0, label=BEYOND_LABEL)
    return positions


def _labelled_leads(ax: Axes, leads: xr.DataArray, others: Sequence[xr.DataArray]) -> np.ndarray:
    values = pd.Index(leads.values)
    if not isinstance(values, pd.TimedeltaIndex):
        ax.set_xlabel("lead")
        return np.asarray(values)
    every = pd.TimedeltaIndex(np.unique(np.concatenate([leads, *others])))
    unit = "hours" if every.max() <= _LONGEST_IN_HOURS else "days"
    ax.set_xlabel(f"lead, {unit}")
    if len(every) <= _MOST_TICKED and len(set(np.diff(every))) <= 1:
        ax.set_xticks(every / pd.Timedelta(1, unit))
    else:
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 3, 6, 10]))
    return np.asarray(values / pd.Timedelta(1, unit))


def score_of(scores: xr.Dataset, name: str, key: str, *kept: Hashable) -> xr.DataArray:
    """One score, which may run along the leads and these dimensions, and no others."""
    if f"{name}_{key}" not in scores:
        raise ValueError(
            f"The scores have no {name}_{key}. Check the name, and that verify was asked for it."
        )
    return single(scores[f"{name}_{key}"], LEAD, *kept)


def single(array: xr.DataArray, *kept: Hashable) -> xr.DataArray:
    """With only these dimensions. Any other must have one label."""
    others = [dim for dim in array.dims if dim not in kept]
    several = [dim for dim in others if array.sizes[dim] > 1]
    if several:
        raise ValueError(
            f"A plot shows one of {several}. Select it first, as with .isel({several[0]}=0)."
        )
    return array.squeeze(others)


def last_case(ens: xr.Dataset) -> xr.Dataset:
    """With its axes kept."""
    return ens.isel(sample=[-1], time=[-1], missing_dims="ignore")
