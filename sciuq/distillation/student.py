"""The student: a twin of the model, with a kernel in place of its blocks or with noise after each."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sciuq.distillation.stack import Stack, is_plain
from sciuq.distillation.teacher import Transition
from sciuq.distillation.twin import Form, first_tensor, twin_of
from sciuq.nn import RANK, Kernel, Spread, tree_map
from sciuq.noise import device_of

_SHARE = 0.4  # of the blocks' weights, that the kernel may have


class Design(NamedTuple):
    """All that a student is built from, but its weights. The saved format holds these names."""

    teacher: str
    """Its fingerprint."""
    teacher_weights: int
    """How many its blocks have."""
    paths: Sequence[str]
    forms: Sequence[Sequence[int]]
    heads: int
    hidden: int
    """The width of the kernel's MLP; 0 if the blocks stay."""
    shared: bool = True
    """Whether one kernel serves every step."""

    @classmethod
    def of(cls, model: nn.Module, fingerprint: str, stack: Stack, shared: bool) -> Self:
        weights = sum(x.numel() for p in stack.paths for x in model.get_submodule(p).parameters())
        width = stack.forms[0].width
        heads = max(n for n in range(1, 1 + max(1, min(16, width // 16))) if width % n == 0)
        others = width * (5 * width + 4 * RANK + 8 + 11 * len(stack.paths) + 7)
        hidden = int(np.clip((_SHARE * weights - others) // (2 * width + 1), width, 4 * width))
        hidden = 0 if stack.obstacle else max(8, hidden - hidden % 8)
        forms = tuple(tuple(form) for form in stack.forms)
        return cls(fingerprint, weights, stack.paths, forms, heads, hidden, shared)


class Student:
    """``model`` is the whole. ``learnt`` holds the part of it that is new."""

    def __init__(self, teacher: nn.Module, design: Design, seed: int = 0) -> None:
        self.design, self.model, self.learnt = design, twin_of(teacher), nn.ModuleList()
        self._steps: list[_Step] = []
        shared, forms = design.shared and design.hidden, [Form(*form) for form in design.forms]
        served = len(forms) if shared else 1
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)
            for step, (path, form) in enumerate(zip(design.paths, forms, strict=True)):
                if not (shared and step):
                    self.learnt.append(spread := Spread(form.width, served))
                    if design.hidden:
                        kernel = Kernel(form.width, served, design.heads, design.hidden)
                        self.learnt.append(kernel)
                block, index = self.model.get_submodule(path), step % served
                self._steps.append(
                    _Replaced(block, form, spread, index, kernel)
                    if design.hidden
                    else _Kept(block, form, spread, index)
                )
                self.model.set_submodule(path, self._steps[-1].eval())
        self.learnt.to(device_of(teacher))

    def __str__(self) -> str:
        design, count = self.design, sum(x.numel() for x in self.learnt.parameters())
        what = "a kernel in place of" if design.hidden else "noise after each of"
        share = f"{count:,} weights, {count / max(1, design.teacher_weights):.0%} of theirs"
        return f"{what} {len(design.paths)} blocks; {share}"

    def arrays(self) -> dict[str, np.ndarray]:
        return {name: x.cpu().numpy() for name, x in self.learnt.state_dict().items()}

    def take(self, arrays: Mapping[str, np.ndarray]) -> Self:
        self.learnt.load_state_dict({name: torch.tensor(x) for name, x in arrays.items()})
        self.learnt.requires_grad_(False)
        return self

    def scale_to(self, transitions: Sequence[Transition]) -> None:
        """Takes the teacher's units, so that one learning rate suits any model."""
        for step, (before, mean, variance) in zip(self._steps, transitions, strict=True):
            step.spread.unit[step.index] = variance.expand_as(mean).mean((0, 1)).sqrt()
            if isinstance(step, _Replaced):
                step.kernel.sizes[step.index] = (mean - before).square().mean().sqrt()

    def widen(self, factor: float) -> None:
        for spread in self.learnt:
            if isinstance(spread, Spread):
                spread.widen(factor)

    def divergence(self, transitions: Sequence[Transition]) -> Tensor:
        """The mean KL divergence of its transitions from the teacher's, from the teacher's states."""
        return torch.stack([*self._divergences(transitions)]).mean()

    def _divergences(self, transitions: Sequence[Transition]) -> Iterator[Tensor]:
        for step, teacher in zip(self._steps, transitions, strict=True):
            mean, features = step.transition(teacher.before, teacher.mean)
            variance = step.spread.variance(features, step.index) + 1e-30
            ratio = (teacher.variance + (teacher.mean - mean).square()) / variance
            yield (ratio - 1 + variance.log() - teacher.variance.log()).mean() / 2


class _Step(nn.Module):
    """Stands in for a block. Its parent may still read the block's attributes."""

    def __init__(self, block: nn.Module, form: Form, spread: Spread, index: int) -> None:
        super().__init__()
        self._original, self.form, self.spread, self.index = (block,), form, spread, index

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_"):
                raise
            return getattr(self._original[0], name)

    def transition(self, before: Tensor, teachers: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, and the features that the spread is read from."""
        return teachers, F.layer_norm(teachers, teachers.shape[-1:])


class _Kept(_Step):
    def __init__(self, block: nn.Module, form: Form, spread: Spread, index: int) -> None:
        super().__init__(block, form, spread, index)
        self.block = block

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        tokens = first_tensor(result := self.block(*args, **kwargs))
        assert tokens is not None
        flat = self.form.flat(tokens).float()
        noisy = self.form.like(self.spread(*self.transition(flat, flat), self.index), tokens)
        return tree_map(lambda x: noisy.to(tokens.dtype) if x is tokens else x, result)


class _Replaced(_Step):
    def __init__(
        self, block: nn.Module, form: Form, spread: Spread, index: int, kernel: Kernel
    ) -> None:
        super().__init__(twin_of(block, "meta"), form, spread, index)
        self.kernel = kernel

    def transition(self, before: Tensor, teachers: Tensor) -> tuple[Tensor, Tensor]:
        mean, features = self.kernel(before, self.index)
        return mean, features

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        if not is_plain(args, kwargs) or (tokens := first_tensor((args, kwargs))) is None:
            raise ValueError(
                "The kernel was distilled on tokens alone, and this call gives the blocks more, such "
                "as a mask. Distil on calls like this one."
            )
        drawn = self.spread(*self.kernel(self.form.flat(tokens).float(), self.index), self.index)
        return self.form.like(drawn, tokens).to(tokens.dtype)
