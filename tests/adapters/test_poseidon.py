"""Poseidon's scOT, from its own source, small and with random weights."""

import numpy as np
import pytest
import torch
import xarray as xr
from toys import check_family, raw

import sciuq
from sciuq.adapters import Poseidon
from sciuq.noise import Attention

scot = pytest.importorskip("scOT.model", reason="needs Poseidon's scOT: see docs/models.md")

NAMES = ["u", "p", "v"]
MEAN, STD = {"u": 1.0, "p": 0.0, "v": -1.0}, {"u": 0.4, "p": 0.2, "v": 0.3}


def small(channels=3, outputs=3, conditioned=True):
    sizes = {"image_size": 16, "patch_size": 2, "embed_dim": 8, "window_size": 4}
    sizes |= {"depths": [2, 2], "num_heads": [1, 2], "skip_connections": [1, 0]}
    config = scot.ScOTConfig(
        **sizes,
        num_channels=channels,
        num_out_channels=outputs,
        use_conditioning=conditioned,
        initializer_range=0.2,
    )
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = scot.ScOT(config)
        for weight in model.parameters():  # Its layer norms' gains start at zero.
            if not weight.any():
                weight.normal_(std=0.3)
    return model.eval()


@pytest.fixture(scope="module")
def flow():
    """Simulated noise, with no pressure, as in Poseidon's incompressible sets."""
    rng = np.random.default_rng(0)
    fields = {name: MEAN[name] + STD[name] * rng.normal(size=(14, 16, 16)) for name in NAMES}
    data = xr.Dataset({name: (("time", "x", "y"), x.astype("f4")) for name, x in fields.items()})
    return data.assign(p=0 * data.p).assign_coords(time=np.arange(14) / 20)


def scaled(data, names=NAMES):
    return torch.tensor(np.stack([(data[name] - MEAN[name]) / STD[name] for name in names]))[None]


def test_a_rollout_holds_the_masked_pressure_as_upstream_does(flow, tmp_path):
    model = small()
    adapter = Poseidon(NAMES, static=["p"], step=0.05, mean=MEAN, std=STD)
    bare = check_family(model, adapter, flow, tmp_path, steps=3, noise=Attention(2))
    x = start = scaled(flow.isel(time=-4))
    for lead in range(3):
        held = {"pixel_mask": torch.tensor([[False, True, False]]), "labels": start}
        x = model(pixel_values=x, time=torch.tensor([0.05]), **held).output.detach()
        ours = scaled(bare.isel(prediction_timedelta=lead), ["u", "v"])
        np.testing.assert_allclose(ours, x[:, [0, 2]], atol=1e-3)
    loaded, given = (
        sciuq.load(tmp_path / "saved", model, adapter=own).forecast(flow, steps=1, members=0)
        for own in (None, adapter)
    )
    xr.testing.assert_equal(loaded, given)


def test_direct_leads_at_another_resolution_and_unit_of_time(flow):
    model, coarse = small(outputs=2), flow.isel(x=slice(8), y=slice(8))
    adapter = Poseidon(
        ["u", "v"], static=["p"], step=0.1, time=0.3, direct=True, mean=MEAN, std=STD
    )
    bare = raw(sciuq.wrap(model, adapter, noise=[]).forecast, coarse, steps=2, members=1).squeeze()
    x = scaled(coarse.isel(time=-1), ["u", "v", "p"])
    for lead, time in enumerate([0.3, 0.6]):
        expected = model(pixel_values=x, time=torch.tensor([time])).output.detach()
        ours = scaled(bare.isel(prediction_timedelta=lead), ["u", "v"])
        np.testing.assert_allclose(ours, expected, atol=1e-4)


@pytest.mark.parametrize("conditioned", [True, False])
def test_a_steady_problem(flow, conditioned):
    model, cases = small(1, 1, conditioned), flow.drop_vars("time").rename(time="sample")
    uq = sciuq.wrap(model, Poseidon(["u"], ["v"], mean=MEAN, std=STD), noise=[])
    bare = raw(uq.predict, cases.isel(sample=[0]), members=1).squeeze()
    expected = model(pixel_values=scaled(cases.isel(sample=0), ["u"]), time=torch.ones(1)).output
    np.testing.assert_allclose(scaled(bare, ["v"]), expected.detach(), atol=1e-4)


def test_what_it_cannot_do_is_explained(flow):
    for model, adapter, message in (
        (small(), None, r"adapters\.Poseidon"),
        (small(outputs=2), Poseidon(NAMES, step=0.05), "reads 3 channels and predicts 2"),
        (
            small(conditioned=False),
            Poseidon(NAMES, step=0.05, direct=True),
            "does not read the time",
        ),
    ):
        with pytest.raises(ValueError, match=message):
            sciuq.wrap(model, adapter).forecast(flow, steps=1)
    with pytest.raises(ValueError, match="Give time="):
        Poseidon(NAMES, step="6h")
