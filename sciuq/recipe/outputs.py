"""The files that the commands leave: each appears whole, and replaces only one of its own kind."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import xarray as xr

from sciuq.plot import report
from sciuq.store import appearing_whole, check_netcdf_names, forecast_variables, netcdf_attrs

REPORT = "report.html"
SCORES = "scores.nc"
DESIGNS = "designs.nc"
DESIGN_MARK = {"source": "sciuq run, design"}
_REPORT_MARKS = (b'<meta name="generator" content="sciuq">', b"Over all cases, weighted by area.")
"""A report holds the first of these. Those of earlier releases hold the second."""
_LONGEST_SUFFIX = "_spread_skill_by_scale"
"""No score adds more to a variable's name."""


def check_replaceable(path: Path, is_ours: Callable[[Path], bool]) -> None:
    """Raises if something is there that sciuq cannot tell that it wrote."""
    if path.exists() and not is_ours(path):
        raise FileExistsError(
            f"{path} exists, and this command did not write it, or it is damaged. It is never "
            "replaced: move it, or choose another --out."
        )


def check_free(out: Path, overwrite: bool) -> list[Path]:
    """The files that `saved_report` would write. It raises if it may not."""
    for file, is_ours in ((out / SCORES, is_scores), (out / REPORT, is_report)):
        check_replaceable(file, is_ours)
        if file.exists() and not overwrite:
            raise FileExistsError(f"{file} exists. Choose another --out, or pass --overwrite.")
    return [out / SCORES, out / REPORT]


def is_report(path: Path) -> bool:
    page = path.read_bytes() if path.is_file() else b""
    return b"<!doctype html>" in page and any(mark in page for mark in _REPORT_MARKS)


def is_scores(path: Path) -> bool:
    return path.is_file() and netcdf_attrs(path).keys() >= {"members", "cases"}


def is_designs(path: Path) -> bool:
    return path.is_file() and netcdf_attrs(path).get("source") == DESIGN_MARK["source"]


def check_score_names(names: list[str]) -> None:
    """Raises unless the scores of these variables can be saved."""
    check_netcdf_names(name + _LONGEST_SUFFIX for name in names)


def saved_report(ens: xr.Dataset, truth: xr.Dataset, out: Path, **options: Any) -> xr.Dataset:
    """Leaves the report and the scores in a folder, and gives the scores."""
    check_score_names(forecast_variables(ens))
    with appearing_whole(out / REPORT) as page, appearing_whole(out / SCORES) as file:
        scores = report(ens, truth, page, **options)
        scores.to_netcdf(file, engine="netcdf4")
    return scores
