"""Large things that tasks share, such as a model. They are unpacked only by a worker that needs them."""

import io
import pickle
import threading
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import cloudpickle


class Openable(Protocol):
    def open(self) -> Any: ...


class Broadcast:
    """Holds a value. In this process nothing is ever copied.

    Args:
        parts: Parcels of objects inside the value, which travel on their own.
        pack: With ``unpack``, takes the place of pickling.
    """

    def __init__(
        self,
        value: Any,
        parts: Sequence["Broadcast"] = (),
        pack: Callable[[Any], bytes] | None = None,
        unpack: Callable[[bytes], Any] | None = None,
    ) -> None:
        self._value, self.parts, self._pack, self.unpack = value, parts, pack, unpack

    def __reduce__(self) -> Any:
        return SerializedBroadcast, (self.packed(), self.parts, self.unpack)

    def open(self) -> Any:
        return self._value

    def packed(self) -> bytes:
        if self._pack:
            return self._pack(self._value)
        places, file = {id(part.open()): i for i, part in enumerate(self.parts)}, io.BytesIO()

        class Pickler(cloudpickle.Pickler):
            def persistent_id(self, item: object) -> int | None:
                return places.get(id(item))

        Pickler(file).dump(self._value)
        return file.getvalue()


class SerializedBroadcast:
    """A parcel on its way. The scheduler never opens it, and a worker does so once."""

    def __init__(
        self, data: bytes, parts: Sequence[Openable], unpack: Callable[[bytes], Any] | None
    ) -> None:
        self._data, self._parts, self._unpack = data, parts, unpack
        self._lock, self._opened = threading.Lock(), list[Any]()

    def __reduce__(self) -> Any:
        return SerializedBroadcast, (self._data, self._parts, self._unpack)

    def __sizeof__(self) -> int:
        return len(self._data)

    def open(self) -> Any:
        parts = self._parts

        class Unpickler(pickle.Unpickler):
            def persistent_load(self, place: int) -> Any:
                return parts[place].open()

        with self._lock:
            if not self._opened:
                unpack = self._unpack or (lambda data: Unpickler(io.BytesIO(data)).load())
                self._opened.append(unpack(self._data))
        return self._opened[0]


class BroadcastCache:
    """Keeps one parcel for each object, so that the graphs of one job do not each pack it anew."""

    def __init__(self) -> None:
        self._parcels: dict[int, Broadcast] = {}

    def __reduce__(self) -> Any:
        return BroadcastCache, ()

    def get(self, value: Any, make: Callable[[Any], Broadcast] = Broadcast) -> Broadcast:
        if id(value) not in self._parcels:
            self._parcels[id(value)] = make(value)
        return self._parcels[id(value)]
