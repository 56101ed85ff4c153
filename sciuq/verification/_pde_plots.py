"""Figures of one case on a line, on a mesh, or of a steady problem."""

import numpy as np
import xarray as xr
from matplotlib.figure import Figure

from sciuq.data._grid import space_of
from sciuq.store._names import LEAD
from sciuq.verification._plots import lead_labels


def mean_and_spread(mean: xr.DataArray, spread: xr.DataArray) -> Figure:
    """Side by side: on a line at the first and last lead, and otherwise at the last."""
    figure = Figure(figsize=(11, 3.9), layout="constrained")
    panels = ((mean, "Mean", "viridis"), (spread, "Spread", "YlOrRd"))
    for axes, (field, title, colours) in zip(figure.subplots(1, 2), panels, strict=True):
        field = field if LEAD in field.dims else field.expand_dims(LEAD)
        field = field.isel({LEAD: sorted({0, field.sizes[LEAD] - 1})}).compute()
        field = field.isel({dim: field.sizes[dim] // 2 for dim in space_of(field)[2:]})
        space, last = space_of(field), field.isel({LEAD: -1})
        positions = [c for c in last.coords.values() if [*c.dims] == space and c.dtype.kind == "f"]
        axes.set_title(title)
        if len(space) == 2:
            x, y = (last[dim] for dim in space)
            shades = axes.pcolormesh(x, y, last.T, cmap=colours)
        elif len(positions) > 1:
            x, y = positions[:2]
            dot = min(150, 25000 / max(1, int(last.count())))
            shades = axes.scatter(x, y, dot, last, cmap=colours)
        else:
            x = positions[0] if positions else xr.DataArray(np.arange(last.size), name="point")
            labels = [f"+{label}" for label in lead_labels(field[LEAD])]
            axes.plot(x, field.transpose(..., LEAD).values.reshape(x.size, -1), label=labels)
            axes.set_xlabel(str(x.name), parse_math=False)
            if LEAD in mean.dims:
                axes.legend(frameon=False)
            continue
        axes.set_aspect("equal" if len(space) == 1 else "auto")
        axes.set_xlabel(str(x.name), parse_math=False)
        axes.set_ylabel(str(y.name), parse_math=False)
        figure.colorbar(shades, ax=axes).set_label(field.attrs.get("units", ""), parse_math=False)
    return figure
