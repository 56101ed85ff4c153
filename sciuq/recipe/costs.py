"""What a recipe would take, for ``--dry-run``. The model is built, but never called."""

import math

from dask.utils import format_bytes

from sciuq._fitting import MEMBERS
from sciuq.calibration._budget import within_budget
from sciuq.recipe.baselines import is_dressed, thinning
from sciuq.recipe.cycle import planned_starts
from sciuq.recipe.job import Job


def cost(job: Job) -> list[list[str]]:
    """Rows of a stage and its cost. A model call is one member of one case, however they are batched."""
    recipe, asked, needs = job.recipe, job.recipe.forecast, job.needs
    calls, fitted = (math.ceil(n / needs.leads) for n in (job.steps, job.calibrated_steps))
    members = recipe.calibrate.members or MEMBERS
    past, _ = within_budget(job.cases["calibrate"], job.calibrated_steps, members, all_asked=False)
    cases = len(planned_starts(job)) if asked.cycle else job.count("forecast", asked.every)
    layout = job.layout.on(job.parts["forecast"], needs)
    fields = asked.members + 2 + 2 * bool(asked.coverage)
    size = cases * job.steps * fields * layout.row_bytes(asked.variables or needs.outputs)
    dressed = cases + job.count("calibrate", thinning(job)) if is_dressed(job) else 0
    rows = [["Training", f"{train.updates:,} updates"] for train in [recipe.model.train] if train]
    rows += [["Distilling", f"on {len(job.solved('distill')):,} cases"]] if recipe.distill else []
    return [
        *rows,
        [
            "Calibration",
            f"{_calls(len(past), members, fitted)}, and some thousands to choose the noise",
        ],
        ["Forecast", _calls(cases, asked.members, calls)],
        ["Baselines", f"{dressed * calls:,} model calls"],
        ["Output", f"{format_bytes(size)} before compression, on the grid {layout.grid}"],
    ]


def _calls(cases: int, members: int, calls: int) -> str:
    return (
        f"{cases * (members + 1) * calls:,} model calls: {cases:,} cases × ({members} members + 1 "
        f"without noise) × {calls} steps"
    )
