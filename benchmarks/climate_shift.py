"""ERA-Interim under two shifts: 4 K warmer, and calibrated on summers but run in winters.

    python benchmarks/climate_shift.py

The warmer climate is simulated: 4 K is added to the temperature, in the inputs and the truth alike.
"""

import warnings

import numpy as np
from trained import trained

import sciuq

STEPS, SOLVED, WARMING = 4, 5, 4


def row(label, uq, data, starts):
    ens = uq.forecast(data, times=starts, steps=STEPS, members=0, coverage=0.9).compute()
    truth = data.sel(time=ens.time + ens.prediction_timedelta).assign_coords(time=ens.time)
    space, covered, widths = ("latitude", "longitude"), [], []
    for name, values in truth.items():
        lower, upper = ens[f"{name}_lower"], ens[f"{name}_upper"]
        covered.append(((lower <= values) & (values <= upper)).mean(("time", *space)))
        climatology = values.quantile([0.05, 0.95], "time").diff("quantile").mean().item()
        widths.append((upper - lower).mean(space) / climatology)
    bias = (ens.t_mean - truth.t).isel(prediction_timedelta=-1).mean()
    print(
        f"| {label} | {np.mean(covered):.1%} ({np.min(covered):.1%} to {np.max(covered):.1%}) | "
        f"{ens.out_of_distribution.mean():.0%} | {np.mean(widths):.2f}; {np.max(widths):.2f} | "
        f"{bias:+.2f} |",
        flush=True,
    )


def shifted(label, uq, data, starts):
    """The first year offers the cases to solve, and the second is scored."""
    offered, scored = starts[starts.year == 2009], starts[starts.year == 2010]
    row(label, uq, data, scored)
    adapted = uq.adapt(data, times=uq.suggest(data, SOLVED, times=offered))
    row(f"The same, after {SOLVED} solved starts", adapted, data, scored)
    return adapted


def main():
    warnings.filterwarnings("ignore", "Some cases are out of|.* starts are left out|These members")
    job, model = trained("recipes/era_interim.yaml")
    past, data = (job.parts[part].compute() for part in ("calibrate", "forecast"))
    starts, wrapped = job.cases["forecast"].index, sciuq.wrap(model, job.adapter)
    of_all_year = wrapped.calibrate(past, steps=STEPS)
    summers = past.sel(time=past.time.dt.season == "JJA")
    of_summers = wrapped.calibrate(summers, steps=STEPS, times=slice(None))

    print(
        "| | 90% bounds cover | Flagged | Width over climatology's; greatest | Bias of t, day 4 |"
    )
    print("|---" * 5 + "|")
    row("No shift", of_all_year, data, starts[starts.year == 2010])
    warmer = data.assign(t=(data.t + WARMING).assign_attrs(data.t.attrs))
    adapted = shifted(f"{WARMING} K warmer", of_all_year, warmer, starts)
    row("No shift, after those", adapted, data, starts[starts.year == 2010])
    shifted("Summer to winter", of_summers, data, starts[starts.month.isin([12, 1, 2])])

    bare = sciuq.wrap(model, job.adapter, noise=[])
    t = bare.forecast(warmer, times=starts[starts.year == 2010], steps=STEPS, members=1).t
    t = t.isel(prediction_timedelta=-1)
    bias = t.mean() - warmer.t.sel(time=t.time + t.prediction_timedelta).mean()
    print(f"\nThe bare model's bias, {WARMING} K warmer: {bias.compute():+.2f}")


if __name__ == "__main__":
    main()
