"""The masked and indexed writes that PyTorch allows to an expanded tensor. Each reaches every repetition."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch.updating import on_expanded
from clorch._operators.copies import distinct
from clorch._operators.factories import arange
from clorch._operators.toolkit import Tensor, checks, dtypes
from clorch._runtime.observe import callsite


def _masked_fill_(input: Tensor, mask: Tensor, value: Any) -> Tensor:
    chosen = input.new_zeros(input.shape, dtype=dtypes.bool).masked_fill(mask, True)
    checks.require_broadcastable_to(chosen.shape, input.shape)
    repeated = [dim for dim, step in enumerate(input.stride()) if not step]
    distinct(input).masked_fill_(chosen.any(repeated, keepdim=True), value)
    return input


def _index_fill_(input: Tensor, dim: int, index: Tensor, value: Any) -> Tensor:
    return _masked_fill_(input, input.new_zeros(input.shape, dtype=dtypes.bool).index_fill(dim, index, True), value)


def _index_put_(input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False) -> Tensor:
    target = distinct(input)
    places = arange(target.numel(), device=input.device).view(target.shape).expand(input.shape)
    chosen = places[tuple(slice(None) if index is None else index for index in indices)]
    with target._storage.lock():
        target.copy_(target.flatten().index_put((chosen,), values, accumulate).view(target.shape))
    return input


def _triangle_(name: str, input: Tensor, diagonal: int = 0) -> Tensor:
    return _masked_fill_(input, ~getattr(input.new_ones(input.shape, dtype=dtypes.bool), name)(diagonal), 0)


def _with_warning(write: Callable[..., Tensor], /, *args: Any, **kwargs: Any) -> Tensor:
    callsite.warn(
        f"{write.__name__[1:]} on an expanded tensor reaches every repetition, and is deprecated. Use a clone()"
    )
    return write(*args, **kwargs)


for _write in (_masked_fill_, _index_fill_, _index_put_):
    on_expanded[_write.__name__[1:]] = functools.partial(_with_warning, _write)
on_expanded.update({f"{name}_": functools.partial(_triangle_, name) for name in ("tril", "triu")})
