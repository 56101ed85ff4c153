import pytest
import torch
import xarray as xr
from toys import Mixer, randn, raw

import sciuq
from sciuq.noise import Attention, Initial, Weights

NOISE = [Attention(), Weights(0.1), Initial(0.1)]
PRESSURE = sciuq.Channels(["a"], step="1D", mean={"a": 100_000}, increments=True)


def test_autocast_keeps_draws_and_physical_units_in_float32(data):
    full, half = (
        raw(
            sciuq.wrap(Mixer(1, 1), PRESSURE, noise=NOISE, autocast=cast).forecast,
            data + 100_000,
            steps=2,
        )
        for cast in (None, torch.bfloat16)
    )
    assert half.a.dtype == "float32"
    assert 0 < abs(half.a - full.a).mean() < 0.2 * full.a_spread.mean()


def test_samples_under_autocast_are_float32():
    assert raw(sciuq.wrap(Mixer(2, 2), autocast=True).sample, randn(3, 2, 5)).dtype == torch.float32


def test_batch_size_bounds_each_call(data):
    model, sizes = Mixer(1, 1), set()
    model.register_forward_pre_hook(lambda _, args: sizes.add(len(args[0])))
    raw(sciuq.wrap(model, PRESSURE, batch_size=5).forecast, data, steps=1, members=12)
    assert sizes == {5, 2} | {1, 2}  # The probe has one case, and then two.


def test_bad_devices_and_precisions_are_explained():
    with pytest.raises(ValueError, match="device 'abacus' cannot be used"):
        sciuq.wrap(Mixer(1, 1), device="abacus")
    with pytest.raises(ValueError, match=r"autocast is torch\.bfloat16"):
        sciuq.wrap(Mixer(1, 1), autocast=torch.int8)


def test_another_device_gets_a_copy_of_the_model():
    model = Mixer(1, 1)
    copy = sciuq.wrap(model, device="meta")._wrapped.local_model()
    assert copy.out.weight.device.type == "meta"
    assert model.out.weight.device.type == "cpu"


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_gpu_gives_the_members_of_the_cpu(data):
    model = Mixer(1, 1)
    cpu, gpu = (
        raw(
            sciuq.wrap(model, PRESSURE, noise=NOISE, device=device).forecast,
            data + 100_000,
            steps=2,
        )
        for device in ("cpu", "cuda")
    )
    xr.testing.assert_allclose(gpu, cpu, atol=0.05)
    assert model.out.weight.device.type == "cpu"
