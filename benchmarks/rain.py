"""Daily rain in the Balearic Islands: sciuq at its defaults, beside censored EMOS and climatology.

    python benchmarks/rain.py

There are two models. One is fitted to the amount, and predicts negative rain. The other is fitted to
its square root, and predicts exact zeros. Everything is fitted on 2007 and 2008, and scored on 2009
and 2010.
"""

import time

import downscaling
import numpy as np
import torch
import yardsticks
from censored_emos import CensoredEmos

import sciuq

MEMBERS, SEEDS = 20, (0, 1)
THRESHOLDS = (0.1, 10.0)
LEVELS = (np.arange(200) + 0.5) / 200
"""Of the quantiles from which every distribution's CRPS is integrated."""
RESAMPLES, BLOCK_DAYS = 2000, 10


def pinball_crps(quantiles, truth):
    """By day."""
    losses = (
        ((x > truth) - level) * (x - truth) for x, level in zip(quantiles, LEVELS, strict=True)
    )
    return 2 * sum(losses).mean(-1) / len(LEVELS)


def brier(chances, truth):
    """``(threshold, day)``."""
    return np.square(chances - (truth >= np.float32(THRESHOLDS)[:, None, None])).mean(-1)


def ratio(scores, peer):
    """With its 90% interval, by a block bootstrap over the test days."""
    sums = [np.add.reduceat(x, np.arange(0, len(x), BLOCK_DAYS)) for x in (scores, peer)]
    drawn = np.random.default_rng(0).integers(len(sums[0]), size=(RESAMPLES, len(sums[0])))
    low, high = np.quantile(sums[0][drawn].sum(1) / sums[1][drawn].sum(1), [0.05, 0.95])
    return f"{scores.sum() / peer.sum():.3f} ({low:.3f} to {high:.3f})"


def peers(model, past, test):
    """By name: the CRPS, then each Brier score, by day."""
    with torch.no_grad():
        before, now = (model(downscaling.model_inputs(x))[:, 0].numpy() for x in (past, test))
    seasons = [yardsticks.annual(x.indexes["sample"]) for x in (past, test)]
    record, truth = past.pr.values, test.pr.values
    emos = CensoredEmos.best(before, record, seasons[0])
    print(
        f"EMOS has {emos}. The bare model's mean absolute error: {np.abs(now - truth).mean():.3f}"
    )
    plain = CensoredEmos(before, record, seasons[0], power=2)
    frequencies = [(record >= np.float32(x)).mean(0, keepdims=True) for x in THRESHOLDS]

    def scored(peer):
        chances = np.array([peer.chance(now, seasons[1], x) for x in THRESHOLDS])
        return [
            pinball_crps(peer.quantiles(now, seasons[1], LEVELS), truth),
            *brier(chances, truth),
        ]

    return {
        "Climatology": [
            pinball_crps(np.quantile(record, LEVELS, axis=0), truth),
            *brier(np.array(frequencies), truth),
        ],
        "Plain censored EMOS": scored(plain),
        "Censored EMOS": scored(emos),
    }


def compare(model, past, test):
    began = time.perf_counter()
    uq = sciuq.wrap(model, downscaling.ADAPTER).calibrate(past)
    print(f"{uq}\ncalibrate took {time.perf_counter() - began:.0f} s")
    truth, scores = test.pr.values, peers(model, past, test)

    options = {"quantiles": LEVELS, "thresholds": {"pr": THRESHOLDS}}
    ens = uq.predict(test, members=0, **options).transpose(..., "sample", "point").compute()
    scores["sciuq"] = [
        pinball_crps(ens.pr_quantile.values, truth),
        *brier(ens.pr_probability.values, truth),
    ]
    by_seed = [
        uq.predict(test, members=MEMBERS, seed=seed).pr.transpose("number", ...).values
        for seed in SEEDS
    ]
    members_crps = yardsticks.cross_seed_crps(*by_seed, truth).mean(-1)

    print("\n| Forecast | CRPS, mm | Brier score, 0.1 mm | 10 mm |\n|---|---|---|---|")
    for name, row in scores.items():
        print(f"| {name} |", *(f"{x.mean():.4f} |" for x in row))
    pairs = zip(scores["sciuq"], scores["Censored EMOS"], strict=True)
    print("| sciuq over EMOS |", *(f"{ratio(*pair)} |" for pair in pairs))
    print(f"| its members over EMOS | {ratio(members_crps, scores['Censored EMOS'][0])} | | |")

    members, area = np.concatenate(by_seed), np.full(truth.shape[1], 1 / truth.shape[1])
    print(f"\nDry share: {(members == 0).mean():.3f}, observed {(truth == 0).mean():.3f}")
    print(f"Mean: {members.mean():.2f} mm, observed {truth.mean():.2f}")
    print(f"Values below zero: {(members < 0).sum()}")
    at_points, of_area = yardsticks.spread_skill(members, truth, area)
    print(f"Spread over skill: {at_points:.2f} at points, {of_area:.2f} for the area mean")
    ens = uq.predict(test, members=0, quantiles=yardsticks.QUANTILE_LEVELS, thresholds={"pr": 0.1})
    ens = ens.transpose(..., "sample", "point").compute()
    dry = 0, 0, 1 - ens.pr_probability.values[0]
    yardsticks.print_quantile_shares("rain", truth, members, ens.pr_quantile.values, area, [dry])


def main():
    periods = downscaling.periods()
    for power, fitted_to in ((1, "amount"), (2, "square root")):
        print(f"\n## The model of the {fitted_to}\n")
        model = downscaling.trained(periods["train"], power)
        compare(model, periods["calibrate"], periods["test"])


if __name__ == "__main__":
    main()
