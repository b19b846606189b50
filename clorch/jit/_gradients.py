"""Follows what a function that is being captured does to the `.grad` of older tensors."""

from __future__ import annotations

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, wrap
from clorch._runtime.ir.layout import Layout
from clorch._runtime.memory.value import Value
from clorch._runtime.record import capture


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


class Gradients:
    """While a capture records, `Tensor._grad` goes through this."""

    def __init__(self) -> None:
        self.slots: dict[int, Slot] = {}

    def get(self, present: capture.Capture, tensor: Tensor) -> Tensor | None:
        real = tensor._own_grad
        if tensor._storage in present.born:
            return real
        slot = self.slots.get(id(tensor))
        if slot is None:
            slot = self.slots[id(tensor)] = Slot(tensor)
            slot.was_read = True
            if real is not None:
                slot.found, slot.placeholder = real._layout, present.placeholder(real._layout.spec)
                slot.grad = slot.stand_in = wrap(slot.placeholder, dense_layout(real))
        return slot.grad

    def set(self, present: capture.Capture, tensor: Tensor, grad: Tensor | None) -> None:
        if tensor._storage in present.born:
            tensor._own_grad = grad
        else:
            self.slots.setdefault(id(tensor), Slot(tensor)).grad = grad
