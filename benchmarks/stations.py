"""Lévy attention beside softmax attention and MC dropout, on raw station reports.

    python benchmarks/stations.py

Each seed trains the recipe's model three times on January to August: as it is, with softmax
attention, and with softmax attention and dropout. Scales and bounds are fitted on September and
October, and scored on November and December. Some bounds then follow the cases that have ended.
"""

import argparse
from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np
import torch
import xarray as xr
import yardsticks
from scipy.optimize import minimize_scalar
from scipy.stats import spearmanr
from torch import nn

import sciuq
from sciuq.data import read_yaml
from sciuq.examples import StationModel, station_cases, train
from sciuq.nn import log_phi
from sciuq.recipe import Job, Recipe, load_weights, save_weights

RECIPE, DROPOUT = Path("recipes/stations.yaml"), 0.1
CASES, DRAWN_CASES = 300, 75  # Draws are dear, so they meet the closed form on fewer cases.
DAY, FORTNIGHT = 5, 70  # in cases
DENSE, THINNED, SHARES = 0.6, 0.15, (0.6, 0.3, 0.15, 0.06)


class Softmax(nn.MultiheadAttention):
    def forward(self, *args, positions, channels, **options):
        return super().forward(*args, **options)


def with_softmax(model, dropout):
    for block in model.blocks:
        sizes = block.attention.embed_dim, block.attention.num_heads
        block.attention = Softmax(*sizes, dropout, batch_first=True)
        block.mlp.insert(3, nn.Dropout(dropout)).append(nn.Dropout(dropout))
    return model


def trained(job, kind, seed):
    torch.manual_seed(seed)
    model = StationModel(**job.recipe.model.arguments)
    model = model if kind == "levy" else with_softmax(model, DROPOUT * (kind == "dropout"))
    if not (weights := Path("out/stations", f"{kind}-{seed}.safetensors")).exists():
        options = job.recipe.model.train.model_dump(
            include={"updates", "batch_size", "weight_decay"}
        )
        train(model, job.adapter, job.parts["train"], **options)
        weights.parent.mkdir(parents=True, exist_ok=True)
        save_weights(model, weights)
    load_weights(model, weights)
    return model.eval()


class Part:
    """Cases from one of the recipe's periods, with this share of their reports given."""

    def __init__(self, section, share, cases=CASES):
        options = section.source.arguments | {"samples": cases, "kept": (share, share)}
        self.data = station_cases(**options)
        names = "reported", "given", "hour", "station"
        self.x = torch.tensor(np.stack([self.data[name] for name in names], 1)).nan_to_num()
        self.asked = self.data.given.values == 0
        self.truth = self.data.temperature.values[self.asked]

    @torch.no_grad()
    def errors(self, model):
        return (
            torch.cat([model(x) for x in self.x.split(25)]).numpy()[:, 0][self.asked] - self.truth
        )

    def signals(self, model):
        """σ over all the heads and layers, and the same from disagreement or evidence alone."""
        outs = defaultdict(list)

        def read(layer, *args, need_weights, **options):
            outs[layer].append(out := layer.read(*args, **options))
            return out.mean, None

        self._through(model, read)
        evidence, disagreement, sigma = (
            torch.cat([torch.cat([out[i] for out in of_layer]) for of_layer in outs.values()], 1)
            for i in (1, 2, 3)
        )
        squares = {
            "σ": sigma**2,
            "disagreement": disagreement,
            "evidence": log_phi(evidence.log()).exp(),
        }
        return {name: x.mean(1).sqrt().numpy()[self.asked] for name, x in squares.items()}

    def draws(self, model, count):
        def sample(layer, *args, need_weights, **options):
            return layer.sample(*args, **options), None

        return np.stack([self._through(model, sample) for _ in range(count)])

    def _through(self, model, attend):
        for block in model.blocks:
            block.attention.forward = partial(attend, block.attention)
        errors = self.errors(model)
        for block in model.blocks:
            del block.attention.forward
        return errors


def best_scale(score):
    return np.exp(minimize_scalar(lambda x: score(np.exp(x)), bounds=(-5, 8)).x)


def crps_of_draws(draws, scale):
    """Fair, with the draws stretched about their mean."""
    errors, count = draws.mean(0) + scale * (draws - draws.mean(0)), len(draws)
    ranks = (2 * np.arange(count) - count + 1) / (count * (count - 1))
    return np.abs(errors).mean() - (ranks @ np.sort(errors, 0)).mean()


def ranking(signal, errors):
    return spearmanr(signal, np.abs(errors)).statistic


