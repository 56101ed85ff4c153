"""A recipe's data and model. The weights are kept in a folder, where ``sciuq run`` leaves them too."""

from pathlib import Path

from sciuq.recipe import Job, read_recipe, save_weights


def trained(recipe, out=None):
    job = Job(read_recipe(Path(recipe)), Path(recipe).parent)
    weights = (out or Path("out", Path(recipe).stem)) / "weights.safetensors"
    if not weights.exists():
        weights.parent.mkdir(parents=True, exist_ok=True)
        save_weights(job.model(), weights)
    return job, job.model(weights)
