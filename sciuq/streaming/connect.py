"""The cluster that a command is told to use."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dask.system import CPU_COUNT


@dataclass(frozen=True)
class Cluster:
    """Some worker processes on this machine, or a running scheduler, or with neither, threads."""

    workers: int | None = None
    scheduler: str | None = None

    def __post_init__(self) -> None:
        if self.workers and self.scheduler:
            raise ValueError(
                "Give --workers, to start a cluster, or --scheduler, to join one. Not both."
            )

    @contextmanager
    def connected(self) -> Iterator[None]:
        """Within it the cluster's client is the active one. Workers that it starts end with it."""
        if not (self.workers or self.scheduler):
            yield
            return
        from distributed import Client

        if self.workers:
            threads = max(1, CPU_COUNT // self.workers)
            options = {"host": "127.0.0.1", "dashboard_address": None, "processes": True}
            client = Client(n_workers=self.workers, threads_per_worker=threads, **options)
        else:
            try:
                client = Client(self.scheduler)
            except (OSError, ValueError) as error:
                raise OSError(
                    f"No Dask scheduler answers at {self.scheduler}: {error}. Give the address that "
                    "`dask scheduler` printed, as in tcp://10.0.0.1:8786."
                ) from error
        with client:
            yield
