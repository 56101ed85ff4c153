"""What ``print(calibration)`` shows."""

from collections import Counter

import numpy as np

from sciuq.archive.fitted import Fitted, LeadFit
from sciuq.data import station_dim

_CYCLES = ("the year", "the day")


def describe(fitted: Fitted) -> str:
    places, dim = fitted.places, station_dim(fitted.places)
    where = f"{places.sizes[dim]} stations" if dim else str(places) if places.sizes else "one"
    if np.nan_to_num(fitted.heights).any():
        where += ", with their height above the model's ground"
    seasons = " and ".join(_CYCLES[x] for x in fitted.cycles) or "none: the starts go round no year"
    lines = ["Calibration", f"  method:    {fitted.method}", f"  places:    {where}"]
    lines.append(f"  harmonics: {seasons}")
    for channel in fitted.channels:
        fits = [fit for fit in fitted.fits if fit.channel.field == channel.field]
        source = "an ensemble" if channel.is_ensemble else "one run"
        if channel.models and not channel.models[0].isdigit():
            source = f"the models {', '.join(channel.models)}"
        if channel.predictors and fitted.method == "default":
            source += f", with {', '.join(map(str, channel.predictors))}"
        starts = min(len(fit.seen) for fit in fits)
        lines.append(f"  {channel.field}: from {source}; {starts} starts, {_leads(len(fits))}")
        lines += [
            f"    {text}{_at(count, fits)}" for text, count in Counter(map(_form, fits)).items()
        ]
    return "\n".join(lines)


def _form(fit: LeadFit) -> str:
    return fit.marginal.describe()


def _leads(count: int) -> str:
    return f"{count} lead{'s' if count > 1 else ''}"


def _at(count: int, fits: list[LeadFit]) -> str:
    return "" if count == len(fits) else f", at {_leads(count)}"
