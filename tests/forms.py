"""The same simulated weather, as people have it on disk."""

import zipfile
from functools import partial

import numpy as np
import pandas as pd
import xarray as xr

import sciuq

UNITS = {"z": "m**2 s**-2", "t": "K", "msl": "Pa"}
MEAN = {"z": 5e4, "t": 270.0, "msl": 1e5}
STD = {"z": 500.0, "t": 5.0, "msl": 800.0}
CHANNELS = partial(sciuq.Channels, list(UNITS), history=2, step="6h", mean=MEAN, std=STD)


def clean(times=24):
    coords = {
        "time": pd.date_range("2001-03-01", periods=times, freq="6h"),
        "level": ("level", [500, 850], {"units": "hPa"}),
        "latitude": [60.0, 50.0, 40.0],
        "longitude": [-20.0, -10.0, 0.0, 10.0],
    }
    data = xr.Dataset(coords=coords)
    rng = np.random.default_rng(0)
    for name, units in UNITS.items():
        dims = [dim for dim in coords if dim != "level" or name != "msl"]
        values = MEAN[name] + STD[name] * rng.normal(size=[data.sizes[dim] for dim in dims])
        data[name] = dims, values.astype("f4"), {"units": units}
    return data


def stated(data, name, values, units):
    return data.assign({name: values.assign_attrs(units=units)})


def known_by_cf(data):
    attrs = {
        "latitude": {"units": "degrees_north"},
        "longitude": {"standard_name": "longitude"},
        "z": {"standard_name": "geopotential"},
        "t": {"standard_name": "air_temperature"},
    }
    data = data.copy(deep=True)
    for name, added in attrs.items():
        data[name].attrs |= added
    return data.rename(latitude="y", longitude="x", time="date", level="p", z="var129", t="var130")


def packed(data):
    data = data.copy()
    for name in UNITS:
        scale = {"scale_factor": STD[name] / 5000, "add_offset": float(data[name].mean())}
        data[name].encoding = {"dtype": "int16", "_FillValue": -32767, **scale}
    return data


def new_cds(data):
    extra = {"number": 0, "expver": ("time", ["0001"] * data.sizes["time"])}
    return data.assign_coords(extra).rename(time="valid_time", level="pressure_level")


def old_cds(data):
    return packed(data).assign_coords(level=("level", np.int32([500, 850]), {"units": "millibars"}))


def two_versions(data):
    final = data.time < data.time[15]
    return xr.concat([data.where(final), data.where(~final)], xr.DataArray([1, 5], dims="expver"))


def from_a_forecast(data):
    """As cfgrib leaves a six-hour forecast: ``time`` is when it began."""
    return data.assign_coords(
        valid_time=data.time.variable.to_base_variable(),
        time=data.time.values - np.timedelta64(6, "h"),
    )


EDITS = {
    "south first": lambda x: x.sortby("latitude"),
    "longitude from 0": lambda x: x.assign_coords(longitude=x.longitude % 360).sortby("longitude"),
    "longitude first": lambda x: x.transpose("longitude", "latitude", "level", "time"),
    "levels descending": lambda x: x.isel(level=[1, 0]),
    "levels in Pa": lambda x: stated(x, "level", 100.000000001 * x.level, "Pa").rename(
        level="plev"
    ),
    "time reversed": lambda x: x.isel(time=slice(None, None, -1)),
    "float32 coordinates": lambda x: x.assign_coords(latitude=x.latitude.astype("f4")),
    "a larger domain": lambda x: x.reindex(
        longitude=np.arange(-40.0, 40, 10), level=[300, 500, 850]
    ),
    "upper case": lambda x: x.rename({name: name.upper() for name in x.variables}),
    "long names": lambda x: x.rename(
        z="geopotential", t="temperature", msl="mean_sea_level_pressure"
    ),
    "CMIP names": lambda x: x.rename(t="ta", msl="psl", latitude="lat", longitude="lon"),
    "CF attributes": known_by_cf,
    "degC": lambda x: stated(x, "t", x.t - 273.15, "degC"),
    "deg C": lambda x: stated(x, "t", x.t - 273.15, "deg C"),
    "hPa": lambda x: stated(x, "msl", x.msl / 100, "hPa"),
    "mb": lambda x: stated(x, "msl", x.msl / 100, "mb"),
    "z in metres": lambda x: stated(x, "z", x.z / 9.80665, "m"),
    "geopotential height": lambda x: stated(x, "z", x.z / 98.0665, "dam").rename(z="zg"),
    "packed": packed,
    "noleap": lambda x: x.convert_calendar("noleap"),
    "360_day": lambda x: x.convert_calendar("360_day", align_on="date"),
    "new CDS": new_cds,
    "old CDS": old_cds,
    "an expver axis": two_versions,
    "an axis of one": lambda x: x.expand_dims(number=[0]),
    "time and valid_time": from_a_forecast,
}


