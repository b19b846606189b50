"""How a view is made, and how its gradient finds its way back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.tape.graph import Closure, Grads, attach, edge_of, is_differentiable, refresh_view
from clorch._core.tape.node import Edge, Node, named
from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import bare, value_of, wrap
from clorch._runtime.ir.layout import Layout, Spec, layout_of
from clorch._runtime.memory.exhaustion import is_huge
from clorch._runtime.memory.windows import placer
from clorch._runtime.record.segment import record
from clorch._runtime.record.threads import ThreadState, this_thread

_MADE_WITHOUT_GRAD = "the view was created in no_grad or inference mode. Make the view and the write in the same mode"
_ONE_OF_SEVERAL = "the view is one of several that a single call returned. Use an out-of-place op instead"

_allocate_node = Closure.__new__
_node_classes: dict[str, Any] = {}


class View:
    """How to view any tensor of one layout. `backward` maps the view's gradient to the tensor's. `node` names it."""

    def __init__(self, layout: Layout, node: str, backward: Callable[[Tensor], Tensor]) -> None:
        self.layout, self.node_class, self.backward = layout, named(Closure, node), backward

    def take(self, state: ThreadState, parent: Tensor) -> Tensor:
        return _view(state, parent, self.layout, parent._offset, self.node_class, self.backward)


class ViewOfCopy(View):
    """The same for a contiguous copy of the tensor, which nothing else can see."""

    def take(self, state: ThreadState, parent: Tensor) -> Tensor:
        if state.transforms or (state.grad and edge_of(parent)) or is_huge(parent._layout.spec):
            copy = parent.clone(memory_format=formats.contiguous_format)
        else:
            copy = wrap(value_of(parent))
        view = View.take(self, state, copy)
        separate(view)
        view._requires_grad = view._requires_grad and state.grad
        return view


def make_view(parent: Tensor, layout: Layout, offset: int, node: str, backward: Callable[[Tensor], Tensor]) -> Tensor:
    """A view of `parent`, with `node` and `backward` as for `View`."""
    node_class = _node_classes.get(node) or _node_classes.setdefault(node, named(Closure, node))
    return _view(this_thread(), parent, layout, offset, node_class, backward)


def _view(state: ThreadState, parent: Tensor, layout: Layout, offset: int, node_class: Any, backward: Any) -> Tensor:
    view = _bare_view(state, parent, layout, offset)
    if not parent._requires_grad or parent._counter is None:
        return view
    if layout.dtype is parent._layout.dtype or is_differentiable(layout.dtype):
        view._requires_grad = True
        if state.grad:
            node = _allocate_node(node_class)
            node._begin((edge_of(parent),))
            node.backward, view._node = backward, node
    return view


def make_window(parent: Tensor, layout: Layout, offset: int, node: str, backward: Callable[[Tensor], Tensor]) -> Tensor:
    """Like `make_view`, but it is flipped only if `layout` is."""
    view = make_view(parent, layout, offset, node, backward)
    view._layout = layout
    return view


def separate(view: Tensor) -> None:
    """Have autograd take the view for a tensor of its own from now on."""
    if view._base is not None:
        view._tangents = view._base._tangents
    view._base = view._unwritable_because = None


def make_views(
    parent: Tensor, windows: Sequence[tuple[Layout, int]], node: str, join: Callable[[list[Tensor]], Tensor]
) -> tuple[Tensor, ...]:
    """Views that together cover `parent`. `join` puts their gradients together."""
    views = tuple([_bare_view(this_thread(), parent, layout, offset) for layout, offset in windows])
    if parent._counter is None:
        return views
    edge = edge_of(parent) if this_thread().grad else None
    parts = edge and named(_Parts, node)(edge, [layout for layout, _ in windows], join)
    for index, view in enumerate(views):
        view._requires_grad = parent._requires_grad
        view._unwritable_because = view._unwritable_because or _ONE_OF_SEVERAL
        if parts:
            attach(view, parts, index)
    return views


def _bare_view(state: ThreadState, parent: Tensor, layout: Layout, offset: int) -> Tensor:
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
    if not state.grad:
        view._unwritable_because = _MADE_WITHOUT_GRAD
    return view


class ThroughZeros:
    """The backward function of the view that `select(parent, *arguments)` takes, whose elements are all distinct."""

    def __init__(self, parent: Tensor, select: Callable[..., Tensor], arguments: tuple[Any, ...]) -> None:
        self.spec, self.select, self.arguments = parent._layout.spec, select, arguments

    def __call__(self, grad: Tensor) -> Tensor:
        state = this_thread()
        if state.grad or state.transforms or type(grad) is not Tensor or not grad._layout.spec.size:
            whole: Tensor = grad.new_zeros(self.spec.shape)
            self.select(whole, *self.arguments).copy_(grad)
            return whole
        return _placed(grad, layout_of(self.spec), self.select, self.arguments)


def _placed(grad: Tensor, home: Layout, select: Callable[..., Tensor], arguments: tuple[Any, ...]) -> Tensor:
    """The same as one kernel, where nothing will differentiate it."""
    window = select(bare(grad._storage, home, 0, None), *arguments)
    return wrap(record(placer(home, window._layout, window._offset), [value_of(grad), window._offset])[0], home)


class _Parts(Node):
    def __init__(self, edge: Edge, layouts: Sequence[Layout], join: Callable[[list[Tensor]], Tensor]) -> None:
        super().__init__((edge,))
        self.layouts, self.join, self.output_count = layouts, join, len(layouts)

    def output_spec(self, index: int) -> Spec:
        return self.layouts[index].spec

    def pull_back(self, grads: Any, wanted: tuple[bool, ...]) -> Grads:
        present = next(grad for grad in grads if grad is not None)
        pairs = zip(grads, self.layouts, strict=True)
        return (self.join([present.new_zeros(layout.shape) if grad is None else grad for grad, layout in pairs]),)
