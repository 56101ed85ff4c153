"""neuraloperator's models, from the real package, with random weights."""

import math

import numpy as np
import pytest
import torch
import xarray as xr
from neuralop import models
from neuralop.data.transforms.data_processors import DefaultDataProcessor
from neuralop.data.transforms.normalizers import UnitGaussianNormalizer
from neuralop.layers.gno_block import GNOBlock
from neuralop.layers.spectral_convolution import SpectralConv
from torch import nn
from toys import Function, check_family, randn, raw, seeded

import sciuq
from sciuq.adapters import NeuralOperator
from sciuq.noise import Attention, Levy, Quadrature

SMALL = {"in_channels": 2, "out_channels": 1, "hidden_channels": 4, "n_layers": 2}
GRAPH = {"gno_use_open3d": False, "gno_use_torch_scatter": False}
LATENT = torch.stack(torch.meshgrid(*[torch.linspace(0, 1, 3)] * 2, indexing="ij"), -1)


def sfno():
    pytest.importorskip("torch_harmonics", reason="needs the sphere extra")
    return models.SFNO((4, 4), **SMALL)


ON_GRIDS = {
    "FNO": lambda: models.FNO((4, 4), **SMALL),
    "TFNO": lambda: models.TFNO((4, 4), rank=0.5, **SMALL),
    "UNO": lambda: models.UNO(
        **SMALL,
        lifting_channels=8,
        projection_channels=8,
        uno_out_channels=[4, 4],
        uno_n_modes=[[4, 4]] * 2,
        uno_scalings=[[1, 1]] * 2,
        horizontal_skips_map={},
        channel_mlp_skip="linear",
    ),
    "SFNO": sfno,
    "CNN": lambda: nn.Sequential(nn.Conv2d(2, 4, 3, padding=1), nn.GELU(), nn.Conv2d(4, 1, 1)),
}


def built(make):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return make().eval()


def steady(**sizes):
    values = randn(4, 12, *sizes.values()).numpy()
    return xr.Dataset(
        {name: (("sample", *sizes), x) for name, x in zip("kfuv", values, strict=True)}
    )


def last(data, *names):
    return torch.from_numpy(np.stack([data[name].values[-1] for name in names]))[None]


def assert_bare(forecast, expected):
    np.testing.assert_array_equal(forecast, expected.detach().squeeze())


@pytest.mark.parametrize("kind", ON_GRIDS)
def test_models_on_grids(kind, tmp_path):
    model, data = built(ON_GRIDS[kind]), steady(x=8, y=8)
    noise = None if kind in ("FNO", "CNN") else Quadrature(100)
    bare = check_family(model, sciuq.Channels(["k", "f"], ["u"]), data, tmp_path, noise=noise)
    assert bare.u.dims == ("x", "y")
    assert_bare(bare.u, model(last(data, "k", "f")))


def test_a_data_processor_is_applied_though_left_in_training_mode(tmp_path):
    def normalizer(mean, std):
        return UnitGaussianNormalizer(torch.tensor(mean), torch.tensor(std), eps=0)

    processor = DefaultDataProcessor(normalizer(1.0, 2.0), normalizer(10.0, 4.0))
    model, data = built(ON_GRIDS["FNO"]), steady(x=8, y=8)
    adapter = NeuralOperator(["k", "f"], ["u"], processor=processor)
    bare = check_family(model, adapter, data, tmp_path, noise=Quadrature(100))
    assert_bare(bare.u, model((last(data, "k", "f") - 1) / 2) * 4 + 10)
    assert processor.training
    with pytest.raises(ValueError, match="needs processor"):
        sciuq.load(tmp_path / "saved", model)


@pytest.mark.parametrize("noise", [Attention(1), Levy(4)], ids=str)
def test_codano_has_its_attention_sampled(tmp_path, noise):
    per_layer = {"n_modes": [[4, 4]], "n_heads": [2], "per_layer_scaling_factors": [[1, 1]]}
    model = built(
        lambda: models.CODANO(
            **per_layer,
            **{"lifting_channels": 4, "hidden_variable_codimension": 4, "projection_channels": 4},
            **{"use_positional_encoding": True, "positional_encoding_dim": 2},
            positional_encoding_modes=[4, 4],
            attention_scaling_factors=[1],
            variable_ids=["k", "f"],
            static_channel_dim=1,
            n_layers=1,
        )
    )
    data = steady(x=8, y=8).assign(wall=lambda d: d.k[0] > 0)
    adapter = NeuralOperator(["k", "f"], ["u", "v"], static=["wall"])
    bare = check_family(model, adapter, data, tmp_path, noise=noise)
    wall = torch.from_numpy(data.wall.values).float()[None, None]
    assert_bare(bare.v, model(last(data, "k", "f"), wall, ["k", "f"])[:, 1])


