"""Dual tensors, which carry a tangent through every op."""

from __future__ import annotations

import contextlib
from typing import NamedTuple

from clorch._core import overriding
from clorch._core.graph import Closure, attach, edge_of, is_differentiable, named
from clorch._core.missing import missing_names
from clorch._core.modes import modes
from clorch._core.tensor import Tensor, detached
from clorch.autograd import _backward, _duals

__all__ = ["UnpackedDualTensor", "dual_level", "enter_dual_level", "exit_dual_level", "make_dual", "unpack_dual"]

__getattr__ = missing_names(__name__)


class UnpackedDualTensor(NamedTuple):
    primal: Tensor
    tangent: Tensor | None


def enter_dual_level() -> int:
    if _backward.open_dual_level() is not None:
        raise RuntimeError("Dual levels do not nest. Nest torch.func.jvp instead")
    overriding.start_looking()
    # Other modes see a call first, and are left in the order that they were entered.
    overriding.this_thread.modes.insert(0, _duals.Level())
    return 0


def exit_dual_level(*, level: int | None = None) -> None:
    """Every tangent is dropped."""
    found = _level(level)
    overriding.this_thread.modes.remove(found)
    found.tangents.clear()
    found.gradients.clear()


class dual_level(contextlib.ContextDecorator):
    """Dual tensors are made, and keep their tangents, within this block."""

    def __enter__(self) -> int:
        return enter_dual_level()

    def __exit__(self, *exception: object) -> None:
        exit_dual_level()


def _level(number: int | None) -> _duals.Level:
    found: _duals.Level | None = _backward.open_dual_level()
    if found is None:
        raise RuntimeError("No level of forward AD exists. Enter dual_level() first")
    if number not in (None, 0):
        raise RuntimeError(f"Invalid level {number}: the only level of forward AD is 0")
    return found


def _alias(tensor: Tensor) -> Tensor:
    """The same memory and history, under an identity of its own."""
    twin = detached(tensor)
    if modes.grad and (edge := edge_of(tensor)) is not None:
        attach(twin, named(Closure, "AliasBackward0")(edge, lambda grad: grad))
    return twin


def make_dual(tensor: Tensor, tangent: Tensor, *, level: int | None = None) -> Tensor:
    """A tensor that shares the memory of `tensor`, and has `tangent` as its derivative."""
    found = _level(level)
    for name, given in (("primal", tensor), ("tangent", tangent)):
        if not is_differentiable(given.dtype):
            raise ValueError(f"{name} needs a floating point or complex dtype, not {given.dtype}")
    if found.is_dual(tensor) or found.is_dual(tangent):
        raise RuntimeError("Neither the primal nor the tangent of a new dual tensor may have a forward gradient")
    _duals.require_tangent_for(tensor, tangent)
    # Elements that share a place could not have different tangents.
    dual = _alias(tensor.contiguous() if tensor._layout.is_expanded else tensor)
    found.set_tangent(dual, tangent)
    return dual


def unpack_dual(tensor: Tensor, *, level: int | None = None) -> UnpackedDualTensor:
    if level is None and _backward.open_dual_level() is None:
        return UnpackedDualTensor(tensor, None)
    found = _level(level)
    if found.gradients.get(tensor):
        raise NotImplementedError(
            "Tangents do not pass through a backward pass. Use torch.func.jvp of torch.func.grad instead"
        )
    return UnpackedDualTensor(_alias(tensor), found.tangent_of(tensor))
