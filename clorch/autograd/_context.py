"""`ctx`: what a custom Function's forward leaves for its backward."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from clorch._core.tape.graph import attach, edge_of
from clorch._core.tape.node import Node
from clorch._core.tape.saved import overwritten_error, packed, released_error, save, unpacked
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, detached, value_of, wrap
from clorch._core.transforms import tangents
from clorch._runtime.record.threads import this_thread


class _Saved:
    """A saved tensor. An output is kept without its history, which would be a cycle through the node."""

    def __init__(self, tensor: Tensor, outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
        (self.counter, self.version, *_), self.spec = save(tensor), tensor._layout.spec
        positions = [index for index, output in enumerate(outputs) if output is tensor and tensor._requires_grad]
        self.output_index = positions[-1] if positions else None
        is_input = any(tensor is each for each in inputs)
        views_output = not is_input and any(tensor._base is each for each in outputs if each is not None)
        self.tensor: Any = detached(tensor, type(tensor)) if positions or views_output else tensor
        self.tangents = tangents.table_of(tensor) if this_thread().levels else None
        if this_thread().pack is not None:
            self.layout, self.edge = dense_layout(tensor), edge_of(self.tensor)
            self.tensor = packed(value_of(tensor))

    def unpack(self, node: Node) -> Tensor:
        if self.counter[0] != self.version:
            raise overwritten_error(self.spec, self.counter[0], self.version, node)
        tensor = self.tensor
        if not isinstance(tensor, Tensor):
            tensor = wrap(unpacked(tensor), self.layout)
            if self.edge is not None:
                attach(tensor, *self.edge)
        if self.output_index is not None:
            tensor = detached(tensor, type(tensor))
            attach(tensor, node, self.output_index)
        if self.tangents and tensor._base is None:
            tensor._tangents = self.tangents
        return tensor


class FunctionCtx:
    """Scripts keep whatever they like on it, so it is apart from the node, whose attributes they could overwrite."""

    needs_input_grad: tuple[bool, ...] = ()
    to_save: tuple[Tensor | None, ...] = ()
    saved_for_forward: tuple[Tensor | None, ...] = ()
    dirty_tensors: tuple[Tensor, ...] = ()
    non_differentiable: tuple[Tensor, ...] = ()
    materialize_grads = True

    # None once the backward pass has released them.
    __saved: Sequence[_Saved | None] | None = ()
    __node: weakref.ref[Node] | None = None

    def save_for_backward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `saved_tensors`, which checks that nothing has written to them since."""
        self.to_save = _tensors("save_for_backward", tensors, or_none=True)

    def save_for_forward(self, *tensors: Tensor | None) -> None:
        """Keep tensors for `jvp`."""
        self.saved_for_forward = _tensors("save_for_forward", tensors, or_none=True)

    def mark_dirty(self, *args: Tensor) -> None:
        """Name the inputs that `forward` wrote to. It must return them too."""
        self.dirty_tensors = _tensors("mark_dirty", args)

    def mark_non_differentiable(self, *args: Tensor) -> None:
        self.non_differentiable = _tensors("mark_non_differentiable", args)

    def set_materialize_grads(self, value: bool) -> None:
        """Choose whether `backward` gets zeros or None for an output that has no gradient."""
        if not isinstance(value, bool):
            raise TypeError(f"set_materialize_grads(): argument 'value' must be bool, not {type(value).__name__}")
        self.materialize_grads = value

    @property
    def saved_tensors(self) -> tuple[Any, ...]:
        if self.saved_for_forward:
            return self.saved_for_forward
        node = self.__node and self.__node()
        if self.__saved is None or (self.__saved and node is None):
            raise released_error()
        return tuple([saved and node and saved.unpack(node) for saved in self.__saved])

    saved_variables = saved_tensors

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        node = self.__node and self.__node()
        return node.next_functions if node else ()

    def _end_forward(self, node: Node | None, outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
        if node is not None:
            self.__node = weakref.ref(node)
            self.__saved = [None if each is None else _Saved(each, outputs, inputs) for each in self.to_save]
        self.to_save = self.saved_for_forward = self.dirty_tensors = self.non_differentiable = ()

    def _release_saved(self) -> None:
        if self.__saved:
            self.__saved = None


def _tensors(function: str, given: tuple[Any, ...], or_none: bool = False) -> tuple[Any, ...]:
    for position, each in enumerate(given):
        if not isinstance(each, Tensor) and not (or_none and each is None):
            error = TypeError if or_none else RuntimeError
            raise error(f"{function} takes only tensors, but argument {position} is of type {type(each).__name__}")
    return given
