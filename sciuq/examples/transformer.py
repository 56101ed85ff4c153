"""A small vision transformer for gridded fields."""

import math
from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

_WAVENUMBER = 0.4  # radians a patch: the deviation of the first position embeddings' wavenumbers
_AMPLITUDE = 0.5  # of those embeddings


class GridTransformer(nn.Module):
    """Maps ``(batch, inputs, *shape)`` to ``(batch, outputs, *shape)``, one token a square patch.

    It is deterministic and knows nothing of sciuq: a stand-in for the model that a user brings.

    Args:
        inputs: The number of channels that it reads.
        outputs: The number of channels that it predicts.
        shape: The grid's rows and columns.
        patch: The side of a patch, in grid points.
        width: The length of each token.
        depth: The number of blocks.
        heads: The attention heads of each block.
    """

    def __init__(
        self,
        inputs: int,
        outputs: int,
        shape: Sequence[int],
        patch: int = 1,
        width: int = 64,
        depth: int = 4,
        heads: int = 4,
    ) -> None:
        super().__init__()
        self.patch = patch
        rows, columns = (math.ceil(size / patch) for size in shape)
        self.embed = nn.Conv2d(inputs, width, patch, stride=patch)
        self.position = nn.Parameter(_waves(rows, columns, width))
        self.blocks = nn.Sequential(*(_Block(width, heads) for _ in range(depth)))
        self.norm = nn.LayerNorm(width)
        self.head = nn.Linear(width, outputs * patch**2)

    def forward(self, x: Tensor) -> Tensor:
        height, width = x.shape[-2:]
        # The grid is padded to whole patches, and the result is cut back to it.
        patches = self.embed(F.pad(x, (0, -width % self.patch, 0, -height % self.patch)))
        tokens = self.blocks(patches.flatten(2).mT.contiguous() + self.position)
        patches = self.head(self.norm(tokens)).mT.unflatten(2, patches.shape[-2:])
        return F.pixel_shuffle(patches, self.patch)[..., :height, :width]


class _Block(nn.Module):
    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 3 * width))
        self.out = nn.Linear(width, width)
        self.mlp = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, 2 * width), nn.GELU(), nn.Linear(2 * width, width)
        )

    def forward(self, x: Tensor) -> Tensor:
        q, k, v = self.qkv(x).unflatten(-1, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        x = x + self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))
        return x + self.mlp(x)


def _waves(rows: int, columns: int, width: int) -> Tensor:
    """Random plane waves as first position embeddings, so that neighbours start out alike."""
    positions = torch.cartesian_prod(torch.arange(rows), torch.arange(columns)).float()
    wavenumbers = _WAVENUMBER * torch.randn(2, width)
    phases = 2 * math.pi * torch.rand(width)
    return _AMPLITUDE * torch.sin(positions @ wavenumbers + phases)
