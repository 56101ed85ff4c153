"""Fits model calls to where they run: this process, or a Dask worker with its threads and its GPU."""

import io
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import cloudpickle
import torch
from torch import nn

from sciuq.inference.attributes import Attributes, quick_attributes
from sciuq.noise import is_on, marked, on_device
from sciuq.streaming import Broadcast, active_client, this_worker

_thread_setting = threading.Lock()


def all_threads() -> int:
    """How many threads a large model call should use."""
    return worker.state.nthreads if (worker := this_worker()) else torch.get_num_threads()


@contextmanager
def torch_threads(count: int) -> Iterator[None]:
    """Gives PyTorch so many threads on this thread, and leaves every other as it was."""
    with _thread_setting:
        if (before := torch.get_num_threads()) != count:
            torch.set_num_threads(count)
            # That also set the count which new threads start from. Only another thread can put it back.
            restore = threading.Thread(target=torch.set_num_threads, args=(before,))
            restore.start()
            restore.join()
    try:
        yield
    finally:
        if before != count:
            torch.set_num_threads(before)


def fault_of(device: str | torch.device) -> str | None:
    """Why this process cannot use a device, if it cannot."""
    try:
        torch.empty(0, device=device)
    except (RuntimeError, AssertionError) as error:
        return str(error)
    return None


def is_for_workers(device: str | torch.device) -> bool:
    """Whether it is a GPU that a cluster may have, though this machine has none."""
    return str(device) == "cuda" and active_client() is not None


class DeviceCopy:
    """A model on the device that was asked for. It is copied again only once it has changed."""

    def __init__(self) -> None:
        self._held: tuple[nn.Module, torch.device, Attributes, nn.Module] | None = None

    def __reduce__(self) -> Any:
        return DeviceCopy, ()

    def of(self, model: nn.Module, device: torch.device) -> nn.Module:
        if is_on(model, device):
            return model
        now, held = (model, device, quick_attributes(model)), self._held
        if held is None or held[:3] != now:
            self._held = None  # The device need not hold two.
            self._held = held = *now, on_device(model, device)
        return held[3]


def model_broadcast(model: nn.Module, device: torch.device, check: Callable[[], None]) -> Broadcast:
    """A model that a worker will load straight onto its own device of this kind.

    Args:
        check: Raises if the model must not be sent as it now is.
    """
    return Broadcast(model, pack=partial(_packed, check), unpack=partial(_unpacked, str(device)))


def _packed(check: Callable[[], None], model: nn.Module) -> bytes:
    check()
    torch.save(model, file := io.BytesIO(), pickle_module=cloudpickle)
    return file.getvalue()


def _unpacked(device: str, data: bytes) -> Any:
    device = own_gpu() if device.startswith("cuda") and this_worker() else device
    # These bytes are the client's own, like the rest of a Dask graph.
    model = torch.load(io.BytesIO(data), map_location=device, weights_only=False)
    return model if device == "cpu" else marked(model, device)


def own_gpu() -> str:
    """The workers of one machine that see the same GPUs take them in the order of their names.

    dask-cuda shows each worker the GPUs in an order of its own, so there each takes its first.
    """
    worker, count = this_worker(), torch.cuda.device_count()
    if not count:
        raise ValueError(
            f"The model is to run on a GPU, and the worker {worker.name} sees none. Ask the queue "
            "for GPUs, or wrap the model with device='cpu'."
        )
    from distributed import get_client

    client = get_client()
    others = client.scheduler_info(n_workers=-1)["workers"]
    host = others[worker.address]["host"]
    near = [address for address, other in others.items() if other["host"] == host]
    seen = client.run(_visible_gpus, workers=near, on_error="ignore")
    names = sorted(str(others[at]["name"]) for at, gpus in seen.items() if gpus == _visible_gpus())
    return f"cuda:{names.index(str(worker.name)) % count}"


def _visible_gpus() -> str | None:
    return os.environ.get("CUDA_VISIBLE_DEVICES")
