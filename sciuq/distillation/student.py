"""The student: a twin of the model, with a kernel in place of its blocks or with noise after each."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from sciuq.distillation.stack import Stack, is_plain
from sciuq.distillation.teacher import Transition
from sciuq.distillation.twin import Form, first_tensor, twin_of
from sciuq.nn import OWN_RANK, RANK, Kernel, Spread, tree_map
from sciuq.noise import device_of
from sciuq.stats import nonzero

_WEIGHT_SHARE = 0.4
"""The student's weights, as a share of the blocks', that the width of its MLP is set to give."""
_WIDEST_MLP = 4
"""That width is between one and so many times the tokens'."""
_MLP_MULTIPLE = 8
"""It is a multiple of this, which suits matrix units."""
_MOST_HEADS = 16
"""Of the kernel's attention."""
_NARROWEST_HEAD = 16
"""The least width of a head, where there are several."""


class Design(NamedTuple):
    """All that a student is built from, but its weights. The saved format holds these names."""

    teacher: str
    """Its fingerprint."""
    teacher_weights: int
    """How many its blocks have."""
    paths: Sequence[str]
    forms: Sequence[Sequence[int]]
    heads: int
    """Of the kernel's attention."""
    hidden: int
    """The width of the kernel's MLP; 0 if the blocks stay."""
    shared: bool = True
    """Whether one kernel serves every step."""

    @classmethod
    def of(cls, model: nn.Module, fingerprint: str, stack: Stack, shared: bool) -> Self:
        blocks = [model.get_submodule(path) for path in stack.paths]
        teacher_weights = sum(map(_weight_count, blocks))
        width = stack.forms[0].width
        return cls(
            teacher=fingerprint,
            teacher_weights=teacher_weights,
            paths=stack.paths,
            forms=tuple(tuple(form) for form in stack.forms),
            heads=_head_count(width),
            hidden=0 if stack.obstacle else _mlp_width(width, len(blocks), teacher_weights),
            shared=shared,
        )


def _weight_count(module: nn.Module) -> int:
    return sum(weight.numel() for weight in module.parameters())


