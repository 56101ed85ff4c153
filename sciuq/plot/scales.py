"""Pictures of the scores by wavenumber and by spatial scale."""

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator

from sciuq.plot.canvas import BLUE, GREY, ORANGE, PLAIN, canvas, legend, score_of
from sciuq.plot.legends import legend_above
from sciuq.plot.quantities import Quantity
from sciuq.plot.scores import shown_as
from sciuq.store import LEAD
from sciuq.verification import SCALE, few_leads, marked_lead_labels, scale_labels

_WAVENUMBER_TICKS = (1, 2, 5, 10, 20, 50, 100, 200, 500)
# A spectrum's fields, each with its line's style and colour.
_SPECTRUM_LINES = (("truth", "-", ORANGE), ("members", "-", BLUE), ("mean", "--", BLUE))
_SHADES = ("#9cc3e6", "#4f8fc6", BLUE)  # of the leads, from the first to the last
_MOST_TICKS = 8


def spectra(
    scores: xr.Dataset, name: str, *, units: str | Quantity | None = None, ax: Axes | None = None
) -> Figure:
    """The power of the members, their mean and the truth, at the last lead."""
    power = score_of(scores, name, "spectrum", "field", "wavenumber")
    power = power.isel({LEAD: -1}, missing_dims="ignore")
    figure, ax = canvas(ax)
    quantity = shown_as(scores, name, units)
    for field, style, colour in _SPECTRUM_LINES:
        values = power.sel(field=field) * quantity.factor**2
        positive = values.where(values > 0)
        if positive.notnull().any():
            ax.loglog(power["wavenumber"], positive, style, color=colour, label=field)
    ax.set_title(f"Spectrum{_ahead(power)}")
    ax.set_ylabel(f"variance, ({quantity.units})²" if quantity.units else "variance", **PLAIN)
    ax.set_xlabel(f"waves along {power.attrs.get('along', 'the domain')}", **PLAIN)
    ax.xaxis.set(major_formatter="{x:g}", minor_formatter="")
    ticks = [tick for tick in _WAVENUMBER_TICKS if tick <= power.sizes["wavenumber"]]
    ax.set_xticks(ticks if len(ticks) < _MOST_TICKS else ticks[::3])
    ax.yaxis.set(major_formatter="{x:g}", minor_formatter="")
    if ax.lines and ax.get_ylim()[1] < 100 * ax.get_ylim()[0]:
        ax.yaxis.set_major_locator(LogLocator(subs=(1, 2, 5)))
    ax.minorticks_off()
    if ax.lines:
        legend(ax)
    else:
        ax.text(0.5, 0.5, "None: masked or constant", ha="center", transform=ax.transAxes)
        ax.set_axis_off()
    return figure


def spread_by_scale(
    scores: xr.Dataset, name: str, *, units: str | Quantity | None = None, ax: Axes | None = None
) -> Figure:
    """The spread and the error of the mean at each scale, at the last lead.

    The spread has the factor ``sqrt((M + 1) / M)``, so that a calibrated ensemble's two lines meet.
    """
    spread, error = (
        score_of(scores, name, key, SCALE).isel({LEAD: -1}, missing_dims="ignore")
        for key in ("spread_by_scale", "rmse_by_scale")
    )
    factor = (1 + 1 / scores.attrs["members"]) ** 0.5
    figure, ax = canvas(ax)
    quantity = shown_as(scores, name, units)
    ax.plot(error[SCALE], quantity.difference(error), ".-", color=ORANGE, label="error of the mean")
    ax.plot(spread[SCALE], quantity.difference(factor * spread), ".-", color=BLUE, label="spread")
    _scale_axis(ax, error[SCALE])
    ax.set(title=f"Spread and error{_ahead(error)}", ylim=(0, None))
    ax.set_ylabel(quantity.units, **PLAIN)
    legend_above(ax)
    return figure


def spread_skill_by_scale(scores: xr.Dataset, name: str, *, ax: Axes | None = None) -> Figure:
    """Spread over skill at each scale, at the first lead, the last and one between."""
    ratio = few_leads(score_of(scores, name, "spread_skill_by_scale", SCALE))
    figure, ax = canvas(ax)
    if LEAD in ratio.dims:
        shades = _SHADES[-ratio.sizes[LEAD] :]
        for index, label in enumerate(marked_lead_labels(ratio[LEAD])):
            at_lead = ratio.isel({LEAD: index})
            ax.plot(ratio[SCALE], at_lead, ".-", color=shades[index], label=f"+{label}")
    else:
        ax.plot(ratio[SCALE], ratio, ".-", color=BLUE)
    ax.axhline(1, color=GREY, lw=0.8)
    _scale_axis(ax, ratio[SCALE])
    ax.set(title="Spread over skill, by scale", ylim=(0, max(1.5, ax.get_ylim()[1])))
    legend_above(ax)
    return figure


def _scale_axis(ax: Axes, scales: xr.DataArray) -> None:
    ax.set_xscale("log", base=2)
    shown = slice(None, None, -1 if scales.size <= _MOST_TICKS else -2)
    ax.set_xticks(scales.values[shown], scale_labels(scales)[shown])
    ax.set_xticks([], minor=True)
    ax.set_xlabel("scale, grid points")


def _ahead(score: xr.DataArray) -> str:
    """The end of a title, for a score at one lead."""
    ahead = f", +{marked_lead_labels(score[LEAD])[0]}" if LEAD in score.coords else ""
    return ahead.replace(" (", "\n(")  # A narrow panel has no room for the mark beside the lead.
