"""sciuq on a time-series model's real weights and ETTh1, beside its quantile head and the paper.

    python benchmarks/ett.py chronos --windows 60 --members 3
    python benchmarks/ett.py timesfm --context 256 --windows 40 --members 2 --scored 4

The usual split of 12, 4 and 4 months. All seven series are scaled by the first part, calibrated on
the second and scored on the third, 64 hours ahead.
"""

import argparse
import sys
import time
import warnings

import dask
import numpy as np
import pandas as pd
import torch
import yardsticks
from scipy.interpolate import make_interp_spline
from scipy.stats import norm

import sciuq
from sciuq.noise import Attention

HORIZON, MONTH = 64, 30 * 24
NOMINAL = np.arange(1, 10) / 10


def read():
    table = pd.read_csv(yardsticks.DATA / "ett" / "ETTh1.csv", index_col="date", parse_dates=True)
    first = table[: 12 * MONTH]
    return ((table - first.mean()) / first.std()).rename_axis("time").to_xarray()


def windows(data, first_month, months, count):
    """Evenly spaced starts whose leads all lie within those months."""
    ends = first_month * MONTH - 1, (first_month + months) * MONTH - 1 - HORIZON
    return data.time[np.linspace(*ends, count).astype(int)]


def pretrained(name):
    """The pipeline, and a function from series to its nine deciles, ``(series, lead, decile)``."""
    if name == "chronos":
        # transformers would import it for nothing, and PyPI's build fails beside a CPU torch.
        sys.modules.setdefault("torchvision", None)
        from chronos import BaseChronosPipeline

        bolt = BaseChronosPipeline.from_pretrained("amazon/chronos-bolt-tiny")
        return bolt, lambda series: bolt.predict(series, HORIZON).mT
    from timesfm import TimesFM_2p5_200M_torch

    fm = TimesFM_2p5_200M_torch.from_pretrained(
        "google/timesfm-2.5-200m-pytorch", torch_compile=False
    )

    def deciles(series):  # from its continuous quantile head, about its median
        point, head, _ = fm.model.decode(HORIZON, series, torch.zeros_like(series, dtype=bool))
        head, median = head[:, :HORIZON], point[:, -1, :HORIZON, 5:6]
        return head[..., 1:] - head[..., 5:6] + median

    return fm, deciles


def around(data, starts, offsets):
    """``(variable, start, offset)``."""
    at = data.indexes["time"].get_indexer(starts.values)[:, None] + offsets
    return data.to_dataarray().values[:, at]


def stacked(ens, names, suffix=""):
    """``([member], variable, start, lead)``."""
    array = ens[[name + suffix for name in names]].to_dataarray()
    return array.transpose("number", ..., missing_dims="ignore").values


def member_coverage(members, truth):
    """Of each central interval, with the truth's rank spread evenly over its bin."""
    low, width = (members < truth).sum(0) / (len(members) + 1), 1 / (len(members) + 1)
    overlaps = (
        np.minimum(low + width, 0.5 + p / 2) - np.maximum(low, 0.5 - p / 2) for p in NOMINAL
    )
    return np.stack([overlap.clip(0) / width for overlap in overlaps])


def row(label, covered, crps=None):
    """``covered`` is ``(level, variable, start, lead)``."""
    pooled = np.abs(covered.mean((1, 2, 3)) - NOMINAL).mean()
    each = np.abs(covered.mean((2, 3)) - NOMINAL[:, None]).mean()
    score = "" if crps is None else f"{crps.mean():.4f}"
    print(
        f"| {label} | {pooled:.3f} | {each:.3f} | {covered[-1].mean():.1%} | {score} |", flush=True
    )


