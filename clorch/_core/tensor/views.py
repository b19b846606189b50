"""How a view is made, and how its gradient finds its way back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.graph import Closure, Edge, Grads, Node, attach, edge_of, is_differentiable, named, refresh_view
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import bare
from clorch._runtime.ir.layout import Layout
from clorch._runtime.record.threads import this_thread

_MADE_WITHOUT_GRAD = "the view was created in no_grad or inference mode. Make the view and the write in the same mode"
_ONE_OF_SEVERAL = "the view is one of several that a single call returned. Use an out-of-place op instead"


def make_view(parent: Tensor, layout: Layout, offset: int, node: str, backward: Callable[[Tensor], Tensor]) -> Tensor:
    """A view of `parent`. `backward` maps the view's gradient to the parent's, and `node` names it."""
    view = _bare_view(parent, layout, offset)
    if parent._requires_grad and is_differentiable(layout.dtype):
        view._requires_grad = True
        if this_thread().grad:
            view._node = named(Closure, node)(edge_of(parent), backward)
    return view


def make_window(parent: Tensor, layout: Layout, offset: int, node: str, backward: Callable[[Tensor], Tensor]) -> Tensor:
    """Like `make_view`, but it is flipped only if `layout` is."""
    view = make_view(parent, layout, offset, node, backward)
    view._layout = layout
    return view


def separated(view: Tensor) -> Tensor:
    """The view, which autograd takes from now on for a tensor of its own."""
    if view._base is not None:
        view._tangents = view._base._tangents
    view._base = view._unwritable_because = None
    return view


def make_views(
    parent: Tensor, windows: Sequence[tuple[Layout, int]], node: str, join: Callable[[list[Tensor]], Tensor]
) -> tuple[Tensor, ...]:
    """Views that together cover `parent`. `join` puts their gradients together."""
    views = tuple([_bare_view(parent, layout, offset) for layout, offset in windows])
    edge = edge_of(parent) if this_thread().grad else None
    parts = edge and named(_Parts, node)(edge, [layout for layout, _ in windows], join)
    for index, view in enumerate(views):
        view._requires_grad = parent._requires_grad
        view._unwritable_because = view._unwritable_because or _ONE_OF_SEVERAL
        if parts:
            attach(view, parts, index)
    return views


def _bare_view(parent: Tensor, layout: Layout, offset: int) -> Tensor:
    if parent._layout.flipped:
        layout = layout.with_flip(True)
    view = bare(parent._storage, layout, offset, parent._counter)
    if parent._counter is None:
        return view
    base = parent._base
    if base is not None:
        refresh_view(parent)
        if parent._unwritable_because is not None:
            view._unwritable_because = parent._unwritable_because
    # A view that was itself made a leaf is where the gradients of its own views end.
    is_own_leaf = base is not None and parent._requires_grad and not base._requires_grad and parent._node is None
    view._base = parent if base is None or is_own_leaf else base
    view._node_version = parent._counter[0]
    if not this_thread().grad:
        view._unwritable_because = _MADE_WITHOUT_GRAD
    return view


def through_zeros(parent: Tensor, select: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """The backward function of a view that `select` takes, and whose elements are all distinct."""
    shape = parent._layout.shape

    def backward(grad: Tensor) -> Tensor:
        whole: Tensor = grad.new_zeros(shape)
        select(whole).copy_(grad)
        return whole

    return backward


class _Parts(Node):
    def __init__(self, edge: Edge, layouts: Sequence[Layout], join: Callable[[list[Tensor]], Tensor]) -> None:
        super().__init__((edge,))
        self.layouts, self.join, self.output_count = layouts, join, len(layouts)

    def pull_back(self, grads: Any, wanted: tuple[bool, ...]) -> Grads:
        present = next(grad for grad in grads if grad is not None)
        pairs = zip(grads, self.layouts, strict=True)
        return (self.join([present.new_zeros(layout.shape) if grad is None else grad for grad, layout in pairs]),)
