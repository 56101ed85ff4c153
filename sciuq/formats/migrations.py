"""Reads calibrations of format versions 1 to 3, which are trees of named records.

Each function here turns one of those records into the state of its step in version 4. The records' names and
fields are those that the releases wrote, and so are the constants: none of them may change.
"""

import hashlib
import json
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np

from sciuq.stats import State

Record: TypeAlias = dict[str, Any]

# Those that are read when a step is applied. The others only describe a fit.
_MAHALANOBIS = {"feature_limit": 1e6, "least_square": 0.01}
_MODEL_SPREAD = {"floor": 0.1}
_NOVELTY = {"mesh_quantiles": (0.0, 0.1, 0.3, 0.5, 0.7, 0.9, 1.0)}
_STENCIL = {"blurs": (1 / 16, 1 / 6)}
_AMPLITUDE = {
    "feature_limit": 4.0,
    "residual_emphasis": 4.0,
    "ramp": 0.3,
    "power": 0.75,
    "compounding": 0.3,
    "energy_power": 0.2,
    "energy_limit": 2.0,
    "margin": 0.17,
    "prediction_size_limit": 1.0,
}
_PATTERN = {
    "most_fields": 4,
    "field_limit": 1e3,
    "near": 1.5,
    "far": 4.0,
    "slope_gain": 10.0,
    "floor": 0.05,
    "ceiling": 1e3,
}
_PREDICTORS = {"feature_limit": 8.0, "detail_width": 2.0, "roughness_width": 1.0}
_LARGEST_ANOMALY = 4.0
_VARIANCE_HEAD = {"feature_limit": 4.0, "log_factor_limit": 2.0}
_RECALIBRATION = {"unit_coverage": 0.9}
_ADAPTIVE = {"rate": 0.3, "largest_factor": 100.0, "stale": 0.25}

_NOT_RECORDED = "not in this calibration, whose format does not say why"


def from_records(tree: Record, arrays: Mapping[str, np.ndarray]) -> State:
    """The state of a `Calibration`, in version 4."""
    old = _decoded(tree, arrays)
    steps = _error_scales(old) + _postprocessors(old) + _updates(old)
    present = {step["tag"] for step in steps}
    optional = ("learned_stencil", "error_amplitude", "error_pattern", "variance_head")
    skipped = {tag: _NOT_RECORDED for tag in optional if tag not in present}
    if "novelty" not in present:
        skipped = {"novelty": "not in this calibration; calibrate again to measure it"}
    elif "error_amplitude" not in present:
        skipped["error_amplitude"] = "too few cases to widen"
    return {
        "noise": [_source(source) for source in old["noise"]],
        "pipeline": {"steps": steps, "skipped": skipped},
        "scope": {
            "cases": old["cases"],
            "steps": old["steps"],
            "cycles": old["cycles"],
            "input_size": old["input_size"],
            "output_shape": old["output_shape"],
            "moving": old.get("moving", False),
            "coarsening": {"counts": old["cells"]["counts"] if "cells" in old else ()},
            "reads_residual": old.get("reads_residual", False),
        },
        "layout": old["layout"],
        "model_fingerprint": old["fingerprint"],
        "response": None,
        "independent_rows": False,
        "inputs": None,
        "example": None,
        "notes": (),
        "unused_noise": {},
        "constants": {},
        "former_digest": _former_digest(tree, arrays),
    }


def _decoded(value: Any, arrays: Mapping[str, np.ndarray]) -> Any:
    """With each record as a dict of its fields, and its name under ``record``."""
    match value:
        case {"array": key}:
            return arrays[key]
        case {"layout": layout}:
            return layout
        case {"record": name, "fields": fields}:
            return {"record": name} | {key: _decoded(x, arrays) for key, x in fields.items()}
        case list():
            return [_decoded(item, arrays) for item in value]
    return value


