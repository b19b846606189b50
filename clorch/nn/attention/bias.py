"""Causal masks for `scaled_dot_product_attention` when queries and keys differ in number."""

from __future__ import annotations

import enum
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import ones
from clorch._runtime.ir import dtypes
from clorch.nn.functional import scaled_dot_product_attention
from clorch.nn.modules.utils import Device

__all__ = ["CausalBias", "CausalVariant", "causal_lower_right", "causal_upper_left"]


class CausalVariant(enum.IntEnum):
    """The corner of the (query, key) matrix that the diagonal passes through."""

    UPPER_LEFT = 1
    LOWER_RIGHT = 2


class CausalBias:
    """Stands for a triangular `attn_mask`. It is no Tensor, because a subclass that overrides ops slows every op."""

    def __init__(self, variant: CausalVariant, seq_len_q: int, seq_len_kv: int) -> None:
        if not isinstance(variant, CausalVariant):
            raise AssertionError(f"variant must be a CausalVariant, not {type(variant).__name__}")
        self.variant, self.seq_len_q, self.seq_len_kv = variant, seq_len_q, seq_len_kv
        if self._diagonal < 0:
            warnings.warn(f"With {seq_len_q} queries and {seq_len_kv} keys, the first queries see no key", stacklevel=3)

    @property
    def _diagonal(self) -> int:
        return self.seq_len_kv - self.seq_len_q if self.variant is CausalVariant.LOWER_RIGHT else 0

    def _materialize(self, device: Device = None) -> Tensor:
        return ones(self.seq_len_q, self.seq_len_kv, dtype=dtypes.bool, device=device).tril(self._diagonal)

    def __repr__(self) -> str:
        return repr(self._materialize())

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        return _attend(*args, **(kwargs or {})) if func is scaled_dot_product_attention else NotImplemented


def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: CausalBias,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    **options: Any,
) -> Tensor:
    if is_causal:
        raise ValueError("A CausalBias cannot be combined with is_causal=True")
    mask = attn_mask._materialize(query.device) if attn_mask._diagonal else None
    return scaled_dot_product_attention(query, key, value, mask, dropout_p, mask is None, **options)


def _two_sizes(size: tuple[int, ...]) -> tuple[int, ...]:
    if len(size) != 2:
        raise AssertionError(f"A causal bias takes two sizes, for queries and keys, but got {len(size)}")
    return size


def causal_upper_left(*size: int) -> CausalBias:
    """The first query sees only the first key, as with `is_causal=True`."""
    return CausalBias(CausalVariant.UPPER_LEFT, *_two_sizes(size))


def causal_lower_right(*size: int) -> CausalBias:
    """The last query sees every key, as when decoding with cached keys."""
    return CausalBias(CausalVariant.LOWER_RIGHT, *_two_sizes(size))


__getattr__ = missing_names(__name__)
