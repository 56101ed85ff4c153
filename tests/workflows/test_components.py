"""A vector or a tensor field gives what its components give as variables of their own."""

import numpy as np
import pytest
import xarray as xr
from toys import Mixer, archive_of, raw, weather, wind

import sciuq

OPTIONS = {"members": 3, "coverage": 0.8, "quantiles": [0.5], "steps": 2, "initial": True}
NOISE = [sciuq.noise.Attention(2), sciuq.noise.Initial(0.3)]


def scalars(days, count, seed=0):
    fields = [weather(days, seed + i).a * (1 + i) + i for i in range(count)]
    return xr.Dataset({f"c{i}": x.assign_attrs(units="m/s") for i, x in enumerate(fields)})


def joined(data, sizes, labels=None, suffix=""):
    """The variables c0, c1, ... as one, whose own axes are last."""
    names = [f"c{i}{suffix}" for i in range(np.prod(list(sizes.values())))]
    first = data[names[0]]
    values = np.stack([data[x].values for x in names], -1).reshape(*first.shape, *sizes.values())
    array = xr.DataArray(values, first.coords, (*first.dims, *sizes), attrs=first.attrs)
    return array.assign_coords(labels or {})


def wrapped(**options):
    return sciuq.wrap(Mixer(3, 3), sciuq.Channels(["u", "p"], step="1D", **options), noise=NOISE)


@pytest.fixture(scope="module")
def uq():
    return wrapped().calibrate(wind(40), steps=2, members=2)


@pytest.mark.parametrize(
    ("sizes", "labels"),
    [
        ({"component": 2}, None),
        ({"component": 2, "component_2": 2}, {"component": ["x", "y"], "component_2": ["x", "y"]}),
        ({"level": 2, "component": 2}, {"level": [500, 850]}),
    ],
)
def test_it_is_its_components_as_variables(sizes, labels):
    count = int(np.prod(list(sizes.values())))
    apart = scalars(30, count + 1)
    names, last = list(apart), f"c{count}"
    whole = xr.Dataset({"u": joined(apart, sizes, labels), last: apart[last]})
    mean = np.arange(count, dtype=float)
    one = sciuq.Channels(names, step="1D", mean=dict(zip(names, mean, strict=False)), history=2)
    other = sciuq.Channels(
        ["u", last], step="1D", mean={"u": mean.reshape(*sizes.values())}, history=2
    )
    expected, ens = (
        sciuq.wrap(Mixer(2 * count + 2, count + 1), adapter, noise=NOISE)
        .calibrate(data, steps=2, members=2)
        .forecast(data, **OPTIONS)
        .compute()
        for adapter, data in ((one, apart), (other, whole))
    )
    lead = "prediction_timedelta"
    assert ens.u.dims == ("time", "number", lead, *sizes, "latitude", "longitude")
    assert ens[last].dims == expected[last].dims
    for suffix in ("", "_mean", "_spread", "_lower", "_quantile"):
        wanted = joined(expected, sizes, labels, suffix)
        xr.testing.assert_equal(ens[f"u{suffix}"].transpose(*wanted.dims), wanted)


def test_components_are_matched_by_label_or_else_by_position(uq):
    data = wind(5, 9)
    expected = uq.forecast(data, **OPTIONS).compute()
    for other in (
        data.isel(component=[1, 0]),
        data.transpose("component", ...).chunk(component=1),
        data.drop_vars("component"),
        data.reindex(component=["z", "y", "x"]),
    ):
        xr.testing.assert_equal(uq.forecast(other, **OPTIONS).compute(), expected)
    assert "component" not in uq.forecast(data, steps=1, variables="p").dims


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        (lambda x: x.assign_coords(component=["r", "z"]), r"\['x', 'y'\] are needed.*\['r', 'z'\]"),
        (lambda x: x.drop_vars("component").isel(component=[0, 1, 1]), "3 with no labels"),
        (lambda x: x.isel(component=0, drop=True), "should have the components"),
    ],
)
def test_other_components_are_refused(uq, changed, message):
    with pytest.raises(ValueError, match=message):
        uq.forecast(changed(wind(5)), steps=1).compute()


def test_the_adapters_grid_gives_the_order_of_the_components():
    data = wind(3)
    turned = wrapped(grid={"component": ["y", "x"]})
    expected = raw(wrapped().forecast, data.isel(component=[1, 0]), steps=1)
    xr.testing.assert_equal(raw(turned.forecast, data, steps=1), expected)


def test_each_component_keeps_its_own_total():
    data = wind(3)
    ens = raw(wrapped(conserved=["u"]).forecast, data, steps=2, members=2, initial=True)
    totals = ens.u.weighted(sciuq.data.Grid.of(data).area()).mean(["latitude", "longitude"])
    assert abs(totals - totals.isel(prediction_timedelta=0)).max() < 1e-5
    assert abs(totals.diff("component")).min() > 0.1


@pytest.mark.filterwarnings("error::zarr.errors.UnstableSpecificationWarning")
def test_it_is_saved_stored_updated_and_adapted(uq, tmp_path):
    data, options = wind(16, 9), {"steps": 2, "members": 2, "coverage": 0.8}
    uq.save(tmp_path / "calibration")
    again = sciuq.load(tmp_path / "calibration", Mixer(3, 3))
    days = data.time[:12]
    sciuq.write(again.forecast(data, times=days[:6], **options), tmp_path / "a", planned=days)
    issued = sciuq.open_forecast(tmp_path / "a").compute()
    assert issued.u.variable.equals(uq.forecast(data, times=days[:6], **options).u.variable)

    wild = data.assign(u=data.u + xr.DataArray([0, 12], dims="component"))
    updated = uq.update(wild, issued=issued.isel(component=[1, 0]))
    sciuq.write(updated.forecast(data, times=days[6:], **options), tmp_path / "a")
    factors = sciuq.open_forecast(tmp_path / "a").u_online_factor.isel(time=-1)
    assert (factors.sel(component="y") > 1.5 * factors.sel(component="x")).all()

    assert uq.adapt(wild.isel(time=slice(8))).forecast(wild, **options).u.notnull().all()


def test_a_flag_names_the_component(uq):
    data = wind(3, 9)
    ens = uq.forecast(data.assign(u=data.u + xr.DataArray([0, 12], dims="component")), steps=1)
    reason = ens.out_of_distribution_reason
    assert "u[y]" in reason.flag_meanings.split()[int(reason[0])]


def test_an_archive_of_vectors_is_one_of_its_components(tmp_path):
    apart, options = scalars(40, 2), {"members": 3, "coverage": 0.8}
    sizes, labels = {"component": 2}, {"component": ["x", "y"]}
    whole = joined(apart, sizes, labels).to_dataset(name="u")
    expected = sciuq.calibrate(archive_of(apart), apart, predictors=[])
    expected = expected.apply(archive_of(apart), **options).compute()
    sciuq.calibrate(archive_of(whole), whole.isel(component=[1, 0])).save(tmp_path)
    calibration = sciuq.load(tmp_path)
    assert "u[y]" in repr(calibration)
    ens = calibration.apply(archive_of(whole.drop_vars("component")), **options).compute()
    for suffix in ("", "_upper"):
        wanted = joined(expected, sizes, labels, suffix)
        xr.testing.assert_allclose(ens[f"u{suffix}"].transpose(*wanted.dims), wanted)
    with pytest.raises(ValueError, match=r"reads u\[x\], but 'u' has the components.*'r'"):
        sciuq.calibrate(archive_of(whole), whole.assign_coords(component=["r", "z"]))