def compared(models, test):
    levy, rows = models["levy"], {}
    errors = {kind: test.errors(model) for kind, model in models.items()}
    rmse = {kind: np.sqrt(np.mean(x**2)) for kind, x in errors.items()}
    rows["RMSE, °C: Lévy"], rows["RMSE: softmax"] = rmse["levy"], rmse["softmax"]
    rows["RMSE: softmax with dropout"] = rmse["dropout"]
    rows["Lévy's over the better of those"] = rmse["levy"] / min(rmse["softmax"], rmse["dropout"])

    passes = np.stack([test.errors(models["dropout"].train()) for _ in range(20)])
    models["dropout"].eval()
    rows["Ranking of errors: σ"] = ranking(test.signals(levy)["σ"], errors["levy"])
    rows["Ranking: 20 passes of MC dropout"] = ranking(passes.std(0), passes.mean(0))
    return rows


def conformal_on_sigma(levy, past, test):
    def coverage(known, new):
        return np.mean(new <= np.quantile(known, 0.9 * (1 + 1 / len(known))))

    before, after = (
        (np.abs(part.errors(levy)) / part.signals(levy)["σ"]).reshape(CASES, -1)
        for part in (past, test)
    )
    # A case shares reports with the one before it, so that one is left out.
    both = np.concatenate([before, after])
    rolling = [coverage(both[: CASES + i - 1][-FORTNIGHT:], new) for i, new in enumerate(after)]
    return {
        "Coverage of 90% conformal bounds on σ: fixed": coverage(before, after),
        "The same, from the fortnight before each case": np.mean(rolling),
    }


def calibrated(levy, job, data):
    """The single pass does not depend on the noise, so none is tuned."""
    return sciuq.wrap(levy, job.adapter, noise=sciuq.noise.Initial(0.5)).calibrate(data, members=2)


def single_pass(levy, uq, for_any_share, test):
    def issue(uq, data=test.data):
        return uq.predict(data, members=0, coverage=0.9).compute()

    def coverage(ens):
        return sciuq.verify(ens, test.data).temperature_coverage.item()

    fixed, issued = issue(uq), []
    for first in range(0, CASES, DAY):
        if issued:
            over = test.data.isel(sample=slice(first - 1))
            uq = uq.update(over, issued=xr.concat(issued[-2:], "sample"))
        issued.append(issue(uq, test.data.isel(sample=slice(first, first + DAY))))
    spread = fixed.temperature_spread.values[test.asked]
    return {
        "`members=0`: ranking": ranking(spread, test.errors(levy)),
        "`members=0`: CRPS": sciuq.verify(fixed, test.data).temperature_crps.item(),
        "`members=0`: coverage": coverage(fixed),
        "The same, with a daily `update`": coverage(xr.concat(issued, "sample")),
        "The same, calibrated on 5 to 70% given, with no update": coverage(issue(for_any_share)),
    }


def against_draws(levy, past, test):
    def closed_form(part):
        errors, sigma = part.errors(levy), part.signals(levy)["σ"]
        return lambda scale: yardsticks.gaussian_crps(errors, scale * sigma).mean()

    stretch = best_scale(partial(crps_of_draws, past.draws(levy, 10)))
    return {
        "CRPS, °C: closed form": closed_form(test)(best_scale(closed_form(past))),
        "CRPS: 50 draws": crps_of_draws(test.draws(levy, 50), stretch),
    }


def table(corner, columns):
    """Each column is a list of rows by seed. A cell is their mean and deviation."""
    print(f"\n| {corner} | {' | '.join(columns)} |\n{'|---' * (1 + len(columns))}|")
    for label in next(iter(columns.values()))[0]:
        cells = ([rows[label] for rows in by_seed] for by_seed in columns.values())
        print(f"| {label} | {' | '.join(f'{np.mean(x):.3f} ± {np.std(x):.3f}' for x in cells)} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    job = Job(recipe := read_yaml(RECIPE, Recipe), RECIPE.parent)
    tests = {share: Part(recipe.forecast, share) for share in SHARES}
    pasts = {share: Part(recipe.calibrate, share) for share in (DENSE, THINNED)}
    main_rows, alone = defaultdict(list), defaultdict(list)
    for seed in range(parser.parse_args().seeds):
        models = {kind: trained(job, kind, seed) for kind in ("levy", "softmax", "dropout")}
        for_any_share = calibrated(levy := models["levy"], job, job.parts["calibrate"])
        torch.manual_seed(seed)
        for share, test in tests.items():
            errors, signals = test.errors(levy), test.signals(levy)
            alone[f"{share:.0%}"].append({name: ranking(x, errors) for name, x in signals.items()})
            if past := pasts.get(share):
                few = (Part(x, share, DRAWN_CASES) for x in (recipe.calibrate, recipe.forecast))
                rows = compared(models, test) | against_draws(levy, *few)
                rows |= conformal_on_sigma(levy, past, test)
                rows |= single_pass(levy, calibrated(levy, job, past.data), for_any_share, test)
                main_rows[f"{share:.0%}"].append(rows)
    table("Reports given", main_rows)
    table("Ranking of errors, by the reports given", alone)


if __name__ == "__main__":
    main()
