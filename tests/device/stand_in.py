"""A device with no hardware, which is as strict as a GPU and counts what is sent to it.

Its tensors keep their values on the CPU. They do not mix with the CPU's, and give no NumPy array.
It takes PyTorch's one spare backend for good, so it needs a process of its own.
"""

import contextlib
from collections import Counter

import dask
import torch
from torch.utils import backend_registration
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    return_and_correct_aliasing,
)
from torch.utils._pytree import tree_leaves, tree_map_only

NAME = "standin"
aten = torch.ops.aten
CPU_INDICES_ALLOWED = {"index", "index_put", "index_put_", "_index_put_impl_"}

moved = Counter()
"""The bytes that have gone "up" to the device, and "down" from it."""


class Backend(backend_registration._DummyBackendModule):
    def get_amp_supported_dtype(self):
        return [torch.float16, torch.bfloat16]

    def get_rng_state(self, device=None):
        return torch.empty(0)

    def synchronize(self, device=None):
        pass

    def set_rng_state(self, state, device=None):
        pass


backend_registration._setup_privateuseone_for_python_backend(NAME, backend_module=Backend())
DEVICE = torch.device(NAME, 0)


class Resident(torch.Tensor):
    """A tensor on the device."""

    __module__ = "torch"  # einops and opt_einsum tell a tensor's library by its module.
    __torch_function__ = torch._C._disabled_torch_function_impl

    def __new__(cls, held):
        layout = {"strides": held.stride(), "storage_offset": held.storage_offset()}
        self = cls._make_wrapper_subclass(
            cls, held.shape, dtype=held.dtype, device=DEVICE, **layout
        )
        self.held = held
        return self

    def __repr__(self):
        return f"Resident({self.held})"

    def __tensor_flatten__(self):
        return ["held"], None

    @staticmethod
    def __tensor_unflatten__(parts, *_):
        return Resident(parts["held"])

    def numpy(self, force=False):
        if not force:
            raise TypeError(f"A tensor on {DEVICE} has no NumPy array. Copy it to the CPU first.")
        return self.detach().cpu().numpy()

    def tolist(self):
        return self.cpu().tolist()

    @classmethod
    def __torch_dispatch__(cls, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})


def dispatch(operator, args, kwargs):
    tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, torch.Tensor)]
    here = [x for x in tensors if isinstance(x, Resident)]
    asked = kwargs.get("device")
    arrives = bool(here) if asked is None else torch.device(asked).type == NAME
    if not here and not arrives:
        return operator(*args, **kwargs)

    strangers = [x for x in tensors if not isinstance(x, Resident) and x.ndim]
    name = operator.overloadpacket.__name__
    if name in ("_to_copy", "copy_"):
        source = args[name == "copy_"]
        arrives = isinstance(args[0], Resident) if name == "copy_" else arrives
        if arrives != isinstance(source, Resident):
            moved["up" if arrives else "down"] += source.numel() * source.element_size()
    elif name in CPU_INDICES_ALLOWED and isinstance(args[0], Resident):
        indices = {id(index) for index in args[1]}
        moved["up"] += sum(x.nbytes for x in strangers)
        _refuse(operator, [x for x in strangers if id(x) not in indices])
    elif asked is None:
        _refuse(operator, strangers)
    if arrives and kwargs.get("generator") is not None:
        raise RuntimeError(f"{operator} was given the CPU's generator, on {DEVICE}.")

    plain_args, plain = tree_map_only(Resident, lambda x: x.held, (args, kwargs))
    result = operator(*plain_args, **plain | ({"device": "cpu"} if arrives and asked else {}))
    if not arrives:
        return result
    result = tree_map_only(torch.Tensor, Resident, result)
    if here and name != "_to_copy":
        return return_and_correct_aliasing(operator, args, kwargs, result)
    return result


def _refuse(operator, strangers):
    if strangers:
        raise RuntimeError(f"{operator} was given tensors on both {DEVICE} and the CPU.")


@contextlib.contextmanager
def absent():
    """The CPU's work runs at its own speed."""
    with _disable_current_modes():
        yield


def as_one_kernel(function):
    """For a function of tensors that are all on the device, which gives one."""

    def kernel(*tensors):
        with absent():
            return Resident(function(*(x.held for x in tensors)))

    return kernel


class Factories(TorchDispatchMode):
    """Sees the calls that make a tensor on the device from none that is there."""

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        return dispatch(operator, args, kwargs or {})


@contextlib.contextmanager
def present():
    """Gives the device. It is this thread's alone, so Dask runs here too."""
    torch._C._set_only_lift_cpu_tensors(True)  # torch.tensor(x, device=...) is then a copy.
    with Factories(), dask.config.set(scheduler="synchronous"):
        yield DEVICE
