"""Exchanging all that two tensors hold, while each keeps its identity."""

from __future__ import annotations

import copyreg
import weakref
from typing import Any, NoReturn

from clorch._core.tape.graph import gradient_holders
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.fields import FIELDS


def _own_slots(tensor: Tensor) -> set[str]:
    return set(copyreg._slotnames(type(tensor))).difference(FIELDS)  # type: ignore[attr-defined]


def _refuse_backward(grads: Any) -> NoReturn:
    raise RuntimeError("swap_tensors replaced a leaf of this graph after the forward pass. Run that pass again")


def _leave_graphs(tensor: Tensor) -> None:
    node = None if tensor._accumulator is None else tensor._accumulator()
    if node is not None:
        node.register_prehook(_refuse_backward)
    tensor._accumulator = None


def _swap_slots(t1: Tensor, t2: Tensor) -> None:
    held = [{name: getattr(each, name) for name in _own_slots(each) if hasattr(each, name)} for each in (t1, t2)]
    for tensor, old, new in zip((t1, t2), held, reversed(held), strict=True):
        for name in old:
            delattr(tensor, name)
        for name, value in new.items():
            setattr(tensor, name, value)


def swap_tensors(t1: Tensor, t2: Tensor) -> None:
    """Exchange their data, histories, gradients, attributes and classes."""
    for name, tensor in (("t1", t1), ("t2", t2)):
        if not isinstance(tensor, Tensor):
            raise TypeError(f"swap_tensors(): argument '{name}' must be Tensor, not {type(tensor).__name__}")
        # The references of weak tables, such as clorch's own, have callbacks.
        if any(getattr(each, "__callback__", None) is None for each in weakref.getweakrefs(tensor)):
            raise RuntimeError(f"swap_tensors(): {name} has weakrefs, which would come to see another tensor")
    if _own_slots(t1) != _own_slots(t2):
        raise RuntimeError(f"swap_tensors(): {type(t1).__name__} and {type(t2).__name__} have different __slots__")
    t1.__class__, t2.__class__ = type(t2), type(t1)
    t1.__dict__, t2.__dict__ = t2.__dict__, t1.__dict__
    _swap_slots(t1, t2)
    for field in (getattr(Tensor, name) for name in FIELDS):
        first = field.__get__(t1)
        field.__set__(t1, field.__get__(t2))
        field.__set__(t2, first)
    for tensor in (t1, t2):
        _leave_graphs(tensor)
        if tensor._own_grad is not None:
            gradient_holders[id(tensor)] = tensor
