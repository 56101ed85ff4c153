"""The daily cycle with online updates, while a drift is added to the model's inputs.

    python benchmarks/online.py recipes/era_interim.yaml

Over the forecast period each input drifts, evenly, to half its standard deviation. The truth does
not. Each day's update sees the truth up to that day alone.
"""

import argparse
from pathlib import Path

import numpy as np
import xarray as xr
from trained import trained

import sciuq


def drifted(data, size):
    share = xr.DataArray(np.linspace(0, 1, data.sizes["time"]), [data.time])
    return (data + size * share * data.std("time").mean()).assign_attrs(data.attrs)


def row(label, ens, truth):
    quarter = np.arange(ens.sizes["time"]) * 4 // ens.sizes["time"]
    scores = sciuq.verify(ens.assign_coords(quarter=("time", quarter)), truth, by="quarter")
    covered = 100 * scores[[name for name in scores if name.endswith("_coverage")]].to_dataarray()
    overall = covered.mean("quarter")
    by_quarter = covered.mean([dim for dim in covered.dims if dim != "quarter"]).values
    print(
        f"| {label} | {overall.mean():.1f} ({overall.min():.1f} to {overall.max():.1f}) | "
        f"{', '.join(f'{value:.1f}' for value in by_quarter)} | {ens.out_of_distribution.mean():.0%} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("--out", type=Path, help="the weights' folder; left out: out/NAME")
    parser.add_argument("--drift", type=float, default=0.5, help="in standard deviations")
    arguments = parser.parse_args()
    job, model = trained(arguments.recipe, arguments.out)
    options = {"steps": job.recipe.forecast.steps, "members": 2, "coverage": 0.9}
    uq = sciuq.wrap(model, job.adapter).calibrate(job.parts["calibrate"], steps=options["steps"])
    truth, starts = job.parts["forecast"].compute(), job.cases["forecast"].index
    inputs = drifted(truth, arguments.drift)

    print(
        "| Bounds | Coverage of 90% bounds | By quarter of the period | Flagged |\n|---|---|---|---|"
    )
    row("No drift", uq.forecast(truth, times=starts, **options).compute(), truth)
    row("Drift, with no update", uq.forecast(inputs, times=starts, **options).compute(), truth)
    issued = []
    for today in starts:
        if issued:
            recent = xr.concat(issued[-options["steps"] :], "time")
            uq = uq.update(truth.sel(time=slice(today)), issued=recent)
        issued.append(uq.forecast(inputs, times=[today], **options).compute())
    row("Drift, updated daily", xr.concat(issued, "time"), truth)


if __name__ == "__main__":
    main()
