"""`opcheck`: whether what is registered for an operator agrees with what it does."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._dispatching.calls import Call, tensors_in
from clorch._dispatching.operators import IMPLICIT
from clorch.autograd import grad, no_grad
from clorch.library._library import overload_named
from clorch.testing import assert_close


class OpCheckError(Exception):
    pass


def _fresh(call: Call, convert: Callable[[Any], Any] = lambda tensor: tensor.clone()) -> Call:
    return call.with_tensors([convert(each.detach()).requires_grad_(each.requires_grad) for each in call.tensors()])


def _schema(call: Call, tolerances: Any) -> None:
    own = _fresh(call)
    with no_grad():
        results = tensors_in(call.op.run(own))
    written = [id(each) for each in own.written()]
    for before, after in zip(call.tensors(), own.tensors(), strict=True):
        if id(after) not in written and not bool(((before == after) | (before != before)).all()):
            raise RuntimeError("An argument was written to, which the schema does not say")
        may_alias = any(each.alias_info is not None for each in call.op._schema.returns)
        if not may_alias and any(each._storage is after._storage for each in results):
            raise RuntimeError("A result shares memory with an argument, which the schema does not say")


def _autograd_registration(call: Call, tolerances: Any) -> None:
    has_gradient = any(key.startswith("Autograd") or key == IMPLICIT for key in call.op._kernels)
    if not has_gradient and any(each.requires_grad for each in tensors_in(call.op.run(_fresh(call)))):
        raise AssertionError("A result requires grad, but no gradient is registered. Use register_autograd")


def _fake(call: Call, tolerances: Any) -> None:
    with no_grad():
        real, fake = (tensors_in(call.op.run(each)) for each in (_fresh(call), _fresh(call, lambda it: it.to("meta"))))
    facts = [[(tuple(each.shape), each.dtype) for each in results] for results in (real, fake)]
    if facts[0] != facts[1]:
        raise RuntimeError(f"The kernel gives {facts[0]}, but the fake function gives {facts[1]}")


def _repeatable(call: Call, tolerances: Any) -> None:
    """clorch traces no graph of the operator, so what remains to check is that both passes run, and run alike twice."""
    runs = []
    for own in (_fresh(call), _fresh(call)):
        results = tensors_in(call.op.run(own))
        roots, leaves = ([each for each in some if each.requires_grad] for some in (results, own.tensors()))
        seeds = [each.new_ones(each.shape) for each in roots]
        runs.append([results, grad(roots, leaves, seeds, materialize_grads=True) if roots else ()])
    assert_close(*runs, equal_nan=True, **tolerances)


_CHECKS = {
    "test_schema": _schema,
    "test_autograd_registration": _autograd_registration,
    "test_faketensor": _fake,
    "test_aot_dispatch_dynamic": _repeatable,
    "test_aot_dispatch_static": _repeatable,
}


def opcheck(
    op: Any,
    args: Sequence[Any],
    kwargs: dict[str, Any] | None = None,
    *,
    test_utils: str | Sequence[str] = tuple(_CHECKS)[:4],
    raise_exception: bool = True,
    atol: float | None = None,
    rtol: float | None = None,
) -> dict[str, Any]:
    """For each check, "SUCCESS" or its exception."""
    names = list(_CHECKS) if test_utils == "ALL" else [test_utils] if isinstance(test_utils, str) else test_utils
    if strangers := set(names) - set(_CHECKS):
        raise ValueError(f"test_utils names {sorted(strangers)}. The checks are {list(_CHECKS)}")
    call, outcomes = overload_named(op).fitted(args, kwargs or {}), dict[str, Any]()
    for name in names:
        try:
            _CHECKS[name](call, {"atol": atol, "rtol": rtol})
            outcomes[name] = "SUCCESS"
        except Exception as error:
            if raise_exception:
                raise OpCheckError(f"{name} failed for {call.op}: {error}") from error
            outcomes[name] = error
    return outcomes
