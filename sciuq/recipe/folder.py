"""The folder that a recipe's run fills, and how far an earlier run got in it."""

import json
from pathlib import Path

from sciuq.recipe.schema import Recipe
from sciuq.store import Folder, Manifest, check_ours

_NOTES = "run.json"


class Results:
    """Raises at once if the run would replace something that it may not.

    An unfinished run of the same recipe is resumed, with ``overwrite`` or without. So a job that a
    queue starts again needs no other command. A finished one is begun anew only with ``overwrite``.
    """

    def __init__(self, out: Path, recipe: Recipe, overwrite: bool) -> None:
        self.store, self.calibration = out / "forecast.zarr", out / "calibration"
        self.report, self.scores = out / "report.html", out / "scores.nc"
        self.weights, self.checkpoint = out / "weights.safetensors", out / "distilling.safetensors"
        self._folder, self._recipe = (
            Folder.at(out),
            recipe.model_dump(mode="json", exclude_none=True),
        )
        notes = json.loads(self._folder.read(_NOTES) or "{}")
        resumed = notes.get("recipe") == self._recipe and not (
            overwrite and "report" in notes["done"]
        )
        self._done: list[str] = notes["done"] if resumed else []
        self._overwrite: bool = overwrite or (resumed and notes["overwrite"])
        taken = [self.store, self.report, self.scores] + [self.weights] * bool(recipe.model.train)
        taken += [self.checkpoint] * bool(recipe.distill)
        if not (resumed or overwrite) and (path := next(filter(Path.exists, taken), None)):
            raise FileExistsError(
                f"{path} exists, and is not from this recipe. Choose another --out, or pass --overwrite."
            )
        check_ours(Manifest(Folder.at(self.store)))

    @property
    def replacing(self) -> bool:
        """Whether the store there may be an earlier run's, which is to go."""
        return self._overwrite and not self.has("store")

    def has(self, stage: str) -> bool:
        return stage in self._done

    def note(self, *stages: str) -> None:
        """Records that the run has begun, and that these stages are done."""
        self._done += [stage for stage in stages if not self.has(stage)]
        notes = {"recipe": self._recipe, "overwrite": self._overwrite, "done": self._done}
        self._folder.write(_NOTES, json.dumps(notes, indent=1).encode())
