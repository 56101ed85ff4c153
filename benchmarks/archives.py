"""`sciuq.calibrate` at its defaults, beside its peers, on archives with no model.

    python benchmarks/archives.py frankfurt northwest stations

The peers share no code with sciuq. Every distribution is scored from 200 of its quantiles.
"""

import argparse

import numpy as np
import pandas as pd
import torch
import xarray as xr
import yardsticks
from scipy.optimize import isotonic_regression, minimize
from scipy.special import logit, ndtri

import sciuq
from sciuq.examples import simulate_archive, simulate_observations

LEVELS = (np.arange(200) + 0.5) / 200
OBSERVED = yardsticks.DATA / "observed"
MODELS = ["CMCG", "ETA", "GASP", "GFS", "JMA", "NGPS", "TCWB", "UKMO"]
METHODS = {"sciuq": None, "sciuq's `emos`": "emos", "sciuq's `idr`": "idr"}


def crps(quantiles, truth):
    """From quantiles along the first axis."""
    errors = np.moveaxis(quantiles - truth, 0, -1)
    return 2 * (((errors > 0) - LEVELS) * errors).mean(-1)


def raw_crps(members, truth):
    """Of the members' own distribution, along the first axis."""
    return np.abs(members - truth).mean(0) - np.abs(members - members[:, None]).mean((0, 1)) / 2


def sciuq_rows(past, truth, new, name, scored):
    """Each method's CRPS and coverage. ``scored`` takes an array to the values that are scored."""
    rows = {}
    for label, method in METHODS.items():
        calibration = sciuq.calibrate(past, truth, method=method)
        ens = calibration.apply(new, members=0, coverage=0.9, quantiles=LEVELS).compute()
        rows[label] = [scored(ens[f"{name}_{kind}"]) for kind in ("quantile", "lower", "upper")]
        if method is None:
            print(calibration)
    return rows


def table(raw, peers, own, truth):
    scores = {label: crps(quantiles, truth) for label, quantiles in peers.items()}
    best = min(scores.values(), key=np.mean)
    print("\n| Forecast | CRPS | Over the best peer's | 90% bounds cover |\n|---|---|---|---|")
    print(f"| Raw | {raw.mean():.3f} | {raw.mean() / best.mean():.3f} | |")
    rows = {label: (x, x[9:11].mean(0), x[-11:-9].mean(0)) for label, x in peers.items()} | own
    for label, (quantiles, lower, upper) in rows.items():
        score, covered = crps(quantiles, truth).mean(), np.mean((lower <= truth) & (truth <= upper))
        print(f"| {label} | {score:.4f} | {score / best.mean():.3f} | {covered:.1%} |")
    print()


