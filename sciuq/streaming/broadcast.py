"""Broadcast objects: large values that tasks share, such as a model.

Each is sent to a worker once, and is unpacked only by a worker that needs it.
"""

import io
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import cloudpickle


class Openable(Protocol):
    """A broadcast object as a task gets it, in this process or on a worker."""

    def open(self) -> Any: ...


class Broadcast:
    """Holds a value. In this process nothing is ever copied.

    Args:
        parts: Broadcast objects for things inside the value, which are sent on their own.
        pack: With ``unpack``, takes the place of pickling.
    """

    def __init__(
        self,
        value: Any,
        parts: Sequence["Broadcast"] = (),
        pack: Callable[[Any], bytes] | None = None,
        unpack: Callable[[bytes], Any] | None = None,
    ) -> None:
        self._value = value
        self.parts = parts
        self._pack = pack
        self.unpack = unpack

    def __reduce__(self) -> Any:
        return SerializedBroadcast, (self.packed(), self.parts, self.unpack)

    def open(self) -> Any:
        return self._value

    def packed(self) -> bytes:
        """The value as bytes, in which each of the parts is only its place in `parts`."""
        if self._pack:
            return self._pack(self._value)
        places = {id(part.open()): place for place, part in enumerate(self.parts)}

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, item: object) -> int | None:
                return places.get(id(item))

        file = io.BytesIO()
        Pickler(file).dump(self._value)
        return file.getvalue()


class SerializedBroadcast:
    """A broadcast object on its way. The scheduler never opens it, and a worker does so once."""

    def __init__(
        self, data: bytes, parts: Sequence[Openable], unpack: Callable[[bytes], Any] | None
    ) -> None:
        self._data = data
        self._parts = parts
        self._unpack = unpack
        self._lock = threading.Lock()
        self._is_open = False
        self._value: Any = None

    def __reduce__(self) -> Any:
        return SerializedBroadcast, (self._data, self._parts, self._unpack)

    def __sizeof__(self) -> int:
        return len(self._data)

    def open(self) -> Any:
        with self._lock:
            if not self._is_open:
                unpack = self._unpack or self._unpickle
                self._value = unpack(self._data)
                self._is_open = True
        return self._value

    def _unpickle(self, data: bytes) -> Any:
        parts = self._parts

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return parts[place].open()

        return Unpickler(io.BytesIO(data)).load()


class BroadcastCache:
    """One broadcast object for each value, so that the graphs of a job do not each pack it anew."""

    def __init__(self) -> None:
        self._by_id: dict[int, Broadcast] = {}

    def __reduce__(self) -> Any:
        return BroadcastCache, ()

    def get(self, value: Any, make: Callable[[Any], Broadcast] = Broadcast) -> Broadcast:
        """The value's broadcast object, which ``make`` builds the first time."""
        if id(value) not in self._by_id:
            self._by_id[id(value)] = make(value)
        return self._by_id[id(value)]
