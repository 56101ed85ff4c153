"""Points that the problem fixes stay exact, and the coverage is that of the others."""

import numpy as np
import pytest
import torch
import xarray as xr
from toys import Function

import sciuq

ADAPTER = sciuq.Channels(["a", "shape"], ["u"])
NOISE = sciuq.noise.Initial(0.1, "white")
POINTS = 24


def problem(samples, seed, kind):
    """``u = 2 a + 0.1 ε``, but where the problem fixes it. Also gives where that is."""
    rng = np.random.default_rng(seed)
    a, noise = rng.normal(size=(2, samples, POINTS))
    distance = abs(np.arange(POINTS) - rng.uniform(6, 18, (samples, 1))) - 4.5
    ends = np.broadcast_to(np.isin(np.arange(POINTS), [0, POINTS - 1]), a.shape)
    shape, is_fixed, value = {
        "mask": (1.0 * (distance < 0), distance < 0, 0),
        "signed distance": (distance, distance > 0, 0),
        "constant boundary": (distance, ends, np.linspace(3, 7, POINTS)),
        "given boundary": (distance, ends, a),
        "none": (distance, np.zeros_like(ends), 0),
    }[kind]
    fields = {"a": a, "shape": shape, "u": np.where(is_fixed, value, 2 * a + 0.1 * noise)}
    data = xr.Dataset({name: (("sample", "x"), x.astype("f4")) for name, x in fields.items()})
    return data, data.u.copy(data=is_fixed)


def model():
    return Function(lambda x: 2 * x[:, :1])


@pytest.mark.parametrize(
    ("kind", "printed"),
    [
        ("mask", "u is 0 where shape is 1"),
        ("signed distance", "u is 0 where shape is above 0"),
        ("constant boundary", "u is constant at 2 of its points"),
        ("given boundary", "u is a at 2 of its points"),
    ],
)
def test_they_are_exact_and_the_others_are_covered(kind, printed, tmp_path):
    sciuq.wrap(model(), ADAPTER, noise=NOISE).calibrate(problem(200, 0, kind)[0]).save(tmp_path)
    uq, (test, is_fixed) = sciuq.load(tmp_path, model()), problem(200, 1, kind)
    assert printed in repr(uq)
    ens = uq.predict(test, members=4, coverage=0.9, quantiles=0.3).compute()
    single = uq.predict(test, members=0).compute()
    for values in (ens.u, ens.u_lower, ens.u_upper, ens.u_quantile, single.u_mean):
        assert ((values == test.u) == is_fixed).all()
    assert ((ens.u_spread == 0) == is_fixed).all()
    assert ((single.u_spread == 0) == is_fixed).all()

    covered = ((ens.u_lower <= test.u) & (test.u <= ens.u_upper)).where(~is_fixed).mean().item()
    # At least 1,800 free values, fitted on as many: the standard error is 0.01.
    assert covered == pytest.approx(0.9 * 201 / 200, abs=4 * 0.01)
    assert sciuq.verify(ens, test).u_coverage == pytest.approx(covered, abs=0.005)


def test_a_field_with_none_gets_none():
    uq = sciuq.wrap(model(), ADAPTER, noise=NOISE).calibrate(problem(64, 0, "none")[0])
    assert "fixed" not in repr(uq)


def test_they_are_exact_on_tensors_too():
    def tensors(seed):
        data, is_fixed = problem(100, seed, "mask")
        x, y = (
            torch.from_numpy(data[names].to_dataarray().values) for names in (["a", "shape"], ["u"])
        )
        return x.transpose(0, 1), y.transpose(0, 1), torch.from_numpy(is_fixed.values)

    x, y, is_fixed = tensors(0)
    members = sciuq.wrap(model(), noise=NOISE).calibrate([(x, y)]).sample(x[:10], members=3)
    assert ((members[:, :, 0] == 0) == is_fixed[:10]).all()
