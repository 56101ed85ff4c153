"""The attributes of a forecast's summaries, and the coordinates of its quantiles and chances."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from sciuq.postprocess import Link
from sciuq.store.names import PROBABILITY, QUANTILE, SIMULTANEOUS_KEY, SUMMARIES, threshold_dim
from sciuq.store.request import Request

_MEANINGS = SUMMARIES | {
    QUANTILE: "predictive quantile",
    PROBABILITY: "chance of a value at or above the threshold",
}
_CELL_METHODS = {"mean": "realization: mean", "spread": "realization: standard_deviation"}
"""CF's, by the standard name of the members' axis. It has none for a quantile or a chance."""


def summary_attrs(
    name: str, attrs: Mapping[str, Any], kind: str, request: Request, links: Sequence[Link] = ()
) -> dict[str, Any]:
    """From the output's own attributes, and the links that its channels have."""
    meaning = _MEANINGS[kind]
    if request.single_pass:
        meaning = meaning.replace("ensemble", "single-pass")
    long_name = {"long_name": f"{attrs.get('long_name', name)}, {meaning}"}
    if kind == PROBABILITY:
        return long_name | {"units": "1"}
    described = {**attrs, **long_name}
    if kind in _CELL_METHODS:
        described["cell_methods"] = f"{attrs.get('cell_methods', '')} {_CELL_METHODS[kind]}".strip()
    if kind != "mean":
        described.pop("standard_name", None)
    elif request.single_pass:
        shaping = [x for x in links if x.power > 1 or any(bound.mass for bound, _ in x.sides)]
        described["distribution"] = shaping[0].describe() if shaping else "location-scale"
    if kind in ("lower", "upper"):
        described["coverage"] = request.coverage
        if request.simultaneous:
            described[SIMULTANEOUS_KEY] = 1
    return described


def spread_attrs(mean_attrs: Mapping[str, Any]) -> dict[str, Any]:
    """Those that go with the mean of one member, once there are more."""
    described = {key: value for key, value in mean_attrs.items() if key != "standard_name"}
    for key, words in (("long_name", _MEANINGS), ("cell_methods", _CELL_METHODS)):
        if str(described.get(key)).endswith(words["mean"]):
            described[key] = described[key].removesuffix(words["mean"]) + words["spread"]
    return described


def distribution_coords(request: Request, attrs: Mapping[str, Mapping[str, Any]]) -> dict[str, Any]:
    """From each output's attributes."""
    coords = {}
    if request.quantiles:
        described = {"long_name": "level of the quantile", "units": "1"}
        coords[QUANTILE] = QUANTILE, np.array(request.quantiles), described
    for name, thresholds in request.thresholds.items():
        described = {"long_name": f"threshold of {name}"}
        if "units" in attrs[name]:
            described["units"] = attrs[name]["units"]
        coords[threshold_dim(name)] = threshold_dim(name), np.array(thresholds), described
    return coords
