"""Replaces what a store holds. The new values are written aside, and move in once they are whole."""

from collections.abc import Mapping
from dataclasses import dataclass

from sciuq.store.ledger import DONE, OWN, ROOT, Ledger

_JOB, _READY, _MOVING = "job", "ready", "moving"
_ALL, _STARTS = b"all", b"starts"


@dataclass(frozen=True)
class Replacement:
    """Each step can be done twice, and a flag says which is due. So a kill at any point is safe."""

    store: Ledger
    job: str
    """Tells this replacement from one that an earlier write left."""

    @property
    def aside(self) -> Ledger:
        return Ledger(self.store.own / "next")

    def is_begun(self) -> bool:
        return self.aside.own.read(_JOB) == self.job.encode()

    def begin(self, layout: Mapping[str, bytes]) -> None:
        self._discard()
        self.aside.lay_out(layout)
        self.aside.own.write(_JOB, self.job.encode())

    def move_in(self, only_starts: bool) -> None:
        self.aside.own.write(_READY, _STARTS if only_starts else _ALL)
        self.finish()

    def finish(self) -> bool:
        """Does what is left of any move that has begun. Tells whether that was this job's."""
        store, aside, own = self.store, self.aside, self.is_begun()
        if extent := aside.own.read(_READY):
            if extent == _ALL:
                store.clear()
            for marker in aside.markers():
                (store.own / DONE / marker).remove()
            aside.own.write(_MOVING, extent)
            (aside.own / _READY).remove()
        if extent := aside.own.read(_MOVING):
            keys = aside.folder.files()
            arrays = [key for key in keys if key != ROOT and not key.startswith(f"{OWN}/")]
            markers = [key for key in keys if key.startswith(f"{OWN}/{DONE}/")]
            for part in (arrays, markers, [ROOT] * (extent == _ALL and ROOT in keys)):
                store.folder.each(lambda key: store.folder.take(aside.folder, key), part)
        if extent or not aside.own.read(_JOB):
            self._discard()
        return own and bool(extent)

    def _discard(self) -> None:
        for part in (self.aside.own / _JOB, self.aside.own / _MOVING, self.aside.folder):
            part.remove()