def _former_digest(tree: Record, arrays: Mapping[str, np.ndarray]) -> str:
    """Of the tree, with its arrays' names unprefixed, and then of those arrays in its order."""
    used = []

    def unprefixed(node: Record) -> Record:
        if list(node) != ["array"]:
            return node
        used.append(arrays[node["array"]])
        return {"array": node["array"].removeprefix("calibration")}

    text = json.dumps(json.loads(json.dumps(tree), object_hook=unprefixed))
    total = hashlib.sha256(text.encode())
    for array in used:
        total.update(array.tobytes())
    return total.hexdigest()[:32]


def _source(old: Record) -> State:
    if "foreign" in old:
        return {"tag": old["foreign"], "strength": old["strength"]}
    settings = {name: value for name, value in old.items() if name not in ("record", "_bank")}
    state = {"tag": old["record"], "settings": settings}
    if bank := old.get("_bank"):
        state["library"] = {"fields": bank["fields"], "clock": bank["clock"]}
    return state


def _step(tag: str, state: State) -> State:
    return {"tag": tag, "per_call": False, "state": state}


def _error_scales(old: Record) -> list[State]:
    steps = []
    if old.get("typical_spread") is not None:
        state = {"typical": old["typical_spread"], "constants": _MODEL_SPREAD}
        steps.append(_step("model_spread", state))
    if old.get("novelty"):
        steps.append(_step("novelty", _novelty(old["novelty"])))
    if widening := old.get("widening"):
        if widening["law"]:
            steps.append(_step("learned_stencil", _stencil(widening["law"])))
        by_call = [_amplitude(level) for level in widening["levels"]]
        state = {"by_call": by_call, "gross_bias_removed": False, "constants": _AMPLITUDE}
        steps.append(_step("error_amplitude", state))
        if widening["shape"]:
            steps.append(_step("error_pattern", _pattern(widening["shape"])))
    return steps


def _mahalanobis(distance: Record) -> State:
    return {
        "feature_mean": distance["centre"],
        "feature_deviation": distance["scale"],
        "means": distance["means"],
        "axes": distance["axes"],
        "variances": distance["variances"],
        "median": distance["median"],
        "constants": _MAHALANOBIS,
    }


def _novelty(novelty: Record) -> State:
    return {
        "layers": novelty["layers"],
        "widths": novelty["widths"],
        "grid": novelty["space"],
        "amplitude_floor": novelty["faint"],
        "of_inputs": novelty["of_inputs"] and _mahalanobis(novelty["of_inputs"]),
        "of_layers": [_mahalanobis(distance) for distance in novelty["of_layers"]],
        "threshold": novelty["threshold"],
        "constants": _NOVELTY,
    }


def _perceptrons(networks: Record) -> State:
    return {
        "feature_mean": networks["standard"][0],
        "feature_deviation": networks["standard"][1],
        "feature_limit": networks["furthest"],
        "layers": networks["weights"],
    }


def _stencil(law: Record) -> State:
    return {
        "grid": law["grid"],
        "input_channels": law["inputs"],
        "unit": law["unit"],
        "network": _perceptrons(law["network"]),
        "constants": _STENCIL,
    }


def _amplitude(level: Record) -> State:
    return {
        "layer_floor": level["faint"],
        "feature_mean": level["centre"],
        "feature_deviation": level["scale"],
        "slopes": level["slopes"],
        "regression_range": level["span"],
        "turning_scores": level["edges"][0],
        "edge_scores": level["edges"][1],
        "score_weights": level["weights"],
        "truth_mean": level["climate"][0],
        "truth_variance": level["climate"][1],
        "typical_error": level["climate"][2],
        "largest_log_size": level["largest"],
        "residual_weights": level["votes"],
    }


def _pattern(shape: Record) -> State:
    features = {
        "grid": shape["grid"],
        "input_mean": shape["inputs"][0],
        "input_deviation": shape["inputs"][1],
        "calls": shape["calls"],
    }
    networks = _perceptrons(shape["networks"])
    return {"features": features, "networks": networks, "constants": _PATTERN}


