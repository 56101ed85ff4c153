"""Reads calibrations of format version 4, whose distributions are symmetric.

They keep their members: none of the steps that map members onto the distribution is added, and their
widening stays a power law.
"""

from collections.abc import Sequence

from sciuq.stats import State, mirrored

_TABLES = ("quantiles", "single_pass_quantiles")
"""Version 4 tabulated a score's absolute value."""
_NEW_FIELDS = {
    "conformal": {"extremes": None},
    "variance_head": {},
    "recalibration": {"extremes": None, "member_quantiles": None},
}
"""By tag, of the steps that have such tables."""
_SHARED = ("feature_mean", "feature_deviation", "regression_range")
_REGRESSION = (*_SHARED, "layer_floor", "slopes")
_RANGE = (
    *_SHARED,
    *("turning_scores", "edge_scores", "score_weights", "residual_weights"),
    *("truth_mean", "truth_variance", "typical_error", "largest_log_size"),
)
_POWER_LAW = (
    *("ramp", "power", "compounding", "margin"),
    *("energy_power", "energy_limit", "prediction_size_limit"),
)
_NOT_RECORDED = "not in this calibration; calibrate again to get it"


def from_version_4(state: State) -> State:
    """The state of a `Calibration`, in version 5."""
    pipeline = state["pipeline"]
    skipped = pipeline["skipped"] | dict.fromkeys(("censored_regression", "copula"), _NOT_RECORDED)
    steps = [new for step in pipeline["steps"] for new in _steps(step)]
    lacking: State = {"fixed": None, "points": [], "input_names": []}
    return state | lacking | {"pipeline": {"steps": steps, "skipped": skipped}}


def _steps(step: State) -> list[State]:
    tag, own = step["tag"], step["state"]
    if tag == "novelty":
        return [step | {"state": own | {"ranges": None, "excess_unit": 0.0, "mesh_points": None}}]
    if tag == "error_amplitude":
        amplitude, power_law = _parted(own)
        return [step | {"state": amplitude}, step | {"tag": "power_law", "state": power_law}]
    if tag not in _NEW_FIELDS:
        return [step]
    if not step["per_call"]:
        return [step | {"state": _signed(tag, own)}]
    fits = {kind: [fit and _signed(tag, fit) for fit in own[kind]] for kind in own}
    return [step | {"state": fits}]


def _parted(own: State) -> tuple[State, State]:
    """One step held both the regression within the range and the widening beyond it."""

    def picked(state: State, names: Sequence[str]) -> State:
        return {name: state[name] for name in names}

    amplitude = own | {
        "by_call": [picked(fit, _REGRESSION) for fit in own["by_call"]],
        "constants": picked(own["constants"], ("feature_limit", "residual_emphasis")),
    }
    return amplitude, {
        "by_call": [picked(fit, _RANGE) for fit in own["by_call"]],
        "constants": picked(own["constants"], _POWER_LAW),
    }


def _signed(tag: str, fit: State) -> State:
    tables = {name: mirrored(fit[name]) for name in _TABLES if fit.get(name) is not None}
    if tag == "recalibration":
        fit = fit | {"constants": {"unit_coverage": fit["constants"]["unit_coverage"]}}
    return fit | tables | _NEW_FIELDS[tag]