def _head_count(width: int) -> int:
    """The most that divide the width, within the limits."""
    most = max(1, min(_MOST_HEADS, width // _NARROWEST_HEAD))
    return max(count for count in range(1, most + 1) if width % count == 0)


def _mlp_width(width: int, steps: int, teacher_weights: int) -> int:
    """What is left of the student's share of weights, over the cost of one hidden unit."""
    matrices = 5 * width * width  # Queries, keys, values, output and mean head.
    scale_head = (4 * RANK + 2 * OWN_RANK) * width
    by_step = 11 * steps * width  # Nine vectors of modulation, and two of scale.
    biases = 7 * width  # Roughly.
    left = _WEIGHT_SHARE * teacher_weights - (matrices + scale_head + by_step + biases)
    per_unit = 2 * width + 1
    hidden = int(np.clip(left // per_unit, width, _WIDEST_MLP * width))
    return max(_MLP_MULTIPLE, hidden - hidden % _MLP_MULTIPLE)


class Student:
    """``model`` is the whole. ``learnt`` holds the part of it that is new."""

    def __init__(self, teacher: nn.Module, design: Design, seed: int = 0) -> None:
        self.design = design
        self.model = twin_of(teacher)
        self.learnt = nn.ModuleList()  # The saved weights are named by their order in it.
        self._steps: list[_Step] = []
        steps = range(len(design.paths))
        with torch.random.fork_rng(devices=[]), torch.device("cpu"):
            torch.default_generator.manual_seed(seed)
            if design.shared and design.hidden:
                self._add_networks_for(steps)
            else:
                for step in steps:
                    self._add_networks_for([step])
        self.learnt.to(device_of(teacher))

    def _add_networks_for(self, steps: Sequence[int]) -> None:
        """Makes one scale head and, unless the blocks stay, one kernel, to serve these steps."""
        design = self.design
        width = Form(*design.forms[steps[0]]).width
        spread = Spread(width, len(steps))
        self.learnt.append(spread)
        kernel = None
        if design.hidden:
            kernel = Kernel(width, len(steps), design.heads, design.hidden)
            self.learnt.append(kernel)
        for index, step in enumerate(steps):
            block = self.model.get_submodule(design.paths[step])
            form = Form(*design.forms[step])
            if kernel is None:
                stand_in: _Step = _Kept(block, form, spread, index)
            else:
                stand_in = _Replaced(block, form, spread, index, kernel)
            self._steps.append(stand_in)
            self.model.set_submodule(design.paths[step], stand_in.eval())

    def __str__(self) -> str:
        design = self.design
        count = _weight_count(self.learnt)
        what = "a kernel in place of" if design.hidden else "noise after each of"
        share = f"{count:,} weights, {count / max(1, design.teacher_weights):.0%} of theirs"
        return f"{what} {len(design.paths)} blocks; {share}"

    def arrays(self) -> dict[str, np.ndarray]:
        """The learnt weights, to be saved."""
        return {name: x.cpu().numpy() for name, x in self.learnt.state_dict().items()}

    def take(self, arrays: Mapping[str, np.ndarray]) -> Self:
        """Loads the weights that `arrays` gave."""
        self.learnt.load_state_dict({name: torch.tensor(x) for name, x in arrays.items()})
        self.learnt.requires_grad_(False)
        return self

    def scale_to(self, transitions: Sequence[Transition]) -> None:
        """Takes the teacher's units, so that one learning rate suits any model."""
        for step, (before, mean, variance) in zip(self._steps, transitions, strict=True):
            by_channel = variance.expand_as(mean).mean((0, 1))
            step.spread.unit[step.index] = by_channel.sqrt()
            if isinstance(step, _Replaced):
                step.kernel.sizes[step.index] = (mean - before).square().mean().sqrt()

    def widen(self, factor: float) -> None:
        """Multiplies all of its noise."""
        for network in self.learnt:
            if isinstance(network, Spread):
                network.widen(factor)

    def divergence(self, transitions: Sequence[Transition]) -> Tensor:
        """KL(teacher ‖ student) from the teacher's states, as the mean over steps and coordinates.

        For the teacher's ``N(m, v)`` and the student's ``N(μ, σ²)`` it is
        ``((v + (m − μ)²) / σ² − 1 + log σ² − log v) / 2``.
        """
        by_step = []
        for step, teacher in zip(self._steps, transitions, strict=True):
            mean, features = step.transition(teacher.before, teacher.mean)
            variance = nonzero(step.spread.variance(features, step.index))
            ratio = (teacher.variance + (teacher.mean - mean).square()) / variance
            by_step.append((ratio - 1 + variance.log() - teacher.variance.log()).mean() / 2)
        return torch.stack(by_step).mean()


class _Step(nn.Module):
    """Stands in for a block. Its parent may still read the block's attributes."""

    def __init__(self, block: nn.Module, form: Form, spread: Spread, index: int) -> None:
        super().__init__()
        self._original = (block,)  # In a tuple, so that it does not become a submodule.
        self.form = form
        self.spread = spread
        self.index = index  # Among the steps that its networks serve.

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            if name.startswith("_"):
                raise
            return getattr(self._original[0], name)

    def transition(self, before: Tensor, teachers_mean: Tensor) -> tuple[Tensor, Tensor]:
        """The mean, and the features that the spread is read from."""
        return teachers_mean, F.layer_norm(teachers_mean, teachers_mean.shape[-1:])


class _Kept(_Step):
    """The block itself gives the mean, and noise is added to it."""

    def __init__(self, block: nn.Module, form: Form, spread: Spread, index: int) -> None:
        super().__init__(block, form, spread, index)
        self.block = block

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        result = self.block(*args, **kwargs)
        tokens = first_tensor(result)
        assert tokens is not None
        flat = self.form.flat(tokens).float()
        mean, features = self.transition(flat, flat)
        noisy = self.form.like(self.spread(mean, features, self.index), tokens)
        return tree_map(lambda x: noisy.to(tokens.dtype) if x is tokens else x, result)


class _Replaced(_Step):
    """The kernel gives the mean. The block is kept without its weights, for its attributes."""

    def __init__(
        self, block: nn.Module, form: Form, spread: Spread, index: int, kernel: Kernel
    ) -> None:
        super().__init__(twin_of(block, "meta"), form, spread, index)
        self.kernel = kernel

    def transition(self, before: Tensor, teachers_mean: Tensor) -> tuple[Tensor, Tensor]:
        mean, features = self.kernel(before, self.index)
        return mean, features

    def forward(self, *args: Any, **kwargs: Any) -> Tensor:
        tokens = first_tensor((args, kwargs))
        if tokens is None or not is_plain(args, kwargs):
            raise ValueError(
                "The kernel was distilled on tokens alone, and this call gives the blocks more, such "
                "as a mask. Distil on calls like this one."
            )
        mean, features = self.kernel(self.form.flat(tokens).float(), self.index)
        drawn = self.spread(mean, features, self.index)
        return self.form.like(drawn, tokens).to(tokens.dtype)
