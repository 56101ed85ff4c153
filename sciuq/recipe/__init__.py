"""`sciuq run`: reads a recipe, and carries it out. See docs/recipes.md."""

__all__: list[str] = []
