"""The keys of a recipe. See docs/recipes.md."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    model_validator,
)

from sciuq.data._yaml import Section

Names = Annotated[
    list[str], BeforeValidator(lambda given: [given] if isinstance(given, str) else given)
]


def _year_first(time: str) -> str:
    if not re.fullmatch(r"\d{4}-\d\d?(-\d\d?([T ].+)?)?|-?\d+(\.\d*)?", time):
        raise ValueError(f"{time!r} is ambiguous; write times as in 2007-01-31 or 2007-01-31T06:00")
    return time


Time = Annotated[str, AfterValidator(_year_first)]
Period = tuple[Time, Time]
"""The first and the last time, both included."""


class Factory(Section):
    factory: str
    arguments: dict[str, Any] = {}


class Data(Section):
    source: Names | Factory
    rename: dict[str, str] = {}


class Part(Section):
    """Which of the data's cases serve one purpose."""

    period: Period | None = None
    samples: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """The places of the first and the last, both included."""
    source: Names | Factory | None = None
    """Data of its own, in place of the recipe's."""

    @model_validator(mode="after")
    def _chooses(self) -> Self:
        if self.period is None and self.samples is None and self.source is None:
            raise ValueError("say which cases, with 'period', 'samples' or 'source'")
        return self


class Training(Part):
    updates: PositiveInt = 1500
    batch_size: PositiveInt = 32
    weight_decay: NonNegativeFloat = 0.3
    seed: NonNegativeInt = 0


class Model(Factory):
    weights: str | None = None
    train: Training | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.weights is None) == (self.train is None):
            raise ValueError("give either 'weights', a file, or 'train', but not both")
        return self


class ChannelSettings(Section):
    inputs: Names
    outputs: Names | None = None
    history: PositiveInt = 1
    step: float | str | None = None
    mean: dict[str, float | list[float]] | None = None
    std: dict[str, float | list[float]] | None = None
    units: dict[str, str] | None = None
    limits: dict[str, tuple[float | None, float | None]] | None = None
    static: Names = []
    forcing: Names = []
    increments: bool = False
    grid: dict[str, list[float]] | None = None
    coords: Names = []
    latent: list[tuple[float, float, PositiveInt]] | None = None
    """For each of ``coords``: the first and last position of GINO's latent grid, and its size."""


class Distill(Part):
    """What is left out has the default of `sciuq.distill`."""

    steps: PositiveInt | None = None
    blocks: str | None = None
    updates: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    seed: NonNegativeInt | None = None


class Calibrate(Part):
    members: Annotated[int, Field(ge=2)] | None = None


def _not_one(members: int) -> int:
    if members == 1:
        raise ValueError("one member has no spread; ask for 2 or more, or 0 for a single pass")
    return members


class Forecast(Part):
    steps: PositiveInt | None = None
    every: PositiveInt = 1
    members: Annotated[NonNegativeInt, AfterValidator(_not_one)] = 16
    seed: int = 0
    coverage: Annotated[float, Field(gt=0, lt=1)] | None = 0.9


class Recipe(Section):
    title: str = "sciuq forecast"
    data: Data
    model: Model
    channels: ChannelSettings
    distill: Distill | None = None
    calibrate: Calibrate
    forecast: Forecast

    @model_validator(mode="after")
    def _steady_or_not(self) -> Self:
        if (self.channels.step is None) != (self.forecast.steps is None):
            raise ValueError(
                "give both channels.step and forecast.steps or, for a steady problem, neither"
            )
        return self
