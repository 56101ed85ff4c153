"""Names the axes of plain arrays, as ``dims=`` says, or asks for it."""

import itertools
import math
from collections.abc import Hashable, Mapping, Sequence

import xarray as xr

from sciuq.data.axes import standard_name
from sciuq.data.components import COMPONENT
from sciuq.data.pde.on_disk import Array, as_variable
from sciuq.data.pde.runs import as_times, finished
from sciuq.data.topology import POINT, POSITIONS
from sciuq.exceptions import DataWarning, warn

Dims = str | Sequence[str] | Mapping[str, str | Sequence[str]]
"""The axes of the largest arrays, or those of each array by its name. Commas may part names."""
Axes = tuple[str, ...]
Arrays = Mapping[str, Array]

_SYNONYMS = {"t": "time", "batch": "sample", "channel": COMPONENT}
_ENDINGS = ("", "s", "span", "_eval", "-coordinate", "_coordinate", "_coord", "_coords", "_grid")
"""What follows an axis's name in the name of the array that labels it."""
_MOST_SHOWN = 12
"""How many arrays a message lists."""
_MOST_COMPONENTS = 4
"""In the example of a message, a last axis of no more values than this is taken for components."""


def as_axes(given: object) -> Axes:
    """One array's axes, from what the user wrote."""
    names = given.split(",") if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(isinstance(x, str) and x.strip() for x in names):
        raise TypeError(
            f"dims holds {given!r}, which is no list of names. Write it as dims=('sample', 'x'), "
            "or by array, as dims={'u': ('sample', 'x')}."
        )
    axes = tuple(_SYNONYMS.get(name.strip(), name.strip()) for name in names)
    if len(set(axes)) < len(axes):
        raise ValueError(f"dims names an axis twice in {axes}. Give each axis a name of its own.")
    return axes


def named(arrays: Arrays, dims: Dims | None, label: str) -> xr.Dataset:
    """Single numbers become parameters, and vectors that are named after an axis its labels."""
    fields = {name: array for name, array in arrays.items() if math.prod(array.shape) > 1}
    if not fields:
        raise ValueError(f"{label} holds no array of real numbers. Leave it out.")
    if dims is None:
        raise ValueError(f"{label} does not name the axes of its arrays. {_request(fields)}")
    if isinstance(dims, Mapping):
        axes = {name: as_axes(given) for name, given in dims.items()}
        if absent := sorted(axes.keys() - arrays.keys()):
            raise ValueError(f"dims names {absent}, which {label} lacks. {_request(fields)}")
    else:
        axes = dict.fromkeys(_largest(fields, as_axes(dims)), as_axes(dims))
    if not axes:
        raise ValueError(f"dims is empty. {_request(fields)}")
    sizes = _sizes(arrays, axes, label)

    for name in (name for name in fields if name not in axes):
        shape = _squeezed(fields[name].shape)
        labelled = [dim for dim in sizes if _labels(name, dim)]
        if len(shape) == 1 and labelled:
            fits: list[Axes] = [(dim,) for dim in labelled if (sizes[dim],) == shape]
        elif isinstance(dims, Mapping):
            continue
        else:
            choices = itertools.combinations(sizes, len(shape))
            fits = [some for some in choices if tuple(sizes[dim] for dim in some) == shape]
        if len(fits) == 1:
            axes[name] = fits[0]
        else:
            warn(
                f"{name!r} of {label} is left out: its shape {fields[name].shape} fits the axes "
                f"{sizes} in {'several ways' if fits else 'no way'}. To read it, give dims by "
                f"array, as in dims={{{name!r}: (...), ...}}.",
                DataWarning,
            )
    axes |= {
        name: ()
        for name, array in arrays.items()
        if math.prod(array.shape) == 1 and name not in (*axes, *sizes)
    }
    return with_axes(arrays, axes, label)


def with_axes(arrays: Arrays, axes: Mapping[str, Axes], label: str) -> xr.Dataset:
    """Those of the arrays whose axes are given."""
    variables = {
        name: as_variable(arrays[name], _placed(arrays[name].shape, own) or ())
        for name, own in axes.items()
    }
    coords: dict[Hashable, xr.Variable] = {}
    for dim in dict.fromkeys(dim for own in axes.values() for dim in own):
        along = [name for name, variable in variables.items() if variable.dims == (dim,)]
        labels = [name for name in along if _labels(name, dim)]
        if labels:
            nearest = min(labels, key=lambda name: (name != dim, len(name)))
            values = variables.pop(nearest).values
            coords[dim] = xr.Variable(dim, as_times(values) if dim == "time" else values)
        if dim in variables:
            raise ValueError(
                f"{dim!r} is both an axis and an array of {label}, of shape {arrays[dim].shape}. "
                f"Give that axis another name in dims, such as '{dim}1'."
            )
    if any(variable.ndim and name not in POSITIONS for name, variable in variables.items()):
        for name in POSITIONS:
            if name in variables and variables[name].dims in ((POINT,), ("sample", POINT)):
                coords[name] = variables.pop(name).compute()
    return finished(xr.Dataset(variables, coords))


