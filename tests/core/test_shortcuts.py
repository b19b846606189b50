"""A plan's shortcuts must leave the same segment, tape and errors as the general path."""

import contextlib
import itertools

import numpy as np
import pytest

import clorch
from clorch._core import shortcuts
from clorch._runtime import segment
from clorch._runtime.devices import CPU
from clorch._runtime.value import Value

F = clorch.nn.functional

CALLS = {
    "unary": lambda a, b: a.tanh(),
    "binary": lambda a, b: a * b,
    "same twice": lambda a, b: a * a,
    "numbers": lambda a, b: clorch.add(a * 0.5, b, alpha=2),
    "views": lambda a, b: a.T[1:] @ b[:, 1:],
    "in place": lambda a, b: (a + 1).mul_(b),
    "view of a written base": lambda a, b: _written(a, b).exp(),
    "several results": lambda a, b: clorch.stack(clorch.var_mean(a, 0)) + b.max(0).values,
    "residuals": lambda a, b: F.layer_norm(a, (3,), b[0], b[1]),
    "sequence": lambda a, b: clorch.cat([a, b, a]),
    "constant operand": lambda a, b: clorch.where(a > b, a, clorch.copysign(b, a)),
}
MODES = (contextlib.nullcontext, clorch.no_grad, clorch.inference_mode)


def _written(a, b):
    base = a * 1
    view = base[1:]
    base.add_(b)
    return view


def _nodes(node):
    return node and (node.name(), [(_nodes(child), index) for child, index in node.next_functions])


def _observe(call, tracked, mode, shares):
    arrays = np.random.default_rng(0).standard_normal((2, 3, 3))
    make = clorch.from_numpy if shares else clorch.tensor
    leaves = [make(array).requires_grad_(flag) for array, flag in zip(arrays, tracked, strict=True)]
    clorch.synchronize()
    with mode():
        result = call(*leaves)
    if result.grad_fn is not None:
        result.backward(clorch.ones_like(result))
    pending = segment.this_thread.segments.get(id(CPU))
    recorded = None if pending is None or pending.sealed else (list(pending.steps), list(pending.scalars))
    grads = [leaf.grad if leaf.grad is None else leaf.grad.tolist() for leaf in leaves]
    return recorded, _nodes(result.grad_fn), result.stride(), result.is_inference(), result.tolist(), grads


@pytest.fixture
def shortcut_calls(monkeypatch):
    """The calls that shortcuts served. While the list holds None, they hand everything to the general path."""
    served, for_call, for_pullback = [None], shortcuts.for_call, shortcuts.for_pullback

    def counting_call(plan, operands, recipe, general, otherwise):
        shortcut = for_call(plan, operands, recipe, general, otherwise)
        return lambda operands: general(operands) if served == [None] else served.append(1) or shortcut(operands)

    monkeypatch.setattr(shortcuts, "for_call", counting_call)
    monkeypatch.setattr(shortcuts, "for_pullback", lambda *given: None if served == [None] else for_pullback(*given))
    with clorch.executor("cold"):
        yield served
    served.append(1)


@pytest.mark.parametrize("name", CALLS)
def test_repeated_calls_record_what_the_general_path_does(name, shortcut_calls):
    cases = list(itertools.product(itertools.product([False, True], repeat=2), MODES, [False, True]))
    expected = [_observe(CALLS[name], *case) for case in cases]
    shortcut_calls.clear()
    for _ in range(3):
        for case, observed in zip(cases, expected, strict=True):
            assert _observe(CALLS[name], *case) == observed
    assert shortcut_calls


def test_errors_are_still_raised_after_many_calls():
    weight = clorch.ones(2, requires_grad=True)
    with clorch.inference_mode():
        unsaveable = clorch.ones(2)
    for _ in range(4):
        factor = clorch.ones(2)
        loss = (weight * factor).sum()
        loss.backward(retain_graph=True)
        factor.add_(1)
        with pytest.raises(RuntimeError, match="modified by an inplace"):
            loss.backward()
        with pytest.raises(RuntimeError, match="inference mode"):
            weight * unsaveable
        with pytest.raises(OverflowError):
            weight * 2**70
        weight * 2
    assert weight.grad.tolist() == [4, 4]


def test_a_shortcuts_results_have_every_field():
    weight = clorch.ones(2, requires_grad=True)
    made = [(weight * 2).exp()._storage.value for _ in range(4)][-1]
    constructed = Value(made.spec, None, made.source, made.slot)
    for name in set(Value.__slots__) - {"__weakref__"}:
        assert getattr(made, name, ...) == getattr(constructed, name, ...)
