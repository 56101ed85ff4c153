"""Arrays that wait on the disk, so that a job's memory does not grow with their number."""

import functools
import os
import tempfile
import threading
import uuid
import weakref
from pathlib import Path
from typing import Any

import dask
import numpy as np

_making = threading.Lock()


class Spilled:
    """An array in a scratch file, which lasts as long as this does. It travels with its values."""

    def __init__(self, values: np.ndarray) -> None:
        self.nbytes = values.nbytes
        base = dask.config.get("temporary-directory", None) or tempfile.gettempdir()
        with _making:  # Of two folders made at once, one would be dropped with its files.
            folder = _scratch(str(base), os.getpid()).dir_path
        self._file = Path(folder, f"{uuid.uuid4().hex}.npy")
        weakref.finalize(self, self._file.unlink, missing_ok=True)
        try:
            np.save(self._file, values)
        except OSError as error:
            raise OSError(
                f"Members wait for their next step in {base}, and one could not be written there "
                f"({error}). Free some space, or name another folder in DASK_TEMPORARY_DIRECTORY."
            ) from error

    def __reduce__(self) -> Any:
        return Spilled, (self.read(),)

    def read(self) -> np.ndarray:
        return np.asarray(np.load(self._file))


@functools.cache
def _scratch(base: str, process: int) -> Any:
    """A folder of this process's own. Dask removes it at exit or, after a kill, with the next."""
    from distributed.diskutils import WorkSpace

    return WorkSpace(str(Path(base, "dask-scratch-space"))).new_work_dir(prefix="sciuq-")
