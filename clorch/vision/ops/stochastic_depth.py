"""Stochastic depth (Huang et al., 2016)."""

from __future__ import annotations

from clorch import fx, nn
from clorch._core.tensor.base import Tensor


@fx.wrap
def stochastic_depth(input: Tensor, p: float, mode: str, training: bool = True) -> Tensor:
    """With probability `p`, zero each "row" or the whole "batch" of a residual branch. What stays is scaled up."""
    if not 0 <= p <= 1:
        raise ValueError(f"The drop probability must be from 0 to 1, but got {p}")
    if mode not in ("batch", "row"):
        raise ValueError(f"mode must be 'batch' or 'row', but got {mode!r}")
    if not training or p == 0:
        return input
    shape = [len(input), *[1] * (input.ndim - 1)] if mode == "row" else [1] * input.ndim
    stays = input.new_empty(shape).bernoulli_(1 - p)
    return input * (stays / (1 - p) if p < 1 else stays)


class StochasticDepth(nn.Module):
    """`stochastic_depth` as a layer."""

    def __init__(self, p: float, mode: str) -> None:
        super().__init__()
        self.p, self.mode = p, mode

    def forward(self, input: Tensor) -> Tensor:
        return stochastic_depth(input, self.p, self.mode, self.training)

    def extra_repr(self) -> str:
        return f"p={self.p}, mode={self.mode}"
