"""The two functions of an optax transformation, as kernels on flat lists of arrays."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from clorch._operators.interchange.calling import key_type_of, with_key_type
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.arrays import cast, tracing
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.system import tuning
from clorch._runtime.system.deferred import jax, jnp

_MOST_KERNELS = 64


class Problem(NamedTuple):
    """A transformation, and the parameters that it is for."""

    init: Callable[..., Any]
    update: Callable[..., Any]
    params: tuple[Spec, ...]
    names: tuple[str, ...] | None

    def tree(self, arrays: Sequence[Any]) -> Any:
        return list(arrays) if self.names is None else dict(zip(self.names, arrays, strict=True))

    def in_order(self, tree: Any) -> list[Any]:
        return list(tree) if self.names is None else [tree[name] for name in self.names]

    def kernel(self, function: Callable[..., Any], inputs: Sequence[Spec]) -> Kernel:
        """`function` runs in JAX's 64-bit mode only if the parameters need it, so that optax picks its usual dtypes."""
        tuning.before_backend_starts()
        wide = any(spec.dtype in (dtypes.float64, dtypes.complex128) for spec in self.params)
        with tracing(), jax.enable_x64(wide):
            types = [jax.ShapeDtypeStruct(x.shape, jax.dtypes.canonicalize_dtype(x.dtype._numpy)) for x in inputs]
            closed = jax.make_jaxpr(function)(*types)

        def evaluate(*arrays: Any) -> Any:
            operands = [cast(array, dtypes.of(aval)) for array, aval in zip(arrays, closed.in_avals, strict=True)]
            return jax.core.eval_jaxpr(closed.jaxpr, closed.consts, *operands)

        device = self.params[0].device
        outputs = [spec_of(aval.shape, dtypes.of(aval), device) for aval in closed.out_avals]
        return Kernel("optax", {}, evaluate, inputs, outputs, device, portable=False, detail=closed)


def _bits(leaf: Any) -> Any:
    return jnp.asarray(leaf) if key_type_of(leaf) is None else jax.random.key_data(leaf)


class Start:
    """`kernel` maps the parameters to the arrays of the first state. `paths` name those, as in "0.mu.weight"."""

    structure: Any

    def __init__(self, problem: Problem) -> None:
        def first_state(*params: Any) -> list[Any]:
            found, self.structure = jax.tree.flatten_with_path(problem.init(problem.tree(params)))
            self.paths = [jax.tree_util.keystr(path, simple=True, separator=".") for path, _ in found]
            self.key_types = [key_type_of(leaf) for _, leaf in found]
            return [_bits(leaf) for _, leaf in found]

        self.kernel = problem.kernel(first_state, problem.params)


start_of = functools.lru_cache(_MOST_KERNELS)(Start)


class Call(NamedTuple):
    """What one kind of step takes. Its kernel's inputs are the parameters, and then the specs here, in order."""

    # None for a parameter that has no gradient.
    grads: tuple[Spec | None, ...]
    state: tuple[Any, ...]
    # For each group, its rate and its size.
    rates: tuple[Any, ...]
    group_sizes: tuple[int, ...]
    # The leaves of the extra arguments. Any that is not a spec is passed as it is.
    extras: tuple[Any, ...]
    extras_structure: Any
    allowed: Spec | None


@functools.lru_cache(_MOST_KERNELS)
def step_kernel(problem: Problem, call: Call) -> Kernel:
    """Its outputs are the parameters that have gradients, and then the state's arrays."""
    start = start_of(problem)

    def step(*arrays: Any) -> list[Any]:
        inputs = iter(arrays)
        params = [next(inputs) for _ in problem.params]
        grads = [
            jnp.zeros_like(p) if spec is None else next(inputs) for p, spec in zip(params, call.grads, strict=True)
        ]
        kept, rates = [next(inputs) for _ in call.state], [next(inputs).reshape(()) for _ in call.rates]
        extras = call.extras_structure.unflatten([next(inputs) if type(x) is Spec else x for x in call.extras])
        state = start.structure.unflatten(map(with_key_type, kept, start.key_types))
        updates, state = problem.update(problem.tree(grads), state, problem.tree(params), **extras)
        if start.structure != jax.tree.structure(state):
            raise TypeError("The transformation's update() must return a state with the structure that init() gave it")
        rates = [rate for rate, size in zip(rates, call.group_sizes, strict=True) for _ in range(size)]
        changes = [
            (_moved(param, update, rate), param)
            for param, update, rate, grad in zip(params, problem.in_order(updates), rates, call.grads, strict=True)
            if grad is not None
        ]
        changes += zip(map(_bits, jax.tree.leaves(state)), kept, strict=True)
        allowed = next(inputs, None)
        return [new if allowed is None else jnp.where(allowed, new, old) for new, old in changes]

    operands = (*problem.params, *call.grads, *call.state, *call.rates, *call.extras, call.allowed)
    return problem.kernel(step, [operand for operand in operands if type(operand) is Spec])


def _moved(param: Any, update: Any, rate: Any) -> Any:
    wide = dtypes.widened(dtypes.of(param))
    return cast(cast(param, wide) + cast(rate, wide) * cast(update, wide), param.dtype)
