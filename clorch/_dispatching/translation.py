"""A call of one of clorch's functions becomes the call of an operator."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any

from clorch._core.dispatch import results
from clorch._core.dispatch.calls import Composite, Entry, Operator
from clorch._core.dispatch.remembering import Remembering
from clorch._core.dispatch.signature import with_pytorch_keywords
from clorch._core.tensor.formats import strided
from clorch._dispatching import functions, special_cases, taping
from clorch._dispatching.calls import Call, tensors_in
from clorch._dispatching.functions import Function
from clorch._dispatching.namespaces import aten
from clorch._dispatching.operators import OpOverload, first_fit, own_operator
from clorch._dispatching.schemas import Misfit

# They tell of a tensor, or concern autograd alone, so no handler gets them.
_UNDISPATCHED = """
    _version can_cast data dense_dim detach_ is_coalesced is_complex is_conj is_distributed is_floating_point
    is_inference is_neg is_pinned is_same_size is_set_to is_signed promote_types record_stream requires_grad_
    result_type retain_grad sparse_dim
"""
# Their bodies are other ops, among which a handler will look for the products and the random draws.
_TAKEN_APART = """
    alpha_dropout alpha_dropout_ atleast_1d atleast_2d atleast_3d bilinear broadcast_tensors chain_matmul dropout
    dropout_ einsum feature_alpha_dropout feature_alpha_dropout_ feature_dropout feature_dropout_ gru gru_cell inner
    lstm lstm_cell matrix_power multi_dot rnn_relu rnn_relu_cell rnn_tanh rnn_tanh_cell rrelu rrelu_ tensordot
    to_dense
"""
_BY_FUNCTIONAL_NAME = {theirs: name for name, theirs in functions.IN_FUNCTIONAL.items() if not name.startswith("_")}


def _packet_of(function: Function) -> tuple[Any, bool]:
    """The operators that the function may stand for, and whether it takes their arguments in their order."""
    name = function.__name__
    if name in dir(object):
        return None, False
    for qualified in (name, f"linalg_{name}", f"special_{name}", f"fft_{name}"):
        if hasattr(aten, qualified) and function in functions.natives(qualified):
            return getattr(aten, qualified), True
    is_functional = functions.in_functional(_BY_FUNCTIONAL_NAME.get(name, name)) is function
    packet = getattr(aten, _BY_FUNCTIONAL_NAME.get(name, name) if is_functional else name, None)
    return (
        packet if functions.natives(name) or is_functional or functions.in_functional(name.rstrip("_")) else None
    ), False


def _in_order(op: OpOverload, args: tuple[Any, ...], kwargs: dict[str, Any], leniently: bool) -> Call:
    arguments = op._schema.arguments
    names = [argument.name for argument in arguments]
    kwargs = with_pytorch_keywords(kwargs, frozenset(names))
    kwargs = {"self" if name == "input" and name not in names else name: value for name, value in kwargs.items()}
    kwargs = {name: value for name, value in kwargs.items() if value is not None or name in names}
    if "out" in kwargs:
        out, outs = kwargs.pop("out"), [argument.name for argument in arguments if argument.is_out]
        targets = out if isinstance(out, tuple | list) and len(outs) > 1 else [out]
        if len(targets) != len(outs):
            raise Misfit("it has no such out")
        kwargs.update(zip(outs, targets, strict=True))
    positional = [argument for argument in arguments if not argument.kwarg_only]
    last = len(positional) - 1
    takes_sizes = 0 <= last <= 1 and str(positional[last].type) == "List[int]"
    if leniently and takes_sizes and len(args) > last and not isinstance(args[last], tuple | list):
        args = (*args[:last], args[last:])
    return op.fitted(args, kwargs, leniently)


def _by_name(
    op: OpOverload, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], leniently: bool
) -> Call:
    parameters = functions.parameters(function)
    try:
        bound = inspect.signature(function).bind(*args, **kwargs)
    except TypeError as error:
        raise Misfit(str(error)) from None
    bound.apply_defaults()
    given, named = dict(bound.arguments), {}
    for argument in op._schema.arguments:
        if (name := functions.parameter_for(function, argument.name)) in given:
            value = given.pop(name)
            if name == "reduction" and value in functions.REDUCTIONS:
                value = functions.REDUCTIONS.index(value)
            if value is not None or not argument.has_default_value():
                named[argument.name] = value
    if len(op._schema.returns) != 1 or any(value is not parameters[name].default for name, value in given.items()):
        raise Misfit("the function does more than the operator")
    return op.fitted((), named, leniently)


def _fitted(packet: Any, function: Function, is_native: bool, *given: Any) -> Call | None:
    fit: Callable[..., Call] = _in_order if is_native else lambda op, *rest: _by_name(op, function, *rest)
    try:
        return first_fit([functools.partial(fit, op, *given) for op in (packet.op_overloads() if packet else ())])
    except Misfit:
        return None


def _as_returned(op: OpOverload, result: Any) -> Any:
    if len(op._schema.returns) > 1:
        return results.by_name.get(op._opname, tuple)(result)
    return tuple(result) if type(result) is list else result


def _through_its_body(entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The handlers then get the ops that it calls. A sparse tensor has bodies of its own."""
    sparse = [tensor for tensor in tensors_in((args, kwargs)) if tensor.layout is not strided]
    return sparse[0]._take_over(entry, args, kwargs) if sparse else entry.plainly(args, kwargs)


def _without_requires_grad(entry: Entry, *args: Any, requires_grad: bool, **kwargs: Any) -> Any:
    result = _translated(entry, *args, **kwargs)
    return result.requires_grad_(requires_grad) if requires_grad is not False else result


def _translated(entry: Entry, /, *args: Any, **kwargs: Any) -> Any:
    function, name = entry.function, entry.function.__name__
    special = special_cases.TRANSLATIONS.get(function)
    if special is not None and (result := special(*args, **kwargs)) is not NotImplemented:
        return result
    if isinstance(entry, Operator):
        return entry.body(*args, **kwargs)
    if name in _UNDISPATCHED.split() or name in _TAKEN_APART.split():
        return _through_its_body(entry, args, kwargs)
    packet, is_native = _packet_of(function)
    if is_native and "requires_grad" in kwargs:
        return _without_requires_grad(entry, *args, **kwargs)
    if (call := _fitted(packet, function, is_native, args, kwargs)) is not None:
        return _as_returned(call.op, call.op.run(call))
    is_made_of_ops = type(entry) is Entry or (isinstance(entry, Composite) and not isinstance(entry, Remembering))
    if is_made_of_ops and not is_native:
        return _through_its_body(entry, args, kwargs)
    op = own_operator(function, name, name.endswith("_") and not name.endswith("__"))
    return op.run(Call(op, args, kwargs))


def dispatched(entry: Entry, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """What a mode or a dispatching subclass makes of the call."""
    return taping.under_autocast(entry.function.__name__, functools.partial(_translated, entry), args, kwargs)
