"""A recipe's ``adapt`` section: shows the flags of the new regime, and learns from its solved cases."""

import warnings

from sciuq.exceptions import ExtrapolationWarning
from sciuq.forecaster import Forecaster
from sciuq.recipe.job import Job
from sciuq.store import OF_CASES
from sciuq.streaming import messages
from sciuq.verification import flagged


def adapted(job: Job, uq: Forecaster) -> Forecaster:
    assert job.recipe.adapt is not None
    data, starts, count = job.parts["adapt"], job.starts("adapt", 1), job.recipe.adapt.suggest
    with warnings.catch_warnings():  # The recipe is about to do what that advises.
        warnings.filterwarnings("ignore", "Some cases are out of dist", ExtrapolationWarning)
        flags = job.one_member(uq, data, starts)[list(OF_CASES)].compute()
    messages().print(f"Before adapting, {flagged(flags)}")

    times = None if job.needs.step is None else starts
    if count and "sample" in data.dims:
        labelled = data.assign_coords(sample=data.get_index("sample"))
        labels = uq.suggest(labelled, count)
        data = labelled.sel(sample=labels)
    elif count:  # The last starts have no truth, so they are not offered.
        labels = times = uq.suggest(data, count, times=starts)
    which = ", ".join(map(str, labels)) if count else "all of them"
    messages().print(f"Adapting to {which}", markup=False)
    return uq.adapt(data, times=times)
