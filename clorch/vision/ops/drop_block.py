"""DropBlock (Ghiasi et al., 2018): dropout of whole squares or cubes."""

from __future__ import annotations

import math

from clorch import fx, nn
from clorch._core.tensor.base import Tensor
from clorch.nn import functional as F


def _drop_block(
    input: Tensor, spatial: int, p: float, block_size: int, inplace: bool, eps: float, training: bool
) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"The drop probability must be from 0 to 1, but got {p}")
    if input.ndim != spatial + 2:
        raise ValueError(f"drop_block{spatial}d() needs {spatial + 2} dimensions, but the input has {input.ndim}")
    if not training or p == 0:
        return input
    sizes = input.shape[2:]
    side = min(block_size, *sizes)
    if side % 2 == 0:
        raise ValueError(f"The block size must be odd, but block_size={block_size} in {list(sizes)} gives {side}")
    places = [size - side + 1 for size in sizes]
    rate = p * math.prod(sizes) / (side**spatial * math.prod(places))
    centres = F.pad(input.new_empty([*input.shape[:2], *places]).bernoulli_(rate), [side // 2] * 2 * spatial)
    stays = 1 - (F.max_pool2d if spatial == 2 else F.max_pool3d)(centres, side, 1, side // 2)
    scale = stays.numel() / (eps + stays.sum())
    return input.mul_(stays).mul_(scale) if inplace else input * stays * scale


@fx.wrap
def drop_block2d(
    input: Tensor, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6, training: bool = True
) -> Tensor:
    """Zero about a share `p` of [N, C, H, W] in squares, and scale the rest up."""
    return _drop_block(input, 2, p, block_size, inplace, eps, training)


@fx.wrap
def drop_block3d(
    input: Tensor, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6, training: bool = True
) -> Tensor:
    """Zero about a share `p` of [N, C, D, H, W] in cubes, and scale the rest up."""
    return _drop_block(input, 3, p, block_size, inplace, eps, training)


class DropBlock2d(nn.Module):
    """`drop_block2d` as a layer."""

    def __init__(self, p: float, block_size: int, inplace: bool = False, eps: float = 1e-6) -> None:
        super().__init__()
        self.p, self.block_size, self.inplace, self.eps = p, block_size, inplace, eps

    def forward(self, input: Tensor) -> Tensor:
        return drop_block2d(input, self.p, self.block_size, self.inplace, self.eps, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}, block_size={self.block_size}, inplace={self.inplace}"


class DropBlock3d(DropBlock2d):
    """`drop_block3d` as a layer."""

    def forward(self, input: Tensor) -> Tensor:
        return drop_block3d(input, self.p, self.block_size, self.inplace, self.eps, self.training)
