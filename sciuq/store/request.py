"""What an ensemble dataset is to hold: the arguments of `forecast`, `predict` and `apply`."""

import numbers
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from sciuq.data import as_names
from sciuq.limits import check_counts, checked_seed


@dataclass(frozen=True)
class Request:
    members: int
    seed: int
    coverage: float | None
    variables: Sequence[str]
    quantiles: tuple[float, ...]
    thresholds: Mapping[str, tuple[float, ...]]
    simultaneous: bool
    initial: bool = False
    """Whether the first lead is zero."""

    @property
    def single_pass(self) -> bool:
        return self.members == 0

    @classmethod
    def checked(
        cls,
        outputs: Sequence[str],
        *,
        members: int,
        seed: int = 0,
        coverage: float | None,
        variables: Sequence[str] | None = None,
        quantiles: Any,
        thresholds: Any,
        simultaneous: bool = False,
        initial: bool = False,
    ) -> Self:
        """From what the user gave."""
        if members != 0:
            check_counts(members=members)
        names = _checked_variables(variables, outputs)
        levels, by_name = _checked_quantiles(quantiles), _checked_thresholds(thresholds, names)
        for name, flag in {"simultaneous": simultaneous, "initial": initial}.items():
            if flag not in (True, False):
                raise TypeError(f"{name} is True or False, not {flag!r}.")
        if simultaneous and coverage is None:
            raise ValueError(
                "simultaneous=True is for the bounds. Ask for them, as in coverage=0.9."
            )
        if coverage is not None:
            if not isinstance(coverage, numbers.Real) or not 0 < coverage < 1:
                raise ValueError(
                    f"coverage is a fraction between 0 and 1, such as 0.9, not {coverage!r}."
                )
            coverage = float(coverage)
        flags = bool(simultaneous), bool(initial)
        return cls(int(members), checked_seed(seed), coverage, names, levels, by_name, *flags)


def _checked_variables(variables: Sequence[str] | None, outputs: Sequence[str]) -> Sequence[str]:
    names = outputs if variables is None else as_names(variables)
    if not names or set(names) - set(outputs):
        raise ValueError(f"variables is {list(names)}. Choose among the outputs, {list(outputs)}.")
    return names


def _checked_quantiles(quantiles: Any) -> tuple[float, ...]:
    levels = () if quantiles is None else _numbers(quantiles, "quantiles", "[0.1, 0.5, 0.9]")
    if not all(0 < level < 1 for level in levels):
        raise ValueError(
            f"quantiles are fractions between 0 and 1, such as [0.1, 0.5, 0.9], not {list(levels)}."
        )
    return levels


def _checked_thresholds(thresholds: Any, names: Sequence[str]) -> dict[str, tuple[float, ...]]:
    if thresholds is None:
        return {}
    if not isinstance(thresholds, Mapping):
        raise TypeError(
            f"thresholds maps a variable to values in its units, as in {{{names[0]!r}: [0.1, 10]}}, "
            f"not {thresholds!r}."
        )
    if unknown := [name for name in thresholds if name not in names]:
        raise ValueError(
            f"thresholds names {unknown}, which the forecast lacks. Choose among {list(names)}."
        )
    by_name = {
        name: _numbers(values, f"The thresholds of {name!r}", "[0.1, 10]")
        for name, values in thresholds.items()
    }
    return {name: values for name, values in by_name.items() if values}


def _numbers(given: Any, subject: str, example: str) -> tuple[float, ...]:
    """One number or several, in order and each once."""
    values = np.atleast_1d(given)
    if values.ndim > 1 or values.dtype.kind not in "fiu" or not np.isfinite(values).all():
        raise ValueError(f"{subject} must be finite numbers, such as {example}, not {given!r}.")
    return tuple(np.unique(values).astype(str).astype(float).tolist())  # A float32 0.1 stays 0.1.
