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


class Training(Section):
    period: Period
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
    step: float | str
    mean: dict[str, float | list[float]] | None = None
    std: dict[str, float | list[float]] | None = None
    units: dict[str, str] | None = None
    limits: dict[str, tuple[float | None, float | None]] | None = None
    static: Names = []
    forcing: Names = []
    increments: bool = False
    grid: dict[str, list[float]] | None = None


class Calibrate(Section):
    period: Period
    members: Annotated[int, Field(ge=2)] | None = None


class Forecast(Section):
    period: Period
    steps: PositiveInt
    every: PositiveInt = 1
    members: Annotated[int, Field(ge=2)] = 16
    seed: int = 0
    coverage: Annotated[float, Field(gt=0, lt=1)] | None = 0.9


class Recipe(Section):
    title: str = "sciuq forecast"
    data: Data
    model: Model
    channels: ChannelSettings
    calibrate: Calibrate
    forecast: Forecast