def save_files(folder, parts, **options):
    for index, part in enumerate(parts):
        part.to_netcdf(folder / f"part{index}.nc", **options)
    return folder


def save_zip(data, folder):
    inside = save_files(folder, [new_cds(data)[["z", "t"]], new_cds(data)[["msl"]]])
    path = folder / "download.nc"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for index in range(2):
            archive.write(inside / f"part{index}.nc", f"data_stream-oper_{index}.nc")
        archive.writestr("__MACOSX/._data_stream-oper_0.nc", "")
        archive.writestr("provenance.json", "{}")
    return path


def save_grib(data, folder, name="download.grib"):
    """In one file. A total comes from the forecast that began at 6 or at 18 o'clock, as in ERA5."""
    import eccodes

    with (folder / name).open("ab") as file:
        for variable, array in data.items():
            stacked = array.stack(field=[dim for dim in ("time", "level") if dim in array.dims])
            for field in stacked.transpose("field", ...):
                kind = "pl" if "level" in array.dims else "sfc"
                message = eccodes.codes_grib_new_from_samples(f"regular_ll_{kind}_grib1")
                eccodes.codes_set_key_vals(message, _grib_keys(variable, field))
                eccodes.codes_set_values(message, field.values.ravel().astype(float))
                eccodes.codes_write(message, file)
                eccodes.codes_release(message)
    return folder / name


def _grib_keys(name, field):
    time = pd.Timestamp(field.time.item())
    keys = {"shortName": name, "bitsPerValue": 24}
    if name == "tp":
        hours = (time.hour - 7) % 12 + 1
        time -= pd.Timedelta(hours=hours)
        keys |= {"stepType": "accum", "stepRange": f"{hours - 1}-{hours}"}
    keys |= {"dataDate": int(f"{time:%Y%m%d}"), "dataTime": 100 * time.hour}
    if "level" in field.coords:
        keys["level"] = field.level.item()
    for dim, letter in (("latitude", "j"), ("longitude", "i")):
        first, second, *_, last = field[dim].values.tolist()
        keys |= {
            f"N{letter}": field.sizes[dim],
            f"{letter}DirectionIncrementInDegrees": abs(second - first),
        }
        keys |= {f"{dim}OfFirstGridPointInDegrees": first, f"{dim}OfLastGridPointInDegrees": last}
    return keys


def save_zarr(data, folder):
    data.to_zarr(folder / "era5.zarr", zarr_format=2)
    return folder / "era5.zarr"


def save_arco(data, folder):
    """With whole times of NaN outside the range that it states."""
    padded = data.reindex(time=pd.date_range("2001-02-27", "2001-03-12", freq="6h"))
    return save_zarr(
        padded.assign_attrs(valid_time_start="2001-03-01", valid_time_stop="2001-03-06"), folder
    )


def save_awkwardly(data, folder):
    folder = folder / "données [1] $HOME & co"
    folder.mkdir()
    return save_files(folder, [data]) / "*.nc"


LAYOUTS = {
    "a file a variable": lambda x, folder: save_files(folder, [x[[name]] for name in x]),
    "a file a level": lambda x, folder: save_files(
        folder, [x[["z", "t"]].sel(level=850), x[["z", "t"]].sel(level=500), x[["msl"]]]
    ),
    "months packed apart": lambda x, folder: save_files(
        folder,
        [old_cds(x.isel(time=slice(9, None))), old_cds(x.isel(time=slice(9)))],
        format="NETCDF3_64BIT",
    ),
    "old and new CDS together": lambda x, folder: save_files(
        folder,
        [old_cds(x.isel(time=slice(20))), new_cds(x.isel(time=slice(20, None), level=[1, 0]))],
    ),
    "a zip saved as .nc": save_zip,
    "GRIB": save_grib,
    "GRIB saved as .nc": lambda x, folder: save_grib(x, folder, "download.nc"),
    "Zarr": save_zarr,
    "ARCO's padded Zarr": save_arco,
    "an awkward path": save_awkwardly,
}
FORMS = LAYOUTS | {
    name: lambda x, folder, edit=edit: save_files(folder, [edit(x)]) for name, edit in EDITS.items()
}
