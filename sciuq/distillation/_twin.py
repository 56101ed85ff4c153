"""A private twin of the user's model, which may be edited, and the tokens that its blocks pass on."""

import copy
from typing import Any, NamedTuple, Self, TypeVar

from torch import Tensor, nn
from torch.utils._pytree import tree_leaves

M = TypeVar("M", bound=nn.Module)


def twin_of(model: M, device: str | None = None) -> M:
    """In evaluation mode. It shares the weights' memory, but no gradient reaches them."""
    memo: dict[int, Any] = {id(x): x.to(device) if device else x for x in model.buffers()}
    for x in model.parameters():
        memo[id(x)] = nn.Parameter(x.detach().to(device or x.device), requires_grad=False)
    twin = copy.deepcopy(model, memo)
    for module in twin.modules():
        module.training = False
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False
    return twin


def first_tensor(tree: Any) -> Tensor | None:
    """Of a block's arguments or its result: the tokens."""
    return next((leaf for leaf in tree_leaves(tree) if isinstance(leaf, Tensor)), None)


class Form(NamedTuple):
    """How a block holds its tokens. Their last axis is their width."""

    width: int
    row_axis: int

    @classmethod
    def of(cls, one: Tensor, two: Tensor) -> Self:
        """From the tokens of one case and of two."""
        second = one.ndim > 2 and len(two) == len(one) and two.shape[1] == 2 * one.shape[1]
        return cls(one.shape[-1], int(second))

    def flat(self, x: Tensor) -> Tensor:
        """``(row, token, width)``."""
        return x.movedim(self.row_axis, 0).reshape(x.shape[self.row_axis], -1, self.width)

    def like(self, flat: Tensor, x: Tensor) -> Tensor:
        return (
            flat.reshape(x.movedim(self.row_axis, 0).shape).movedim(0, self.row_axis).contiguous()
        )
