"""A recipe's data and model. The weights are kept in a folder, where ``sciuq run`` leaves them too."""

from pathlib import Path

from sciuq._recipe_schema import Recipe
from sciuq._weights_file import save_weights
from sciuq.data._yaml import read_yaml
from sciuq.recipe import Job


def trained(recipe, out=None):
    job = Job(read_yaml(Path(recipe), Recipe), Path(recipe).parent)
    weights = (out or Path("out", Path(recipe).stem)) / "weights.safetensors"
    if not weights.exists():
        weights.parent.mkdir(parents=True, exist_ok=True)
        save_weights(job.model(), weights)
    loading = job.recipe.model.model_copy(update={"train": None, "weights": str(weights.resolve())})
    job.recipe = job.recipe.model_copy(update={"model": loading})
    return job, job.model()
