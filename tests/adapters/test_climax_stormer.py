"""Neither is on PyPI, so stand-ins have their signatures. The real ones run where they are installed."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from toys import Mixer, check_family, from_greenwich, globe, raw

import sciuq
from sciuq.noise import Attention

NAMES = ["land_sea_mask", "lattitude", "2m_temperature", "geopotential_500"]
MEAN = dict(zip(NAMES, np.array([[0.5], [0], [1], [2]]), strict=True))
STD = dict(zip(NAMES, np.array([[0.5], [50], [2], [4]]), strict=True))


class ClimaX(nn.Module):
    def __init__(self):
        super().__init__()
        self.mixer = Mixer(4, 4)

    def forward(self, x, y, lead_times, variables, out_variables, metric, lat):
        assert (variables, metric) == (NAMES, None)
        every = (
            self.mixer(x) + lead_times.view(-1, 1, 1, 1) + torch.arange(x.shape[2]).to(x)[:, None]
        )
        return None, every[:, [NAMES.index(name) for name in out_variables]]


class Stormer(nn.Module):
    patch_size = 4

    def __init__(self):
        super().__init__()
        self.mixer = Mixer(4, 4)

    def forward(self, x, variables, time_interval):
        assert (variables, x.shape[2] % self.patch_size) == (NAMES, 0)
        return (
            self.mixer(x) * time_interval.view(-1, 1, 1, 1)
            + torch.arange(x.shape[2]).to(x)[:, None]
        )


@pytest.fixture
def era5():
    data = globe(16, ["t2m"], ["z"])
    return data.assign(lsm=(data.t2m.isel(time=0, drop=True) > 0) * 1.0)


def scaled(data, time):
    now = from_greenwich(data).isel(time=time)
    fields = (now.lsm, now.latitude + 0 * now.lsm, now.t2m, now.z.sel(level=500))
    parts = [(x.values - MEAN[name]) / STD[name] for name, x in zip(NAMES, fields, strict=True)]
    return torch.tensor(np.stack(parts)[None]).float()


def test_climax_predicts_each_lead_directly(era5, tmp_path):
    model = ClimaX().eval()
    adapter = sciuq.adapters.ClimaX(NAMES, ["geopotential_500"], step="6h", mean=MEAN, std=STD)
    bare = check_family(model, adapter, era5, tmp_path, steps=3, noise=Attention())
    for lead, hours in enumerate([6, 12, 18]):
        arguments = torch.tensor([hours / 100]), NAMES, NAMES[3:], None, None
        expected = model(scaled(era5, -4), None, *arguments)[1][0, 0].detach() * 4 + 2
        np.testing.assert_allclose(bare.geopotential_500[lead], expected, atol=1e-4)
    assert "ClimaX(['land_sea_mask'" in repr(sciuq.load(tmp_path / "saved", model))


def test_stormer_adds_scaled_increments(era5, tmp_path):
    model, steps = Stormer().eval(), {NAMES[2]: np.array([0.1]), NAMES[3]: np.array([0.3])}
    adapter = sciuq.adapters.Stormer(
        NAMES, step="6h", mean=MEAN, std=STD, increment_std=steps, static=NAMES[:2]
    )
    bare, x = (
        check_family(model, adapter, era5, tmp_path, steps=2, noise=Attention()),
        scaled(era5, -3),
    )
    for lead in range(2):
        padded = torch.cat([torch.zeros(1, 4, 3, 16), x], dim=2)
        change = model(padded, NAMES, torch.tensor([0.6]))[:, :, 3:].detach()
        x = x + change * torch.tensor([0, 0, 0.1 / 2, 0.3 / 4]).view(4, 1, 1)
        np.testing.assert_allclose(bare.geopotential_500[lead], x[0, 3] * 4 + 2, atol=1e-4)
    assert "Stormer(['2m_temperature'" in repr(sciuq.load(tmp_path / "saved", model))


def test_the_error_without_an_adapter_names_the_right_one(era5):
    with pytest.raises(ValueError, match=r"adapters\.Stormer"):
        sciuq.wrap(Stormer().eval()).forecast(era5, steps=1)


def refilled(kind, *args, **options):
    """Small, and with every weight random, since many start at zero."""
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = kind(*args, depth=2, num_heads=2, **options)
        for weight in model.parameters():
            weight.normal_(std=0.3)
    return model.eval()


def test_climax_itself(era5, monkeypatch):
    arch = pytest.importorskip("climax.arch", reason="needs ClimaX: see docs/models.md")
    monkeypatch.setattr(np, "float", float, raising=False)  # NumPy has dropped the name.
    model = refilled(arch.ClimaX, NAMES, [8, 16], embed_dim=16)
    data = era5.isel(latitude=slice(8))
    adapter = sciuq.adapters.ClimaX(NAMES, ["geopotential_500"], step="6h", mean=MEAN, std=STD)
    bare = raw(sciuq.wrap(model, adapter, noise=[]).forecast, data, steps=2, members=1).squeeze()
    _, own = model(scaled(data, -1), None, torch.tensor([0.12]), NAMES, NAMES[3:], None, None)
    np.testing.assert_allclose(bare.geopotential_500[1], own[0, 0].detach() * 4 + 2, atol=1e-4)
    sampled = raw(sciuq.wrap(model, adapter, noise=Attention()).forecast, data, steps=1, members=2)
    assert sampled.geopotential_500_spread.mean() > 0


def test_stormer_itself_with_pytorchs_attention_for_that_of_xformers(era5, monkeypatch):
    pytest.importorskip("stormer", reason="needs Stormer: see docs/models.md")

    def attention(*tensors, attn_bias):
        return F.scaled_dot_product_attention(*(x.transpose(1, 2) for x in tensors)).transpose(1, 2)

    operators = SimpleNamespace(memory_efficient_attention=attention, unbind=torch.unbind)
    monkeypatch.setitem(sys.modules, "xformers.ops", operators)
    from stormer.models.hub import stormer
    from stormer.models.iterative_module import GlobalForecastIterativeModule
    from torchvision.transforms import Normalize

    model = refilled(stormer.Stormer, [9, 16], NAMES, hidden_size=16)
    steps = dict(zip(NAMES, [1.0, 1.0, 0.1, 0.3], strict=True))
    own = GlobalForecastIterativeModule(model)
    mean, std = (np.concatenate(list(x.values())) for x in (MEAN, STD))
    own.set_transforms(
        Normalize(mean, std), {6: Normalize(np.zeros(4), np.array([*steps.values()]))}
    )
    expected = own.forward_validation(scaled(era5, -1), NAMES, 6, 2)[0, 3].detach() * 4 + 2

    adapter = sciuq.adapters.Stormer(
        NAMES, step="6h", mean=MEAN, std=STD, increment_std=steps, static=NAMES[:2]
    )
    bare = raw(sciuq.wrap(model, adapter, noise=[]).forecast, era5, steps=2, members=1).squeeze()
    np.testing.assert_allclose(bare.geopotential_500[1], expected, atol=1e-4)
