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
        self.store = out / "forecast.zarr"
        self.calibration = out / "calibration"
        self.report = out / "report.html"
        self.scores = out / "scores.nc"
        self.weights = out / "weights.safetensors"
        self.checkpoint = out / "distilling.safetensors"
        self._folder = Folder.at(out)
        self._recipe = recipe.model_dump(mode="json", exclude_none=True)

        notes = json.loads(self._folder.read(_NOTES) or "{}")
        same_recipe = notes.get("recipe") == self._recipe
        begun_anew = same_recipe and overwrite and "report" in notes["done"]
        resumed = same_recipe and not begun_anew
        self._done: list[str] = notes["done"] if resumed else []
        self._overwrite: bool = overwrite or (resumed and notes["overwrite"])
        if not (resumed or overwrite):
            self._check_free(recipe)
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

    def _check_free(self, recipe: Recipe) -> None:
        written = [self.store, self.report, self.scores]
        if recipe.model.train:
            written.append(self.weights)
        if recipe.distill:
            written.append(self.checkpoint)
        for path in written:
            if path.exists():
                raise FileExistsError(
                    f"{path} exists, and is not from this recipe. Choose another --out, or pass "
                    "--overwrite."
                )
