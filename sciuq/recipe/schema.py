"""The keys of a recipe. See docs/recipes.md."""

import re
from typing import Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    FiniteFloat,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveInt,
    Tag,
    model_validator,
)

from sciuq.data import NamedAxes, Names, Section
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


def _as_numbers(given: Any) -> Any:
    """A number, a list, or ``0.1, 10``. A comma with no space after it may be a decimal one."""
    if not isinstance(given, str):
        return _listed(given)
    if re.search(r",\S", given):
        raise ValueError(f"{given!r} is ambiguous; write numbers as in [0.1, 10]")
    return given.split(",")


def _increasing(numbers: list[float]) -> list[float]:
    return sorted(set(numbers))


def _a_quantile(level: float) -> float:
    if not 0 < level < 1:
        raise ValueError(
            f"a quantile lies between 0 and 1, as in 0.9 for 90%, and is not {level:g}"
        )
    return level


def _by_name(given: Any) -> Any:
    if not isinstance(given, dict):
        raise ValueError("name the variable, as in {t: [273.15, 300]}")
    return given


def _a_transform(given: Any) -> Any:
    """Only its form is checked here. `Channels` knows the names."""
    match given:
        case str(name) if name.isidentifier():
            return name
        case [str(name), int() | float() as eps]:
            return name, eps
    raise ValueError("write a transform as in log1p or, with its eps, as in [log, 0.001]")


def _a_precision(given: Any) -> Any:
    """In the forms that `wrap` takes."""
    if isinstance(given, bool):
        return "bfloat16" if given else None
    return given.removeprefix("torch.") if isinstance(given, str) else given


def _or_none(given: Any) -> Any:
    """``run.json`` leaves out what is null. So a run that a release without this key began resumes."""
    return given or None


Time = Annotated[str, AfterValidator(_year_first)]
Period = Annotated[tuple[Time, Time], BeforeValidator(_paired)]
"""The first and the last time, both included; or one year, month or day."""
Steps = Annotated[PositiveInt, Field(le=COUNTS["steps"])]
Members = Annotated[NonNegativeInt, Field(le=COUNTS["members"])]
_NUMBERS = BeforeValidator(_as_numbers)
Quantile = Annotated[float, AfterValidator(_a_quantile)]
Quantiles = Annotated[list[Quantile], _NUMBERS, AfterValidator(_increasing)]
Values = Annotated[list[FiniteFloat], Field(min_length=1), _NUMBERS, AfterValidator(_increasing)]
Thresholds = Annotated[dict[str, Values], BeforeValidator(_by_name)]
Transform = Annotated[Any, AfterValidator(_a_transform)]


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
    dims: NamedAxes | None = None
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
    autocast: Annotated[Literal["bfloat16", "float16"] | None, BeforeValidator(_a_precision)] = None
    batch_size: PositiveInt | None = None
    generator: Literal["philox", "sfc64"] | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if self.weights is not None and self.train is not None:
            raise ValueError("give either 'weights', a file, or 'train', but not both")
        return self


class ChannelSettings(Section):
    inputs: Names
    outputs: Names | None = None
    history: PositiveInt = 1
    step: float | str | None = None
    transforms: dict[str, Transform] | None = None
    mean: dict[str, float | list[float]] | None = None
    std: dict[str, float | list[float]] | None = None
    units: dict[str, str] | None = None
    limits: dict[str, tuple[float | None, float | None]] | None = None
    conserved: Names | None = None
    static: Names = []
    forcing: Names = []
    increments: bool = False
    increment_std: dict[str, float | list[float]] | None = None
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
    climate: Part | None = None


class Adapt(Part):
    suggest: PositiveInt | None = None
    """How many of its cases to learn from; left out, all."""


def _not_one(members: int) -> int:
    if members == 1:
        raise ValueError("one member has no spread; ask for 2 or more, or 0 for a single pass")
    return members


class Summaries(Section):
    seed: int = 0
    coverage: Annotated[float, Field(gt=0, lt=1)] | None = 0.9
    simultaneous: Annotated[bool | None, AfterValidator(_or_none)] = None
    quantiles: Annotated[Quantiles | None, AfterValidator(_or_none)] = None
    thresholds: Annotated[Thresholds | None, AfterValidator(_or_none)] = None

    @model_validator(mode="after")
    def _has_bounds(self) -> Self:
        if self.simultaneous and self.coverage is None:
            raise ValueError("'simultaneous' is about the bounds, so give a 'coverage'")
        return self


class Forecast(Part, Summaries):
    steps: Steps | None = None
    every: PositiveInt = 1
    members: Annotated[Members, AfterValidator(_not_one)] = 16
    variables: Names | None = None
    cycle: bool = False

    @model_validator(mode="after")
    def _planned(self) -> Self:
        if self.cycle and not (self.period and self.steps):
            raise ValueError("a cycle needs 'steps', and a 'period' to plan its starts in")
        return self


class Report(Section):
    thresholds: dict[str, Annotated[list[float], _NUMBERS]] = {}
    point: dict[str, float | str] | None = None


class Design(Section):
    vary: str
    objective: str
    cases: PositiveInt = 16
    """The first so many of the forecast's are the designs to start from."""
    updates: PositiveInt = 100
    solver: str | None = None


class Recipe(Section):
    title: str = "sciuq forecast"
    data: Data
    model: Model
    channels: ChannelSettings | None = None
    distill: Distill | None = None
    calibrate: Calibrate
    adapt: Adapt | None = None
    forecast: Forecast
    report: Report = Report()
    design: Design | None = None

    def parts(self) -> dict[str, Part]:
        parts = {"calibrate": self.calibrate, "forecast": self.forecast}
        optional = {
            "train": self.model.train,
            "distill": self.distill,
            "adapt": self.adapt,
            "climate": self.calibrate.climate,
        }
        return {name: part for name, part in (parts | optional).items() if part}

    @model_validator(mode="after")
    def _steady_or_not(self) -> Self:
        if self.model.train and not self.channels:
            raise ValueError("to train a model, give 'channels'")
        if self.channels and (self.channels.step is None) != (self.forecast.steps is None):
            raise ValueError(
                "give both channels.step and forecast.steps or, for a steady problem, neither"
            )
        if self.design and (not self.channels or self.channels.step or self.channels.latent):
            raise ValueError("'design' takes a steady problem, with 'channels' and no 'latent'")
        return self


class Archive(Section):
    source: Source
    rename: dict[str, str] = {}
    storage_options: dict[str, Any] | None = None


class ArchiveCalibrate(Section):
    period: Period
    method: Literal["default", "emos", "idr"] | None = None
    predictors: Names | None = None


class ArchiveForecast(Summaries):
    period: Period
    every: PositiveInt = 1
    members: Annotated[Members, AfterValidator(_not_one)] | None = None


class ArchiveRecipe(Section):
    """It has forecasts in place of a model. Its data is their truth."""

    title: str = "sciuq forecast"
    archive: Archive
    data: Data
    calibrate: ArchiveCalibrate
    forecast: ArchiveForecast
    report: Report = Report()
