"""How libraries ask whether `vmap` and its kin are running, and look at a whole batch."""

from __future__ import annotations

import dataclasses
import enum

from clorch._core.tensor.base import Tensor
from clorch._core.transforms import batches, tangents
from clorch._runtime.record.batching import Level
from clorch._runtime.record.threads import this_thread


class TransformType(enum.Enum):
    Torch, Vmap, Grad, Jvp, Functionalize = range(5)


@dataclasses.dataclass
class _Interpreter:
    kind: TransformType
    depth: int

    def key(self) -> TransformType:
        return self.kind

    def level(self) -> int:
        return self.depth


def get_interpreter_stack() -> list[_Interpreter] | None:
    kinds = {Level: TransformType.Vmap, tangents.DualLevel: TransformType.Jvp}
    levels = enumerate(this_thread().levels, 1)
    return [_Interpreter(kinds.get(type(level), TransformType.Grad), depth) for depth, level in levels] or None


def peek_interpreter_stack() -> _Interpreter | None:
    stack = get_interpreter_stack()
    return stack[-1] if stack else None


def _are_functorch_transforms_active() -> bool:
    return bool(this_thread().levels)


def _levels_of(tensor: Tensor) -> list[Level]:
    return [level for level in batches.running_levels() if batches.varies(tensor, level)]


def is_batchedtensor(tensor: Tensor) -> bool:
    """Only `vmap` wraps a tensor here."""
    return bool(_levels_of(tensor))


def get_unwrapped(tensor: Tensor) -> Tensor:
    """The innermost batch, along the first dimension."""
    if not is_batchedtensor(tensor):
        raise RuntimeError("get_unwrapped() takes a tensor that vmap has batched")
    return batches.leave(tensor, _levels_of(tensor)[-1])
