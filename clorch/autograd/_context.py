"""`ctx`: what a custom Function's forward leaves for its backward."""

from __future__ import annotations

import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.graph import attach, edge_of
from clorch._core.tape.hooks import RemovableHandle
from clorch._core.tape.node import Node
from clorch._core.tape.packing import SavedTensor, packed_tensor
from clorch._core.tape.saved import Packed, checks_versions, detached_error, overwritten_error, released_error, save
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, detached, is_hollow, wrap
from clorch._core.transforms import tangents
from clorch._runtime.observe import callsite
from clorch._runtime.record.threads import this_thread


def without_history(tensor: Tensor) -> Tensor:
    """The same elements in the same class, outside the graph."""
    return tensor.detach() if is_hollow(tensor) or tensor._placing else detached(tensor, type(tensor))


class _Nothing(SavedTensor):
    """A None that was saved."""

    def __init__(self) -> None:
        pass

    def unpack(self) -> None:
        return None

    _stored = unpack


class _Saved(SavedTensor):
    """A saved tensor. An output is kept without its history, which would be a cycle through the node."""

    def __init__(self, tensor: Tensor, node: Node, outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
        (self.counter, self.version, *_), self.spec = save(tensor), tensor._layout.spec
        self.node, self.layout, self.placing = weakref.ref(node), dense_layout(tensor), tensor._placing
        positions = [index for index, output in enumerate(outputs) if output is tensor and tensor._requires_grad]
        self.output_index = positions[-1] if positions else None
        is_input = any(tensor is each for each in inputs)
        views_output = not is_input and any(tensor._base is each for each in outputs if each is not None)
        self.kept: Any = without_history(tensor) if positions or views_output else tensor
        self.was_computed = self.kept._node is not None
        self.tangents = tangents.table_of(tensor) if this_thread().levels else None
        self.checks_version = checks_versions()
        if this_thread().pack is not None and isinstance(packed := packed_tensor(tensor), Packed):
            self.edge, self.kept = edge_of(self.kept), packed

    def _stored(self) -> Any:
        return self.kept

    def _store(self, packed: Packed) -> None:
        self.edge, self.kept, self.checks_version = edge_of(self.kept), packed, False

    def unpack(self) -> Tensor:
        node, tensor = self.node(), self.kept
        if node is None:
            raise released_error()
        if self.checks_version and self.counter[0] != self.version:
            raise overwritten_error(self.spec, self.counter[0], self.version, node)
        edge = None if self.output_index is None else (node, self.output_index)
        if isinstance(tensor, Packed):
            whole, edge = tensor.unpack_tensor(), edge or self.edge
            tensor = wrap(tensor.unpack(), self.layout) if whole is None else whole
            tensor = self.placing.holding(tensor) if self.placing and not tensor._placing else tensor
        elif self.was_computed and tensor._node is None:
            raise detached_error(node)
        if edge is not None or (tensor is not self.kept and tensor._requires_grad):
            tensor = without_history(tensor)
        if edge is not None:
            attach(tensor, *edge)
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
    materialize_grads = _materialize_non_diff_grads = requires_grad = True
    _clears_on_access = False

    # None once the backward pass has released them.
    __saved: tuple[SavedTensor, ...] | None = ()
    __first: tuple[Tensor, ...] = ()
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
        tensors = tuple([saved.unpack() for saved in self._raw_saved_tensors])
        if self._clears_on_access:
            self._release_saved()
        return tensors

    @property
    def saved_variables(self) -> tuple[Any, ...]:
        callsite.warn("ctx.saved_variables is deprecated. Use ctx.saved_tensors", DeprecationWarning)
        return self.saved_tensors

    @property
    def _raw_saved_tensors(self) -> tuple[SavedTensor, ...]:
        if self.__saved is None and self._clears_on_access:
            raise RuntimeError("With clear_saved_tensors_on_access=True, saved_tensors can be read only once")
        if self.__saved is None:
            raise released_error()
        return self.__saved

    def __live_node(self) -> Node:
        node = None if self.__node is None else self.__node()
        if node is None:
            raise RuntimeError("This ctx has no node: no gradient was being recorded, or the graph has been freed")
        return node

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        return () if self.__node is None and self.needs_input_grad else self.__live_node().next_functions

    @functools.cached_property
    def metadata(self) -> dict[Any, Any]:
        return self.__live_node().metadata

    def name(self) -> str:
        return self.__live_node().name()

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        return self.__live_node().register_hook(fn)

    def register_prehook(self, fn: Callable[..., Any]) -> RemovableHandle:
        return self.__live_node().register_prehook(fn)

    def _belong_to(self, node: Node, clears_on_access: bool) -> None:
        self.__node, self._clears_on_access = weakref.ref(node), clears_on_access

    def _save_before_forward(self, *inputs: Tensor) -> None:
        """They come first in `saved_tensors`. Packing them at once lets a recomputation end before `forward` works."""
        if this_thread().pack is None or self.__node is None:
            self.__first = inputs
        else:
            self.__saved = tuple([_Saved(each, self.__live_node(), (), inputs) for each in inputs])

    def _end_forward(self, node: Node | None, outputs: Sequence[Any], inputs: Sequence[Any]) -> None:
        if node is not None:
            rest = (*self.__first, *self.to_save)
            later = [_Nothing() if each is None else _Saved(each, node, outputs, inputs) for each in rest]
            self.__saved = (*(self.__saved or ()), *later)
        self.__first = self.to_save = self.saved_for_forward = self.dirty_tensors = self.non_differentiable = ()

    def _release_saved(self) -> None:
        if self.__saved:
            self.__saved = None


def _tensors(function: str, given: tuple[Any, ...], or_none: bool = False) -> tuple[Any, ...]:
    for position, each in enumerate(given):
        if not isinstance(each, Tensor) and not (or_none and each is None):
            error = TypeError if or_none else RuntimeError
            raise error(f"{function} takes only tensors, but argument {position} is of type {type(each).__name__}")
    return given
