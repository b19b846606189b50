"""Follows what a function that is being captured does to the `.grad` of older tensors."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, wrap
from clorch._runtime.ir.layout import Layout
from clorch._runtime.memory.value import Value
from clorch._runtime.record import capture

_REAL = vars(Tensor)["_grad"]


class Slot:
    """One tensor's `.grad`, as the captured function sees it. The real one is left alone."""

    def __init__(self, owner: Tensor) -> None:
        self.owner = owner
        self.grad: Tensor | None = None
        # If the function looked before it assigned: the layout that it found, and the stand-in that it was given.
        self.was_read = False
        self.found: Layout | None = None
        self.stand_in: Tensor | None = None
        self.placeholder: Value | None = None


class _Followed:
    """Takes the place of `Tensor._grad`'s slot while any thread is capturing, and so costs nothing otherwise."""

    def __get__(self, tensor: Tensor | None, kind: type) -> Tensor | None:
        if tensor is None:
            return None
        real: Tensor | None = _REAL.__get__(tensor)
        slot, is_new = _slot_of(tensor)
        if slot is None:
            return real
        if is_new:
            slot.was_read = True
        if is_new and real is not None:
            slot.found, slot.placeholder = real._layout, _present().placeholder(real._layout.spec)
            slot.grad = slot.stand_in = wrap(slot.placeholder, dense_layout(real))
        return slot.grad

    def __set__(self, tensor: Tensor, grad: Tensor | None) -> None:
        slot, _ = _slot_of(tensor)
        if slot is None:
            _REAL.__set__(tensor, grad)
        else:
            slot.grad = grad


_slots: dict[capture.Capture, dict[int, Slot]] = {}
_lock = threading.Lock()


def _present() -> capture.Capture:
    present = capture.current()
    assert present is not None
    return present


def _slot_of(tensor: Tensor) -> tuple[Slot | None, bool]:
    present = capture.current()
    if present is None or tensor._storage in present.born:
        return None, False
    slots = _slots[present]
    is_new = id(tensor) not in slots
    if is_new:
        slots[id(tensor)] = Slot(tensor)
    return slots[id(tensor)], is_new


@contextlib.contextmanager
def following(recording: capture.Capture) -> Iterator[dict[int, Slot]]:
    with _lock:
        _slots[recording] = {}
        Tensor._grad = _Followed()  # type: ignore[assignment]
    try:
        yield _slots[recording]
    finally:
        with _lock:
            del _slots[recording]
            if not _slots:
                Tensor._grad = _REAL