@pytest.mark.parametrize("moving", [False, True], ids=["one mesh", "a mesh a sample"])
def test_gino(tmp_path, moving):
    options = {
        "gno_coord_dim": 2,
        "in_gno_radius": 0.6,
        "out_gno_radius": 0.6,
        "fno_in_channels": 2,
    }
    options |= {"fno_n_modes": (2, 2), "fno_hidden_channels": 4, "fno_n_layers": 1}
    options |= {"in_gno_channel_mlp_hidden_layers": [4], "out_gno_channel_mlp_hidden_layers": [4]}
    model = built(lambda: models.GINO(2, 1, **options, **GRAPH))
    places = randn(2, 12, 10).sigmoid().numpy()
    coords = {
        n: (("sample", "point"), p) if moving else ("point", p[-1])
        for n, p in zip("xy", places, strict=True)
    }
    data = steady(point=10).assign_coords(coords)
    adapter = NeuralOperator(["k", "f"], ["u"], coords=["x", "y"], latent=LATENT)
    bare = check_family(model, adapter, data, tmp_path, noise=Quadrature(30))
    points = torch.from_numpy(places[:, -1].T)[None]
    assert_bare(bare.u, model(points, LATENT[None], points, last(data, "k", "f").mT))
    np.testing.assert_array_equal(bare.x, places[0, -1])
    assert "3 integral" in repr(restored(tmp_path, model, data))


def restored(folder, model, data):
    uq = sciuq.load(folder / "saved", model)
    uq.predict(data, members=2).compute()
    return uq


def wave(points):
    return torch.cos(torch.arange(points) * 2 * math.pi / points).add(2).view(1, 1, -1)


@pytest.mark.slow
def test_quadrature_is_unbiased_and_has_one_spread_at_any_resolution():
    layer, spreads = built(lambda: SpectralConv(1, 1, (4,))), []
    for points in (16, 128):
        members = raw(sciuq.wrap(layer, noise=Quadrature(50)).sample, wave(points), members=1500)
        error = members.mean(0) - layer(wave(points))
        assert (error.abs() < 4.5 * members.std(0) / math.sqrt(1500)).all()
        spreads.append(members.var(0).mean().sqrt().item())
    assert spreads[0] == pytest.approx(spreads[1], rel=4 / math.sqrt(1500))


def test_quadrature_has_poisson_variance():
    mean = Function(lambda x: torch.fft.rfft2(x * mean.gain, norm="forward")[..., 0, 0].real)
    mean.gain = nn.Parameter(torch.ones(1))
    members = raw(
        sciuq.wrap(mean, noise=Quadrature(25)).sample, torch.ones(2000, 1, 6, 6), members=1
    )
    assert members.std().item() == pytest.approx(1 / 5, rel=4 / math.sqrt(4000))


def test_quadrature_is_unbiased_in_a_neighbour_sum_with_a_nonlinear_kernel():
    options = {"use_open3d_neighbor_search": False, "use_torch_scatter_reduce": False}
    block = built(lambda: GNOBlock(1, 1, 2, 0.5, "nonlinear", channel_mlp_layers=[4], **options))
    points, features = randn(12, 2).sigmoid(), 3 * randn(1, 12, 1)
    model = Function(lambda f: block(points, points[:2], f))
    model.block = block
    members = raw(sciuq.wrap(model, noise=Quadrature(12)).sample, features, members=500)
    assert members.std(0).min() > 0
    assert ((members.mean(0) - model(features)).abs() < 4 * members.std(0) / math.sqrt(500)).all()


def test_steady_cases_are_keyed_by_label_and_scored_by_label():
    data = steady(x=8, y=8).assign_coords(sample=list("abcdefghijkl"), kind=("sample", [0, 1] * 6))
    adapter = sciuq.Channels(["k", "f"], ["u"])
    layer = built(lambda: SpectralConv(2, 1, (4, 4), bias=False))
    uncalibrated = sciuq.wrap(layer, adapter, noise=Quadrature(100))
    uq = uncalibrated.calibrate(data)
    whole, part = (uq.predict(d[["k", "f"]]).compute() for d in (data, data.sel(sample=["e", "b"])))
    assert whole.u.dims == ("sample", "number", "x", "y")
    # Another batch may round a raw member otherwise, by some units of float32's last digit, and the
    # calibration inflates that with the noise. This layer's noise is about as large as its error, so
    # the tolerance has room for 16 such units. An untrained FNO's is inflated over 2,000 times.
    tolerance = 1e-4
    members = raw(uncalibrated.predict, data)
    inflation = (whole.u_spread / members.u_spread).max()
    rounding = np.spacing(np.abs(members.u.values).max())
    assert 16 * rounding * inflation < tolerance
    xr.testing.assert_allclose(part, whole.sel(sample=["e", "b"]), atol=tolerance)
    by_kind = sciuq.verify(whole, data.isel(sample=slice(None, None, -1)), by="kind")
    xr.testing.assert_allclose(
        by_kind.sel(kind=1, drop=True), sciuq.verify(whole.isel(sample=slice(1, None, 2)), data)
    )
    with pytest.warns(sciuq.exceptions.ExtrapolationWarning, match="pooled"):
        assert uq.predict(steady(x=16, y=16)).u_spread.min() > 0


def test_steady_and_timed_problems_are_told_apart(data):
    model = seeded(nn.Conv2d(1, 1, 1))
    with pytest.raises(ValueError, match="has no step"):
        sciuq.wrap(model, sciuq.Channels(["a"])).forecast(data, steps=1)
    with pytest.raises(ValueError, match=r"along 'sample'.*give the adapter a step"):
        sciuq.wrap(model, sciuq.Channels(["a"])).calibrate(data)
    with pytest.raises(ValueError, match="Use forecast"):
        sciuq.wrap(model, sciuq.Channels(["a"], step="1D")).predict(data)
    with pytest.raises(ValueError, match=r"adapters\.NeuralOperator"):
        sciuq.wrap(built(ON_GRIDS["FNO"])).predict(steady(x=8, y=8))
