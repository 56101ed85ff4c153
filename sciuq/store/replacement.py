"""Replaces what a store holds. The new values are staged within it, and move in once whole."""

from collections.abc import Mapping
from dataclasses import dataclass

from sciuq.store.manifest import DONE, INTERNAL, ROOT, Manifest

# Flags, which are files in the staging store's internal group.
_JOB = "job"
"""Names the replacement that is staged."""
_READY = "ready"
"""The new values are whole, and the old ones are to be given up."""
_MOVING = "moving"
"""The old values are given up, and the new files are to be moved in."""

# What the last two hold: how much of the store is replaced.
_ALL = b"all"
_STARTS = b"starts"
_PLAN = b"plan"


def is_moving_plan(store: Manifest) -> bool:
    """Whether a longer plan is moving in. Until it has, the arrays may differ in length."""
    return Replacement(store, "").staging.internal.read(_MOVING) == _PLAN


@dataclass(frozen=True)
class Replacement:
    """Each step can be done twice, and a flag says which is due. So a kill at any point is safe."""

    store: Manifest
    job: str
    """Tells this replacement from one that an earlier write left."""

    @property
    def staging(self) -> Manifest:
        """The store that the new values are written to."""
        return Manifest(self.store.internal / "next")

    def is_begun(self) -> bool:
        """Whether what is staged is this job's, and so can be resumed."""
        return self.staging.internal.read(_JOB) == self.job.encode()

    def begin(self, layout: Mapping[str, bytes]) -> None:
        """Lays out the staging store, in place of any other."""
        self.discard()
        self.staging.lay_out(layout)
        self.staging.internal.write(_JOB, self.job.encode())

    def move_in(self, only_starts: bool) -> None:
        """Replaces the store, or only the staged starts of a planned one."""
        self.staging.internal.write(_READY, _STARTS if only_starts else _ALL)
        self.finish()

    def move_in_plan(self) -> None:
        """Replaces the metadata and the times. The chunks and the markers stay."""
        self.staging.internal.write(_READY, _PLAN)
        self.finish()

    def finish(self) -> bool:
        """Does what is left of any move that has begun. Tells whether that was this job's."""
        flags = self.staging.internal
        is_this_job = self.is_begun()
        extent = flags.read(_READY)
        if extent:
            self._give_up_old(extent)
            flags.write(_MOVING, extent)
            (flags / _READY).remove()
        extent = flags.read(_MOVING)
        if extent:
            self._move_files(extent)
        if extent or not flags.read(_JOB):
            self.discard()
        return is_this_job and bool(extent)

    def _give_up_old(self, extent: bytes) -> None:
        """From here on, no reader takes the values that are being replaced as finished."""
        if extent == _ALL:
            self.store.clear()
        for marker in self.staging.markers():
            (self.store.internal / DONE / marker).remove()

    def _move_files(self, extent: bytes) -> None:
        """The arrays go first, and then what says that they are whole: markers, then the root."""
        source = self.staging.folder
        target = self.store.folder
        keys = source.files()
        arrays = [key for key in keys if key != ROOT and not key.startswith(f"{INTERNAL}/")]
        markers = [key for key in keys if key.startswith(f"{INTERNAL}/{DONE}/")]
        root = [ROOT] if extent != _STARTS and ROOT in keys else []
        for part in (arrays, markers, root):
            target.map(lambda key: target.move_from(source, key), part)

    def discard(self) -> None:
        """Deletes what is staged."""
        for part in (
            self.staging.internal / _JOB,
            self.staging.internal / _MOVING,
            self.staging.folder,
        ):
            part.remove()
