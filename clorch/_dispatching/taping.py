"""Autograd around a handler. The handler computes with no tape, and the operator gets its own gradient."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch.destinations import without_autocast
from clorch._core.tape.graph import attach, edge_of, is_differentiable
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import dense_layout, is_hollow, value_of, wrap
from clorch._core.tensor.mutation import require_writable
from clorch._core.tensor.views import make_view, make_views
from clorch._core.transforms import tangents
from clorch._dispatching import fallbacks
from clorch._dispatching.calls import Call, tensors_in, with_tensors
from clorch._dispatching.formulas import Formula, formula_for
from clorch._dispatching.operators import OpOverload
from clorch._runtime.record.threads import this_thread
from clorch.autograd import Function

_CONSTANT = re.compile(
    r".*_like|new_.*|detach|detach_copy|lift_fresh|_local_scalar_dense|isin|histc|histogram.*|_unique2"
)
_CONSTANT_RESULT = {"linalg_lstsq": 3, "linalg_lu": 0, "lu_unpack": 0}
# Their later results are statistics that they keep for the backward pass.
_FIRST_RESULT_ONLY = re.compile(
    r"_?native_(batch|layer)_norm.*|_batch_norm_.*|nll_loss.*_forward|_scaled_dot_product_.*_for_cpu|log_sigmoid_forward|frexp"
)


def under_autocast(name: str, function: Callable[..., Any], args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """The casts come first, so that a handler sees them and the gradient follows them."""
    autocast = this_thread().autocast
    converted = None if autocast is None else autocast(name, (*args, *kwargs.values()))
    if not converted:
        return function(*args, **kwargs)
    return without_autocast(function, converted[: len(args)], dict(zip(kwargs, converted[len(args) :], strict=True)))


def taped(call: Call) -> Any:
    return under_autocast(
        call.op._opname, lambda *args, **kwargs: _taped(Call(call.op, args, kwargs)), call.args, call.kwargs
    )


def _taped(call: Call) -> Any:
    state, op, tensors, written = this_thread(), call.op, call.tensors(), call.written()
    is_constant = op.namespace == "aten" and _CONSTANT.fullmatch(op._opname)
    is_tracked = not is_constant and state.grad and any(tensor.requires_grad for tensor in tensors)
    is_dual = not is_constant and any(map(tangents.is_dual, tensors if state.levels else ()))
    if is_tracked and any(argument.is_out for argument in op._schema.arguments):
        raise RuntimeError(f"{op}: out= records no gradient, yet an argument requires grad. Call it under no_grad()")
    for target in written:
        if is_tracked or (is_hollow(target) and not target._layout.is_expanded):
            require_writable(target, is_tracked)
    result = _Step(call, tensors, written).result() if is_tracked or is_dual else _handled(call, written, 1)
    if written and op._schema.returns and all(each.is_write or op.namespace == "clorch" for each in op._schema.returns):
        return written[0] if len(op._schema.returns) == 1 else tuple(written)
    if tensors and op._opname != "_unsafe_view":
        _relate(op, tensors[0], tensors_in(result), isinstance(result, Tensor))
    return result


def _handled(call: Call, written: list[Tensor], versions_gained: int) -> Any:
    """A handler may write to a target many times, or only to the tensor that it wraps."""
    versions = [(target._counter, target._counter[0]) for target in written if target._counter is not None]
    result = call.handled()
    for counter, version in versions:
        counter[0] = version + versions_gained
    return result


def _relate(op: OpOverload, parent: Tensor, results: list[Tensor], is_single: bool) -> None:
    """Make views of `parent` out of the results that share its memory."""
    views = [
        each
        for each in results
        if each is not parent and (op.is_view if is_hollow(each) else each._storage is parent._storage)
    ]
    if not views or op._opname in ("detach", "lift_fresh"):
        for view in views:
            view._counter = parent._counter
        return
    place = (parent._layout, parent._offset)
    unused: Any = None
    model = make_view(parent, *place, "Alias", unused) if is_single else make_views(parent, [place], "Alias", unused)[0]
    for view in views:
        view._base, view._counter, view._node_version = model._base, model._counter, model._node_version
        view._unwritable_because, view._history_is_lost = model._unwritable_because, False
        if not this_thread().grad:
            view._requires_grad = parent._requires_grad and is_differentiable(view.dtype)


def _kept(tensor: Tensor) -> Tensor:
    """The tensor as it is now, whatever is written to it later."""
    snapshot = wrap(value_of(tensor), dense_layout(tensor))
    if (edge := edge_of(tensor)) is not None:
        attach(snapshot, *edge)
    return snapshot


@dataclasses.dataclass
class _Step:
    """One call on the tape."""

    call: Call
    tensors: list[Tensor]
    written: list[Tensor]

    def result(self) -> Any:
        formula = formula_for(self.call)
        self.rule: Formula | fallbacks.Rerun = formula or fallbacks.Rerun(self.call)
        self.saved = [self._to_save(place, formula is not None) for place in self.rule.inputs_read]
        self.primals = [self._to_save(place, False) for place in range(len(self.tensors) * bool(this_thread().levels))]
        outputs = _function(self.call.op._opname).apply(self, *self.tensors)
        return with_tensors(self.returned, outputs)

    def _to_save(self, place: int, is_saved_by_pytorch: bool) -> Tensor:
        tensor = self.tensors[place]
        is_overwritten = any(tensor._counter is target._counter for target in self.written)
        if is_hollow(tensor):
            return tensor.clone() if is_overwritten else tensor
        return tensor if is_saved_by_pytorch and tensor.requires_grad and not is_overwritten else _kept(tensor)

    def forward(self, ctx: Any) -> tuple[Tensor, ...]:
        op = self.call.op
        ctx._save_before_forward(*self.saved)
        is_in_place = bool(self.written) and op._opname.endswith("_")
        returned = self.rule.watching(lambda: _handled(self.call, self.written, not is_in_place))
        # An in-place operator's result is its argument, whatever the handler gives.
        self.returned = (self.written[0] if len(self.written) == 1 else self.written) if is_in_place else returned
        outputs = tensors_in(self.returned)
        if is_in_place:
            ctx.mark_dirty(*outputs)
        if op.namespace == "aten" and _FIRST_RESULT_ONLY.fullmatch(op._opname) and "backward" not in op._opname:
            ctx.mark_non_differentiable(*outputs[1:])
        elif op._opname in _CONSTANT_RESULT:
            ctx.mark_non_differentiable(outputs[_CONSTANT_RESULT[op._opname]])
        ctx.set_materialize_grads(self.rule.takes_zeros)
        ctx.save_for_backward(*self.rule.results_read(outputs))
        ctx.rule = self.rule
        if self.primals:
            shares_memory = [op.is_view or any(each._storage is it._storage for it in self.tensors) for each in outputs]
            constant = [any(each is it for it in ctx.non_differentiable) for each in outputs]
            are_left = [
                fixed or (shares and not is_in_place) for fixed, shares in zip(constant, shares_memory, strict=True)
            ]
            ctx.forward_mode = (self.call, self.primals, are_left)
        return tuple(outputs)


def _forward(ctx: Any, step: _Step, *tensors: Tensor) -> tuple[Tensor, ...]:
    return step.forward(ctx)


def _backward(ctx: Any, *grads: Tensor | None) -> tuple[Any, ...]:
    if all(grad is None for grad in grads):
        return (None,) * len(ctx.needs_input_grad)
    return None, *ctx.rule.pulled(ctx.saved_tensors, list(grads), list(ctx.needs_input_grad[1:]))


def _jvp(ctx: Any, _: None, *seeds: Tensor | None) -> tuple[Any, ...]:
    call, primals, are_left = ctx.forward_mode  # A view's tangent follows from its base's, and a constant has none.
    if any(map(is_hollow, primals)):
        raise NotImplementedError(f"Forward mode cannot follow {call.op} through a subclass's __torch_dispatch__")
    found: list[Any] = [None] * len(are_left) if all(are_left) else ctx.rule.pushed(primals, list(seeds))
    if ctx.dirty_tensors and seeds[0] is not None and found[0] is not None:
        found[0] = seeds[0].copy_(found[0])
    return tuple(None if is_left else tangent for tangent, is_left in zip(found, are_left, strict=True))


@functools.cache
def _function(name: str) -> Any:
    methods: dict[str, Any] = {"forward": _forward, "backward": _backward, "jvp": _jvp}
    title = name.title().replace("_", "")
    function: Any = type(title, (Function,), {key: staticmethod(method) for key, method in methods.items()})
    function._backward_cls.__name__ = f"{title}Backward0"
    return function
