"""Every private or undocumented name of Dask, xarray and Zarr that sciuq relies on.

Any release of theirs may change these, so each has a test in ``tests/test_upstream.py``. Importing
this module imports neither xarray nor Zarr.
"""

from abc import ABC, abstractmethod
from collections.abc import Container, Mapping
from typing import TYPE_CHECKING, Any, Self

from dask._task_spec import convert_legacy_graph
from dask.task_spec import GraphNode

if TYPE_CHECKING:
    import xarray as xr


def as_graph_nodes(tasks: Mapping[Any, Any], all_keys: Container[Any]) -> dict[Any, GraphNode]:
    """Turns Dask's older tasks, which are tuples, into nodes that know their dependencies.

    Args:
        all_keys: The keys of the whole graph. An argument that is among them is a dependency.
    """
    return dict(convert_legacy_graph(tasks, all_keys))


def is_shuffle_barrier(key: object) -> bool:
    """Whether this is the barrier of a peer-to-peer rechunk, which the scheduler knows by name."""
    return str(key).startswith("shuffle-barrier")


def is_in_memory(variable: "xr.Variable") -> bool:
    """Whether its values are loaded. To find out reads nothing."""
    return variable._in_memory


def unread_values(variable: "xr.Variable") -> object:
    """What stands for values that are still in a file: the file, and the selection from it."""
    return variable._data


def file_handle_types() -> tuple[type, ...]:
    """The parts of `unread_values` that pickle with a random id, new each time a file is opened."""
    from xarray.backends import CachingFileManager
    from xarray.backends.locks import SerializableLock

    return CachingFileManager, SerializableLock


def as_zarr_attribute(value: object) -> Any:
    """An attribute as xarray writes it to Zarr, with Python's numbers and lists for NumPy's."""
    from xarray.backends.zarr import encode_zarr_attr_value

    return encode_zarr_attr_value(value)


class Rewrappable(ABC):
    """A first base class for a Zarr ``WrapperStore`` whose constructor takes more than the store.

    Zarr builds a wrapper anew, from the inner store alone, to enter it or to make it read-only.
    """

    @abstractmethod
    def rewrap(self, store: Any) -> Self:
        """A wrapper with the same settings, around another store."""

    def _with_store(self, store: Any) -> Self:
        return self.rewrap(store)