def censored_emos(past, truth, new):
    """A censored logistic in the square root, by the CRPS in mm. Each holds the members, then `tp_hres`."""

    def terms(forecasts):
        roots = torch.tensor(forecasts, dtype=torch.float64).clip(0).sqrt()
        return torch.stack([roots[0] * 0 + 1, roots[:-1].mean(0), roots[-1]]), roots[:-1].std(0)

    def quantiles(forecasts, levels):
        of_mean, spread = terms(forecasts)
        scale = (slopes[3] + slopes[4] * (spread + 0.05).log()).exp()
        return (slopes[:3] @ of_mean + scale * torch.tensor(logit(levels))[:, None]).relu() ** 2

    def loss():
        optimizer.zero_grad()
        errors = quantiles(past, LEVELS) - torch.tensor(truth)
        value = (((errors > 0).double() - torch.tensor(LEVELS)[:, None]) * errors).mean()
        value.backward()
        return value

    slopes = torch.tensor([0, 1, 0, -1, 0], dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.LBFGS([slopes], max_iter=200, line_search_fn="strong_wolfe")
    optimizer.step(loss)
    return quantiles(new, LEVELS).detach().numpy()


def idr(past, truth, new):
    """Isotonic distributional regression on one forecast, with the distributions interpolated."""
    forecasts, classes, counts = np.unique(past, return_inverse=True, return_counts=True)
    thresholds = np.unique(truth)
    shares = (np.bincount(classes, truth <= x) / counts for x in thresholds)
    chances = [isotonic_regression(x, weights=counts, increasing=False).x for x in shares]
    chances = np.array([np.interp(new, forecasts, x) for x in chances])
    return np.array([thresholds[(chances >= level).argmax(0)] for level in LEVELS])


def frankfurt(last_year=2014, scored_to=None):
    forecasts = xr.open_dataset(OBSERVED / "frankfurt_rain_forecast.nc").load()
    gauge = xr.open_dataset(OBSERVED / "frankfurt_rain_observed.nc").load()
    past = forecasts.sel(time=slice(str(last_year)))
    new = forecasts.sel(time=slice(str(last_year + 1), scored_to))
    before, now = (np.vstack([x.tp.values[..., 0].T, x.tp_hres.values.T]) for x in (past, new))
    record, truth = (
        gauge.tp.sel(time=x.time + x.prediction_timedelta[0]).values for x in (past, new)
    )
    peers = {
        "Censored EMOS": censored_emos(before, record, now),
        "IDR": idr(before.mean(0), record, now.mean(0)),
    }
    own = sciuq_rows(past, gauge, new, "tp", lambda x: x.squeeze().transpose(..., "time").values)
    table(raw_crps(now, truth), peers, own, truth)


def gaussian_emos(past, new, by_station):
    """By the CRPS. Station biases are the mean errors, shrunk by the count that is best in a later week."""

    def biases(rows, count):
        errors = (rows.observation - rows[MODELS].mean(axis=1)).groupby(rows.station)
        pooled = errors.sum().sum() / len(rows)
        return pooled + (errors.sum() - pooled * errors.size()) / (errors.size() + count), pooled

    def corrected(rows, fitted_on, count):
        own, pooled = biases(fitted_on, count)
        return rows[MODELS].mean(axis=1) + by_station * rows.station.map(own).fillna(pooled)

    weeks = past.date.rank(method="dense").sub(1) // 6

    def held_out(count):
        parts = [corrected(past[weeks == x], past[weeks != x], count) for x in weeks.unique()]
        return pd.concat(parts).loc[past.index]

    count = min(
        (0.5, 1, 2, 3, 5, 10, 20), key=lambda x: (held_out(x) - past.observation).abs().mean()
    )

    def parameters(slopes, mean, rows):
        location = mean + slopes[0] + slopes[1] * (mean - past.observation.mean()) / 5
        return location.values, np.hypot(slopes[2], slopes[3] * rows[MODELS].std(axis=1)).values

    def loss(slopes, mean):
        location, scale = parameters(slopes, mean, past)
        return yardsticks.gaussian_crps(past.observation.values - location, scale).mean()

    slopes = minimize(loss, [0, 0, 2, 1], (held_out(count),)).x
    location, scale = parameters(slopes, corrected(new, past, count), new)
    return location + scale * ndtri(LEVELS)[:, None]


def northwest(first_scored=2004020100, last_scored=2004030100):
    rows = pd.read_csv(OBSERVED / "northwest_t2m.csv.xz")
    rows["station"] = rows.station.str.strip()
    past, new = rows[rows.date < first_scored], rows[rows.date.between(first_scored, last_scored)]
    peers = {
        "Pooled EMOS": gaussian_emos(past, new, by_station=False),
        "EMOS with shrunken station biases": gaussian_emos(past, new, by_station=True),
    }

    lead = pd.Timedelta("48h")
    data = sciuq.open_dataset(OBSERVED / "northwest_t2m.csv.xz").load()
    models = data[MODELS].to_dataarray("model").expand_dims(prediction_timedelta=[lead])
    forecasts = models.assign_coords(time=data.time - lead).to_dataset(name="t2m")
    starts = [pd.to_datetime(x.date.astype(str), format="%Y%m%d%H") - lead for x in (past, new)]
    at = {
        "time": xr.DataArray(starts[1].values),
        "station": xr.DataArray(new.station.to_numpy(str)),
    }
    own = sciuq_rows(
        forecasts.sel(time=starts[0].unique()),
        data[["observation"]].rename(observation="t2m"),
        forecasts.sel(time=starts[1].unique()),
        "t2m",
        lambda x: x.squeeze().sel(at).transpose(..., "dim_0").values,
    )
    truth = new.observation.values
    table(raw_crps(new[MODELS].values.T, truth), peers, own, truth)


def stations():
    """One simulated run on a grid, and 100 stations with their own biases and 20% gaps."""
    forecasts, truth = simulate_archive(1095), simulate_observations(1095, stations=120)
    known, unseen = truth.isel(station=slice(100)), truth.isel(station=slice(100, None))
    new = forecasts.sel(time=slice("2002", None))
    calibration = sciuq.calibrate(forecasts.sel(time="2001"), known)
    print(calibration)
    print("\n| Stations | Coverage | Spread/skill | Of area means | Biases, K: raw | Calibrated |")
    print("|---|---|---|---|---|---|")
    for label, observed in (("100 in the calibration", known), ("20 new ones", unseen)):
        ens = calibration.apply(new, coverage=0.9, stations=observed).compute()
        scores = sciuq.verify(ens, observed).mean()
        valid = observed.t2m.sel(time=new.time + new.prediction_timedelta).drop_vars("time")
        raw = new.t2m.interp(latitude=observed.latitude, longitude=observed.longitude)
        biases = ((x - valid).mean(["time", "prediction_timedelta"]) for x in (raw, ens.t2m_mean))
        print(
            f"| {label} | {scores.t2m_coverage:.1%} | {scores.t2m_spread_skill:.2f} |",
            f"{scores.t2m_area_spread_skill:.2f} |",
            *(f"{np.sqrt((bias**2).mean()):.2f} |" for bias in biases),
        )


if __name__ == "__main__":
    problems = {problem.__name__: problem for problem in (frankfurt, northwest, stations)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("problems", nargs="+", choices=problems)
    for chosen in parser.parse_args().problems:
        problems[chosen]()