def _postprocessors(old: Record) -> list[State]:
    """A correction, of one model call, held what are now these steps."""
    converters: dict[str, Callable[[Record, Record], State | None]] = {
        "predictors": _predictors,
        "regression": _regression,
        "conformal": _conformal,
        "member_by_member": _member_by_member,
        "perturbation_rescaling": _rescaling,
        "variance_head": _variance_head,
    }
    steps = []
    for tag, convert in converters.items():
        by_point = [convert(correction, old) for correction in old["local"]]
        pooled = [convert(correction, old) for correction in old["pooled"]]
        if any(by_point + pooled):
            state = {"by_point": by_point, "pooled": pooled}
            steps.append({"tag": tag, "per_call": True, "state": state})
    return steps


def _deviation(precision: np.ndarray) -> np.ndarray:
    return np.divide(1, precision, np.full_like(precision, np.inf), where=precision != 0)


def _predictors(correction: Record, old: Record) -> State | None:
    predictors = correction["predictors"]
    if predictors is None:
        return None
    # These formats paired the outputs with the inputs, in order, wherever their sizes allowed.
    channels, points = correction["members"]["mode"].shape
    size = old["input_size"]
    paired = size and size % channels == 0 and channels * points % size == 0
    return {
        "climatology": predictors["climate"],
        "deviation": _deviation(predictors["precision"]),
        "basis": predictors["basis"],
        "mean_roughness": predictors["roughness"],
        "input_order": tuple(range(channels)) if paired else None,
        "constants": _PREDICTORS,
    }


def _bias(shift: Record) -> State:
    return {"local": shift["local"], "field": shift["field"]}


def _log_variance(coefficients: np.ndarray) -> State:
    return {"coefficients": coefficients, "largest_anomaly": _LARGEST_ANOMALY}


def _regression(correction: Record, old: Record) -> State:
    bounds = correction["bounds"]
    variance = _log_variance(bounds["width"])
    return {"bias": _bias(bounds["shift"]), "variance": variance, "cases": old["cases"]}


def _conformal(correction: Record, old: Record) -> State:
    return {"quantiles": correction["bounds"]["quantiles"]}


def _member_by_member(correction: Record, old: Record) -> State:
    members = correction["members"]
    return {
        "bias": _bias(members["shift"]),
        "inflation": _log_variance(members["stretch"]),
        "area_pattern": members["mode"],
        "constants": {},
    }


def _rescaling(correction: Record, old: Record) -> State | None:
    anchor = correction.get("anchor")
    if anchor is None:
        return None
    return {
        "log_excess": anchor["excess"],
        "size_in_range": anchor["corrected"],
        "size_out_of_range": anchor["bare"],
        "exponent": anchor["grip"],
        "mean_moved": False,
        "constants": {},
    }


def _variance_head(correction: Record, old: Record) -> State | None:
    readout = correction.get("readout")
    if readout is None:
        return None
    return {
        "sites": old["listened"],
        "point_mean": readout["usual"],
        "feature_mean": readout["standard"][0],
        "feature_deviation": _deviation(readout["standard"][1]),
        "slopes": readout["slopes"],
        "quantiles": readout["quantiles"],
        "constants": _VARIANCE_HEAD,
    }


def _updates(old: Record) -> list[State]:
    steps = []
    if refit := old.get("refit"):
        state = {
            "factors": refit["spread"],
            "quantiles": refit["quantiles"],
            "single_pass_quantiles": refit.get("single"),
            "cases": refit["cases"],
            "constants": _RECALIBRATION,
        }
        steps.append(_step("recalibration", state))
    if online := old.get("online"):
        state = {
            "log_factors": online["logarithms"],
            "seen": online["seen"],
            "constants": _ADAPTIVE,
        }
        steps.append(_step("adaptive_conformal", state))
    return steps
