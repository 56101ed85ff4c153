"""A private twin of the user's model, which may be edited, and the tokens that its blocks pass on."""

from typing import Any, NamedTuple, Self

from torch import Tensor, nn

from sciuq.nn import tree_leaves
from sciuq.noise import M, in_evaluation


def twin_of(model: M, device: str | None = None) -> M:
    """In evaluation mode. It shares the weights' memory, but no gradient reaches them."""

    def share(x: Tensor) -> Tensor:
        moved = x.detach().to(device or x.device)
        return nn.Parameter(moved, requires_grad=False) if isinstance(x, nn.Parameter) else moved

    twin = in_evaluation(model, share)
    for module in twin.modules():
        if isinstance(module, nn.TransformerEncoder):
            module.use_nested_tensor = False  # The student's steps take plain tensors.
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
        same_first_axis = one.ndim > 2 and len(two) == len(one)
        rows_are_second = same_first_axis and two.shape[1] == 2 * one.shape[1]
        return cls(width=one.shape[-1], row_axis=1 if rows_are_second else 0)

    def flat(self, x: Tensor) -> Tensor:
        """``(row, token, width)``."""
        return x.movedim(self.row_axis, 0).reshape(x.shape[self.row_axis], -1, self.width)

    def like(self, flat: Tensor, x: Tensor) -> Tensor:
        """Undoes `flat`, to the shape of ``x``."""
        rows_first = flat.reshape(x.movedim(self.row_axis, 0).shape)
        return rows_first.movedim(0, self.row_axis).contiguous()
