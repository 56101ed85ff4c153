"""The keys of a recipe. See docs/recipes.md."""

import re
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Tag,
    model_validator,
)

from sciuq.data import Names, Section
from sciuq.limits import COUNTS

_DATE = r"\d{4}-\d\d?(-\d\d?([T ].+)?)?"  # a year and a month, and perhaps a day and its time
_NUMBER = r"-?\d+(\.\d*)?"  # a year, or a time that is not a date
_LONGEST_AXIS = 10**6  # points


def _listed(given: Any) -> Any:
    return given if isinstance(given, list | dict) else [given]


def _year_first(time: str) -> str:
    if not re.fullmatch(f"{_DATE}|{_NUMBER}", time):
        raise ValueError(f"{time!r} is ambiguous; write times as in 2007-01-31 or 2007-01-31T06:00")
    return time


def _paired(given: Any) -> Any:
    return given if isinstance(given, list | tuple) else (given, given)


Time = Annotated[str, AfterValidator(_year_first)]
Period = Annotated[tuple[Time, Time], BeforeValidator(_paired)]
"""The first and the last time, both included; or one year, month or day."""
Steps = Annotated[PositiveInt, Field(le=COUNTS["steps"])]
Members = Annotated[NonNegativeInt, Field(le=COUNTS["members"])]


class Factory(Section):
    factory: str
    arguments: dict[str, Any] = {}


class Axis(Section):
    first: float
    last: float
    size: Annotated[PositiveInt, Field(le=_LONGEST_AXIS)]


# Choosing by the value's form reports a mistake once, and not once for each choice.
# The forms' tags are blank, since pydantic puts them among the keys that an error names.
_SECTION = ""
_LIST = " "
_BY_FORM = Discriminator(lambda given: _SECTION if isinstance(given, dict | Section) else _LIST)
_Paths = Annotated[list[str], BeforeValidator(_listed)]
Source = Annotated[Annotated[Factory, Tag(_SECTION)] | Annotated[_Paths, Tag(_LIST)], _BY_FORM]
Labels = Annotated[Annotated[Axis, Tag(_SECTION)] | Annotated[list[float], Tag(_LIST)], _BY_FORM]


class Data(Section):
    source: Source
    rename: dict[str, str] = {}
    select: dict[str, float | list[float]] = {}
    accumulate: str | None = None
    catalog: str | None = None
    storage_options: dict[str, Any] | None = None


class Part(Section):
    """Which of the data's cases serve one purpose."""

    period: Period | None = None
    samples: tuple[NonNegativeInt, NonNegativeInt] | None = None
    """The positions of the first and the last, both included."""
    source: Source | None = None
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
    entry: str | None = None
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
    grid: dict[str, Labels] | None = None
    coords: Names = []
    latent: list[tuple[float, float, PositiveInt]] | None = None
    """For each of ``coords``: the first and last position of GINO's latent grid, and its size."""


class Distill(Part):
    """What is left out has the default of `sciuq.distill`."""

    steps: Steps | None = None
    blocks: str | None = None
    updates: PositiveInt | None = None
    batch_size: PositiveInt | None = None
    seed: NonNegativeInt | None = None


class Calibrate(Part):
    members: Annotated[Members, Field(ge=2)] | None = None
    steps: Steps | None = None


def _not_one(members: int) -> int:
    if members == 1:
        raise ValueError("one member has no spread; ask for 2 or more, or 0 for a single pass")
    return members


class Forecast(Part):
    steps: Steps | None = None
    every: PositiveInt = 1
    members: Annotated[Members, AfterValidator(_not_one)] = 16
    seed: int = 0
    coverage: Annotated[float, Field(gt=0, lt=1)] | None = 0.9
    variables: Names | None = None
    cycle: bool = False

    @model_validator(mode="after")
    def _planned(self) -> Self:
        if self.cycle and not (self.period and self.steps):
            raise ValueError("a cycle needs 'steps', and a 'period' to plan its starts in")
        return self


class Report(Section):
    thresholds: dict[str, Annotated[list[float], BeforeValidator(_listed)]] = {}
    point: dict[str, float] | None = None


class Recipe(Section):
    title: str = "sciuq forecast"
    data: Data
    model: Model
    channels: ChannelSettings | None = None
    distill: Distill | None = None
    calibrate: Calibrate
    forecast: Forecast
    report: Report = Report()

    def parts(self) -> dict[str, Part]:
        parts = {"calibrate": self.calibrate, "forecast": self.forecast}
        trained = {"train": self.model.train, "distill": self.distill}
        return {name: part for name, part in (parts | trained).items() if part}

    @model_validator(mode="after")
    def _steady_or_not(self) -> Self:
        if self.model.train and not self.channels:
            raise ValueError("to train a model, give 'channels'")
        if self.channels and (self.channels.step is None) != (self.forecast.steps is None):
            raise ValueError(
                "give both channels.step and forecast.steps or, for a steady problem, neither"
            )
        return self
