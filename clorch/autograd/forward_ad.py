"""Dual tensors, which carry a tangent through every op."""

from __future__ import annotations

import contextlib
from typing import Any, NamedTuple

from clorch._core.support.missing import missing_names
from clorch._core.tape.graph import is_differentiable
from clorch._core.tensor.base import Tensor
from clorch._core.transforms import tangents
from clorch._core.transforms.tangents import DualLevel
from clorch._runtime.record.threads import this_thread

__all__ = ["UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual", "unpack_dual"]


def __getattr__(name: str) -> Any:
    if name == "_current_level":  # Scripts ask it whether forward mode is on.
        return -1 if _open_level() is None else 0
    return missing_names(__name__)(name)


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def _open_level() -> DualLevel | None:
    return next((level for level in reversed(this_thread().levels) if type(level) is DualLevel), None)


def enter_dual_level() -> int:
    if _open_level() is not None:
        raise RuntimeError("Dual levels do not nest. Nest torch.func.jvp instead")
    this_thread().push(DualLevel())
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """Every tangent is dropped."""
    found = _level(level)
    this_thread().remove(found)


class dual_level(contextlib.ContextDecorator):
    """Dual tensors are made, and keep their tangents, within this block."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def _level(number: int | None) -> DualLevel:
    found = _open_level()
    if found is None:
        raise RuntimeError("No level of forward AD exists. Enter dual_level() first")
    if number not in (None, 0):
        raise RuntimeError(f"Invalid level {number}: the only level of forward AD is 0")
    return found


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A tensor that shares the memory of `tensor`, and has `tangent` as its derivative."""
    found = _level(level)
    for name, given in (("primal", tensor), ("tangent", tangent)):
        if not is_differentiable(given.dtype):
            raise ValueError(f"{name} needs a floating point or complex dtype, not {given.dtype}")
    if any(tangents.tangent_of(given, found) is not None for given in (tensor, tangent)):
        raise RuntimeError("Neither the primal nor the tangent of a new dual tensor may have a forward gradient")
    return tangents.dual(tensor, found, tangent)


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    if level is None and _open_level() is None:
        return UnpackedDualTensor(tensor, None)
    return UnpackedDualTensor(*tangents.parted(tensor, _level(level)))
