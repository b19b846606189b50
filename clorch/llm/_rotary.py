"""Rotary position embeddings (Su et al., 2021), with the two halves of a head paired as in Hugging Face's weights."""

from __future__ import annotations

import dataclasses
import functools
import math

import numpy as np

from clorch import nn
from clorch._operators.toolkit import Array, Promote, Raw, Tensor, cast, op, xp
from clorch.llm._settings import require_positive, require_sizes


@dataclasses.dataclass(frozen=True, kw_only=True)
class Llama3Scaling:
    """Stretches the context as Llama 3.1 does, by slowing the slow rotations by `factor`.

    A pair that turns fewer than `low_freq_factor` times within the original context is slowed in full, one that turns
    more than `high_freq_factor` times is left alone, and those between are blended.
    """

    factor: float = 8.0
    low_freq_factor: float = 1.0
    high_freq_factor: float = 4.0
    original_max_position_embeddings: int = 8192

    def __post_init__(self) -> None:
        low, high = self.low_freq_factor, self.high_freq_factor
        require_positive(factor=self.factor, low_freq_factor=low, high_freq_factor=high)
        require_sizes(original_max_position_embeddings=self.original_max_position_embeddings)
        if low >= high:
            raise ValueError(f"low_freq_factor ({low}) must be below high_freq_factor ({high})")


def require_rotary_settings(head_dim: int, theta: float, scaling: Llama3Scaling | None) -> None:
    require_sizes(head_dim=head_dim)
    require_positive(theta=theta)
    if head_dim % 2:
        raise ValueError(f"head_dim must be even, since rotary embeddings turn pairs of features, but it is {head_dim}")
    if not isinstance(scaling, Llama3Scaling | None):
        raise TypeError(f"The rotary scaling must be a Llama3Scaling or None, not {type(scaling).__name__}")


@functools.lru_cache
def _frequencies(head_dim: int, theta: float, scaling: Llama3Scaling | None) -> Array:
    """Radians for each position, for each pair of features."""
    frequencies = theta ** (-np.arange(0, head_dim, 2) / head_dim)
    if scaling is None:
        return frequencies
    turns = frequencies * scaling.original_max_position_embeddings / (2 * math.pi)
    return frequencies * np.interp(turns, (scaling.low_freq_factor, scaling.high_freq_factor), (1 / scaling.factor, 1))


def _turned(features: Array, positions: Array, theta: float, scaling: Llama3Scaling | None) -> Array:
    width = features.shape[-1]
    angles = cast(positions, features.dtype)[..., None, :, None] * cast(
        _frequencies(width, theta, scaling), features.dtype
    )
    cos, sin = xp.cos(angles), xp.sin(angles)
    first, second = features[..., : width // 2], features[..., width // 2 :]
    return xp.concatenate([first * cos - second * sin, second * cos + first * sin], -1)


def _turned_back(grad: Array, positions: Array, theta: float, scaling: Llama3Scaling | None) -> Array:
    return _turned(grad, -cast(positions, grad.dtype), theta, scaling)


@op(promote=Promote.MATCH, portable=True, gradient={"input": _turned_back, "positions": None})
def _rotate(input: Array, positions: Raw, theta: float, scaling: Llama3Scaling | None) -> Array:
    return _turned(input, positions, theta, scaling)


class RotaryEmbedding(nn.Module):
    """Turns features `i` and `i + head_dim / 2` of each head by `position * theta ** (-2 * i / head_dim)` radians.

    It holds no table, so any position works, and a model in a half type still gets its angles in float32.
    """

    def __init__(self, head_dim: int, theta: float = 10000.0, scaling: Llama3Scaling | None = None) -> None:
        super().__init__()
        require_rotary_settings(head_dim, theta, scaling)
        self.head_dim, self.theta, self.scaling = head_dim, theta, scaling

    def forward(self, input: Tensor, positions: Tensor) -> Tensor:
        """`input` is (batch, heads, length, head_dim), and `positions` are integers, (batch, length) or (length,)."""
        if input.ndim != 4 or input.shape[3] != self.head_dim:
            raise RuntimeError(f"Expected an input of shape (batch, heads, length, {self.head_dim}), not {input.shape}")
        batch, _, length, _ = input.shape
        if positions.shape not in ((length,), (1, length), (batch, length)):
            raise RuntimeError(f"Expected positions of shape ({batch}, {length}) or ({length},), not {positions.shape}")
        if positions.is_floating_point() or positions.is_complex():
            raise RuntimeError(f"Expected positions to be integers, not {positions.dtype}")
        return _rotate(input, positions, self.theta, self.scaling)

    def extra_repr(self) -> str:
        return f"{self.head_dim}, theta={self.theta}" + (f", scaling={self.scaling}" if self.scaling else "")