def head_row(deciles, truth):
    """Its quantiles are linear in the normal score between the deciles, and beyond them."""
    quantile = make_interp_spline(norm.ppf(NOMINAL), np.sort(deciles), k=1, axis=-1)
    levels = (np.arange(200) + 0.5) / 200
    miss = truth[..., None] - quantile(norm.ppf(levels))
    lower, upper = (np.moveaxis(quantile(norm.ppf(0.5 + s * NOMINAL / 2)), -1, 0) for s in (-1, 1))
    row(
        "The model's quantile head",
        (lower <= truth) & (truth <= upper),
        2 * miss * (levels - (miss < 0)),
    )


def papers_nu(raw, truth):
    """The whole ν at which samples are as far from the bare forecast as the truth is."""
    bare = raw([], 1)
    nus = np.array([1, 4])
    sizes = [np.linalg.norm(raw(Attention(nu, coherent=False), 1) - bare) for nu in nus]
    line = np.polyfit(np.log(sizes), np.log(nus), 1)
    return max(1, round(np.exp(np.polyval(line, np.log(np.linalg.norm(truth - bare))))))


def sciuq_rows(uq, data, past, test, truth, members, scored):
    names = list(data)
    began = time.perf_counter()
    uq = uq.calibrate(data, steps=HORIZON, times=past, members=members)
    print(f"{uq}\ncalibrate took {time.perf_counter() - began:.0f} s", file=sys.stderr)

    options = {"steps": HORIZON, "times": test, "members": scored}
    by_seed = [stacked(uq.forecast(data, seed=seed, **options), names) for seed in (0, 1)]
    row(
        "sciuq's members",
        member_coverage(np.concatenate(by_seed), truth),
        yardsticks.cross_seed_crps(*by_seed, truth),
    )
    edges = [name + side for name in names for side in ("_lower", "_upper")]
    bounds = dask.compute(*(uq.forecast(data, coverage=p, **options)[edges] for p in NOMINAL))
    inside = [
        (stacked(b, names, "_lower") <= truth) & (truth <= stacked(b, names, "_upper"))
        for b in bounds
    ]
    row("sciuq's bounds", np.stack(inside))


def compare(name, context, past, test, members, scored, peers_only):
    data, (pipeline, deciles) = read(), pretrained(name)
    names, leads = list(data), np.arange(1, HORIZON + 1)
    adapter = sciuq.adapters.Series(context=context)

    def raw(noise, count, times=past, seed=0):
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "These members are raw")
            uq = sciuq.wrap(pipeline, adapter, noise=noise)
            return stacked(
                uq.forecast(data, steps=HORIZON, times=times, members=count, seed=seed), names
            )

    print(
        "\n| Forecast | Calibration error | Series by series | 90% covers | CRPS |\n|---|---|---|---|---|"
    )
    truth = around(data, test, leads)
    if not peers_only:
        sciuq_rows(sciuq.wrap(pipeline, adapter), data, past, test, truth, members, scored)

    series = torch.tensor(around(data, test, np.arange(1 - context, 1))).float()
    head_row(
        np.stack([torch.cat([deciles(x) for x in of_one.split(64)]) for of_one in series]), truth
    )
    paper = Attention(papers_nu(raw, around(data, past, leads)), coherent=False)
    by_seed = [raw(paper, scored, test, seed) for seed in (0, 1)]
    row(
        f"`{paper}`",
        member_coverage(np.concatenate(by_seed), truth),
        yardsticks.cross_seed_crps(*by_seed, truth),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["chronos", "timesfm"])
    parser.add_argument("--context", type=int, default=512)
    parser.add_argument("--windows", type=int, default=120, help="to calibrate on, and to score")
    parser.add_argument("--members", type=int, help="to calibrate with")
    parser.add_argument("--scored", type=int, default=8, help="members for each of two seeds")
    parser.add_argument("--peers-only", action="store_true", help="skip sciuq's own rows")
    given = parser.parse_args()
    past, test = (windows(read(), month, 4, given.windows) for month in (12, 16))
    compare(given.model, given.context, past, test, given.members, given.scored, given.peers_only)
