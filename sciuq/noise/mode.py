"""Puts a model on its device and in evaluation mode, without changing the user's."""

import copy
import inspect
import itertools
from collections.abc import Callable, Iterable
from types import CodeType

import torch
from torch import Tensor, nn

from sciuq.exceptions import ModelWarning, warn
from sciuq.nn import tree_leaves
from sciuq.noise.scratch import M


def device_of(model: nn.Module) -> torch.device:
    tensors = itertools.chain(model.parameters(), model.buffers())
    return next((tensor.device for tensor in tensors), torch.device("cpu"))


def is_on(model: nn.Module, device: torch.device) -> bool:
    """neuraloperator keeps a positional grid where it first ran, also after ``to``."""
    device = torch.empty(0, device=device).device
    own = [module for module in model.modules() if type(module).__module__.startswith("neuralop.")]
    return device == device_of(model) and all(x.device == device for x in _loose_tensors(own))


def on_device(model: nn.Module, device: torch.device) -> nn.Module:
    """A copy, with the tensors that ``to`` would leave behind, such as a cached grid, there too."""
    moved = {id(x): x.detach().to(device) for x in _loose_tensors(model.modules())}
    return marked(copy.deepcopy(model, moved).to(device), device)


def marked(model: nn.Module, device: torch.device | str) -> nn.Module:
    """A model of sciuq's own. If it has no tensor to tell its device by, it is given an empty one."""
    if next(itertools.chain(model.parameters(), model.buffers()), None) is None:
        model.register_buffer("_device_mark", torch.empty(0, device=device), persistent=False)
    return model


def _loose_tensors(modules: Iterable[nn.Module]) -> list[Tensor]:
    """Those in their attributes that are neither weights nor buffers."""
    modules = list(modules)
    held = {id(x) for own in modules for x in (*own.parameters(False), *own.buffers(False))}
    leaves = tree_leaves([vars(module) for module in modules])
    return [x for x in leaves if isinstance(x, Tensor) and id(x) not in held]


def left_in_training(model: nn.Module) -> str | None:
    """The path of a module in training mode: the model itself, or a part whose code reads the mode.

    Other parts are passed over, since a model may build them as it runs, and then they are training.
    """
    for path, module in model.named_modules():
        if module.training and (module is model or _reads_its_mode(type(module))):
            return path
    return None


def own_members(kind: type) -> list[object]:
    """What a module's class and its bases define, below ``nn.Module``."""
    bases = [base for base in kind.__mro__ if base not in nn.Module.__mro__]
    return [member for base in bases for member in vars(base).values()]


def _reads_its_mode(kind: type) -> bool:
    if issubclass(kind, torch.jit.ScriptModule):
        return True
    members = own_members(kind)
    functions = [inspect.unwrap(member) for member in members if inspect.isfunction(member)]
    return any(_names_training(function.__code__) for function in functions)


def _names_training(code: CodeType) -> bool:
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return "training" in code.co_names or any(map(_names_training, inner))


def frozen(model: nn.Module) -> nn.Module:
    """The model or, if it is `left_in_training`, a twin in evaluation mode."""
    training = left_in_training(model)
    if training is None:
        return model
    subject = f"The model's submodule {training}" if training else "The model"
    warn(
        f"{subject} is in training mode, where dropout is random and batch normalisation changes "
        "it, so sciuq runs a copy in evaluation mode. Call model.eval() first.",
        ModelWarning,
    )
    return in_evaluation(model)


def in_evaluation(model: M, share: Callable[[Tensor], Tensor] = lambda x: x) -> M:
    """A twin in evaluation mode, with what ``share`` gives for each of the model's tensors."""
    shared = {id(x): share(x) for x in itertools.chain(model.parameters(), model.buffers())}
    twin = copy.deepcopy(model, shared)
    for module in twin.modules():  # Not eval(), which a model may override to edit its weights.
        module.training = False
    return twin
