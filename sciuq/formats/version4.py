"""Reads calibrations of format version 4, whose distributions are symmetric.

They keep their members: none of the steps that map members onto the distribution is added.
"""

from sciuq.stats import State, mirrored

_TABLES = ("quantiles", "single_pass_quantiles")
"""Version 4 tabulated a score's absolute value."""
_NEW_FIELDS = {
    "conformal": {"extremes": None},
    "variance_head": {},
    "recalibration": {"extremes": None, "member_quantiles": None},
}
"""By tag, of the steps that have such tables."""
_NOT_RECORDED = "not in this calibration; calibrate again to get it"


def from_version_4(state: State) -> State:
    """The state of a `Calibration`, in version 5."""
    pipeline = state["pipeline"]
    skipped = pipeline["skipped"] | dict.fromkeys(("censored_regression", "copula"), _NOT_RECORDED)
    steps = [_step(step) for step in pipeline["steps"]]
    return state | {"pipeline": {"steps": steps, "skipped": skipped}, "fixed": None, "points": []}


def _step(step: State) -> State:
    tag, own = step["tag"], step["state"]
    if tag not in _NEW_FIELDS:
        return step
    if not step["per_call"]:
        return step | {"state": _signed(tag, own)}
    fits = {kind: [fit and _signed(tag, fit) for fit in own[kind]] for kind in own}
    return step | {"state": fits}


def _signed(tag: str, fit: State) -> State:
    tables = {name: mirrored(fit[name]) for name in _TABLES if fit.get(name) is not None}
    if tag == "recalibration":
        fit = fit | {"constants": {"unit_coverage": fit["constants"]["unit_coverage"]}}
    return fit | tables | _NEW_FIELDS[tag]
