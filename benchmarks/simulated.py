"""Simulated global fields and untrained models, for the benchmarks of speed and memory."""

import dask.array as da
import numpy as np
import pandas as pd
import torch
import xarray as xr

import sciuq
from sciuq.examples import GridTransformer

NOISE = [sciuq.noise.Attention(4), sciuq.noise.Initial(0.1, "field"), sciuq.noise.Residual(0.5)]
"""The kinds that ``calibrate`` chooses for a transformer, at fixed amplitudes."""


def fields(times, shape, count):
    """Lazy white noise, which compresses worse than weather does."""
    coords = {
        "time": pd.date_range("2020", periods=times, freq="6h"),
        "latitude": np.linspace(90, -90, shape[0]),
        "longitude": np.linspace(0, 360, shape[1], endpoint=False),
    }
    rng, size = da.random.default_rng(0), (times, *shape)
    arrays = (rng.standard_normal(size, (1, *shape), dtype=np.float32) for _ in range(count))
    return xr.Dataset({name: (tuple(coords), x) for name, x in zip("abcdefgh", arrays)}, coords)  # noqa: B905


def atmosphere(times, shape):
    surface, levels = fields(times, shape, 5), np.linspace(100, 1000, 13)
    rng, size = da.random.default_rng(1), (times, len(levels), *shape)
    dims = "time", "level", "latitude", "longitude"
    aloft = {
        name: (dims, rng.standard_normal(size, (1, *size[1:]), dtype=np.float32))
        for name in "fghij"
    }
    return surface.assign_coords(level=levels).assign(aloft)


def transformer(shape, count, **sizes):
    torch.manual_seed(0)
    return GridTransformer(count, count, shape, **sizes).eval()


def calibrated(model, data, steps, cases=12, **options):
    uq = sciuq.wrap(model, sciuq.Channels(list(data), step="6h"), **{"noise": NOISE} | options)
    return uq.calibrate(data, steps=steps, times=data.time[:cases], members=2)