def _largest(fields: Arrays, axes: Axes) -> list[str]:
    """The arrays that one tuple is for: those with so many axes, and the largest's shape."""
    fitting = [name for name, x in fields.items() if _placed(x.shape, axes) is not None]
    largest = max(fitting or fields, key=lambda name: math.prod(fields[name].shape))
    most = max(fields, key=lambda name: len(_squeezed(fields[name].shape)))
    if len(_squeezed(fields[most].shape)) > len(axes):
        return [most]  # `_sizes` says that it does not fit.
    return [name for name in fields if fields[name].shape == fields[largest].shape]


def _sizes(arrays: Arrays, axes: Mapping[str, Axes], label: str) -> dict[str, int]:
    """Those of the axes, on which the arrays must agree."""
    sizes: dict[str, int] = {}
    holders: dict[str, str] = {}
    for name, own in axes.items():
        shape = arrays[name].shape
        placed = _placed(shape, own)
        if placed is None:
            raise ValueError(
                f"dims gives {name!r} the {len(own)} axes {own}, but in {label} it has "
                f"{len(shape)}. {_request(arrays)}"
            )
        for dim, size in zip(placed, shape, strict=True):
            if dim and sizes.setdefault(dim, size) != size:
                raise ValueError(
                    f"By dims, the axis {dim!r} has {sizes[dim]} values in {holders[dim]!r} and "
                    f"{size} in {name!r}, in {label}. {_request(arrays)}"
                )
            holders.setdefault(dim or "", name)
    return sizes


def _placed(shape: tuple[int, ...], axes: Axes) -> Sequence[str | None] | None:
    """A name for each axis. Those of one value need none: MATLAB's vectors have two axes."""
    if len(shape) == len(axes):
        return axes
    if len(_squeezed(shape)) != len(axes):
        return None
    names = iter(axes)
    return [None if size == 1 else next(names) for size in shape]


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(size for size in shape if size != 1)


def _labels(name: str, dim: str) -> bool:
    """Whether an array is named after an axis. ``T`` may well be a temperature."""
    if name == "T":
        return name == dim
    stems = {name.lower().removesuffix(ending) for ending in _ENDINGS}
    return standard_name(dim.lower()) in {standard_name(_SYNONYMS.get(x, x)) for x in stems}


def _request(arrays: Arrays) -> str:
    """The shapes, and a value for ``dims`` that fits them."""
    by_size = sorted(arrays, key=lambda name: -math.prod(arrays[name].shape))
    lines = [f"  {name}: {arrays[name].shape}" for name in by_size[:_MOST_SHOWN]]
    if len(by_size) > _MOST_SHOWN:
        lines.append(f"  and {len(by_size) - _MOST_SHOWN:,} more")
    return "\n".join(
        [
            "It holds:",
            *lines,
            f"Name the axes in that order, as in dims={_guess(arrays, by_size[0])}, or by array, "
            "with a dict of such tuples. That example is only a guess from the shapes. 'sample' "
            "counts the runs or cases, 'time' their steps, and 'component' a vector's components; "
            "any other name is an axis of space.",
        ]
    )


def _guess(arrays: Arrays, largest: str) -> Axes:
    """Vectors tell the axes that they are named after, and space tends to come last."""
    shape = _squeezed(arrays[largest].shape)
    vectors = {name: _squeezed(array.shape) for name, array in arrays.items() if name != largest}
    axes: dict[int, str] = {0: "sample"}
    for dim in ("time", *POSITIONS):
        lengths = [own for name, own in vectors.items() if _labels(name, dim)]
        places = [i for i, size in enumerate(shape) if (size,) in lengths and i not in axes]
        axes |= dict.fromkeys(places[:1], dim)
    left = [place for place in range(len(shape)) if place not in axes]
    if left and len(shape) > 2 and shape[left[-1]] <= _MOST_COMPONENTS:
        axes[left.pop()] = COMPONENT
    odd = [place for place in left if shape[1:].count(shape[place]) == 1]
    if odd and len(shape) > 2 and "time" not in axes.values():
        axes[odd[0]] = "time"
    numbered = (f"x{number}" for number in itertools.count(1))
    space = itertools.chain((x for x in POSITIONS if x not in (*axes.values(), *arrays)), numbered)
    return tuple(axes.get(place) or next(space) for place in range(len(shape)))
