"""Keeps what a score or mask function captures as it was, until the backward pass has called the function again."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from clorch._core.dispatch.overriding import Mode
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._core.transforms.batches import running_levels
from clorch._runtime.memory.value import levels_of
from clorch._runtime.record.threads import transformed_by
from clorch.nn.attention.flex_attention._masks import Mod

# Stands for an operand that depends on the score or the positions.
_VARYING = object()


class Pinned:
    """In later calls, the function's ops get the tensors and numbers that they got in the first.

    By then a tensor may have been written to, a loop variable may have moved on, or `functional_call` may have put
    other parameters back. Any of these would give wrong gradients and no error.
    """

    def __init__(self, mod: Mod) -> None:
        self.mod = mod
        self.calls: list[tuple[Callable[..., Any], list[Any]]] = []
        self.upcoming: Iterator[tuple[Callable[..., Any], list[Any]]] | None = None

    def __call__(self, *arguments: Any) -> Any:
        self.levels = set(running_levels()[-4:])
        self.upcoming = iter(self.calls) if self.calls else None
        with transformed_by(Mode(self)):
            return self.mod(*arguments)

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Sequence[Any], kwargs: dict[str, Any]
    ) -> Any:
        given = trees.leaves((args, kwargs))
        if self.upcoming is None:
            self.calls.append((func, [_VARYING if self._varies(each) else _copied(each) for each in given]))
            return func(*args, **kwargs)
        first, kept = next(self.upcoming, (None, []))
        if first != func or len(kept) != len(given):
            raise RuntimeError(
                "flex_attention calls score_mod and mask_mod many times, in the backward pass too, and one of them "
                "ran other ops than at first. Keep what its control flow depends on unchanged until then"
            )
        pinned = [new if old is _VARYING else _copied(old) for new, old in zip(given, kept, strict=True)]
        args, kwargs = trees.refilled((args, kwargs), pinned)
        return func(*args, **kwargs)

    def _varies(self, operand: Any) -> bool:
        return isinstance(operand, Tensor) and not self.levels.isdisjoint(levels_of(operand._storage.value))


def _copied(operand: Any) -> Any:
    return operand.clone() if isinstance(operand, Tensor) else operand
