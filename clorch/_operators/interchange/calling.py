"""`call_jax`: a JAX function as one op.

Two caches lie between a call and its kernel. If all that the function can reach is unchanged, it is not traced again.
If it is traced and gives a jaxpr that was seen before, it gets the same kernel, so the training step stays compiled.
"""

from __future__ import annotations

import contextlib
import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._core.dispatch.apply import apply
from clorch._core.dispatch.plan import Derivative, Plan, Rule
from clorch._core.tape.graph import is_differentiable
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import wrap
from clorch._operators.interchange.fingerprints import JaxprKey, ObjectKey, Opaque
from clorch._operators.interchange.jax_arrays import from_jax
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.arrays import tracing
from clorch._runtime.ir.kernel import Kernel, abstract
from clorch._runtime.ir.layout import Spec, layout_of, spec_of
from clorch._runtime.memory.value import from_host
from clorch._runtime.record.threads import this_thread
from clorch._runtime.system import tuning
from clorch._runtime.system.deferred import jax

_MOST_ENTRIES = 256
_WIDE = (dtypes.int64, dtypes.uint64, dtypes.float64, dtypes.complex128)


class _Recent:
    """A cache that forgets what was used least recently."""

    def __init__(self) -> None:
        self._entries: OrderedDict[Hashable, Any] = OrderedDict()
        self._lock = threading.RLock()

    def get(self, key: Hashable, make: Callable[[], Any]) -> Any:
        with self._lock:
            entry = self._entries[key] = self._entries.pop(key, None) or make()
            if len(self._entries) > _MOST_ENTRIES:
                self._entries.popitem(last=False)
        return entry


_traces, _plans = _Recent(), _Recent()


class _Trace(NamedTuple):
    plan: Plan
    # The arrays that the function closed over, which follow its arguments. An int is a place in `ObjectKey.arrays`.
    constants: list[Any]
    results: Any


def call_jax(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call a JAX function with an array in place of each tensor, and return its results as tensors.

    Arguments and results may be pytrees. Whatever is not a tensor or a `jax.Array` is passed as it is.
    """
    if not callable(function):
        raise TypeError(f"call_jax(): the first argument must be a function, not {type(function).__name__}")
    tuning.before_backend_starts()
    leaves, structure = jax.tree.flatten((args, kwargs))
    device = _common_device([leaf for leaf in leaves if isinstance(leaf, Tensor)])
    places = tuple([index for index, leaf in enumerate(leaves) if isinstance(leaf, Tensor | jax.Array)])
    operands = [as_operand(leaves[index], device) for index in places]
    signature = _Signature(
        tuple([operand._layout.spec for operand in operands]),
        tuple([key_type_of(leaves[index]) for index in places]),
        device,
        jax.config.jax_enable_x64 or any(operand.dtype in _WIDE for operand in operands),  # type: ignore[attr-defined]
    )
    statics = [None if index in places else leaf for index, leaf in enumerate(leaves)]

    def on_arrays(*arrays: Any) -> Any:
        given = dict(zip(places, map(with_key_type, arrays, signature.key_types), strict=True))
        args, kwargs = jax.tree.unflatten(structure, [given.get(index, leaf) for index, leaf in enumerate(statics)])
        return function(*args, **kwargs)

    try:
        reach = ObjectKey((function, statics, _node_data(structure)))
    except Opaque:
        trace, arrays = _trace(on_arrays, signature, []), []
    else:
        arrays = reach.arrays
        trace = _traces.get((reach.key, structure, signature), lambda: _trace(on_arrays, signature, arrays))
    operands += [as_operand(arrays[each], device) if type(each) is int else each for each in trace.constants]
    return jax.tree.unflatten(trace.results, apply(this_thread(), trace.plan, tuple(operands)))


def _node_data(structure: Any) -> list[Any]:
    """What the nodes of a pytree carry besides leaves, such as a dataclass's static fields, which may be mutable."""
    node = structure.node_data()
    return [] if node is None else [node, *map(_node_data, structure.children())]


class _Signature(NamedTuple):
    specs: tuple[Spec, ...]
    # For each operand that holds the bits of a random key, the kind of key.
    key_types: tuple[Any, ...]
    device: devices.device
    x64: bool

    @contextlib.contextmanager
    def tracing(self) -> Iterator[None]:
        with tracing(), jax.enable_x64(self.x64):
            yield


def _common_device(tensors: Sequence[Tensor]) -> devices.device:
    found = list(dict.fromkeys(tensor.device for tensor in tensors if tensor.ndim or not tensor.is_cpu))
    if len(found) > 1:
        raise RuntimeError(f"Expected all tensors to be on the same device, but found {found[0]} and {found[1]}")
    return found[0] if found else devices.CPU if tensors else devices.resolve(None)


def key_type_of(array: Any) -> Any:
    is_key = isinstance(array, jax.Array) and jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key)
    return jax.random.key_impl(array) if is_key else None


def with_key_type(array: Any, key_type: Any) -> Any:
    return array if key_type is None else jax.random.wrap_key_data(array, impl=key_type)


def as_operand(array: Any, device: devices.device) -> Tensor:
    if isinstance(array, Tensor):
        return array
    if isinstance(array, jax.Array):
        tensor = from_jax(array if key_type_of(array) is None else jax.random.key_data(array))
    else:
        tensor = wrap(from_host(np.array(array)))
    moved: Tensor = tensor.to(device)
    return moved


def _trace(function: Callable[..., Any], signature: _Signature, known_arrays: Sequence[Any]) -> _Trace:
    with signature.tracing():
        closed, shapes = jax.make_jaxpr(function, return_shape=True)(*map(abstract, signature.specs))
    if not closed.out_avals:
        raise TypeError("call_jax(): the function returned no array")
    jaxpr, count = closed.jaxpr, len(signature.specs)
    consts = [
        const if isinstance(const, jax.Array) else np.asarray(const, variable.aval.dtype)
        for const, variable in zip(closed.consts, jaxpr.constvars, strict=True)
    ]
    constants = [as_operand(const, signature.device) for const in consts]
    key_types = tuple(map(key_type_of, consts))
    inputs = (*signature.specs, *(constant._layout.spec for constant in constants))
    outputs = [spec_of(aval.shape, dtypes.of(aval), signature.device) for aval in closed.out_avals]

    def evaluate(*arrays: Any) -> Any:
        return jax.core.eval_jaxpr(jaxpr, list(map(with_key_type, arrays[count:], key_types)), *arrays[:count])

    kernel = Kernel("call_jax", {}, evaluate, inputs, outputs, signature.device, portable=False, detail=jaxpr)
    plan = _shared_plan(kernel, jaxpr, signature)
    # A cached trace names the JAX arrays that it closed over by their place, so that it does not keep them alive.
    places = {id(array): place for place, array in enumerate(known_arrays)}
    kept = [places.get(id(const), constant) for const, constant in zip(consts, constants, strict=True)]
    return _Trace(plan, kept, jax.tree.structure(shapes))


def _shared_plan(kernel: Kernel, jaxpr: Any, signature: _Signature) -> Plan:
    """The plan of an earlier kernel that computes the same values and gradients, or else a new one."""
    rules: list[Rule] = []

    def new_plan() -> Plan:
        saves = frozenset(range(len(signature.specs))), False
        layouts = [layout_of(spec) for spec in kernel.outputs]
        return Plan(kernel, layouts, Derivative("CallJaxBackward0", rules, saves=saves))

    try:
        forward, backward = JaxprKey(jaxpr), None
        if forward.has_custom_rules:
            rule, pullback = _frozen_gradient(kernel, signature)
            rules.append(rule)
            backward = forward.parameter(pullback)
    except Opaque:
        return new_plan()
    plan: Plan = _plans.get((forward.key, backward, signature), new_plan)
    return plan


def _frozen_gradient(kernel: Kernel, signature: _Signature) -> tuple[Rule, Any]:
    """The gradient as a jaxpr, traced now: what a custom rule closes over may change before the backward pass."""
    targets = [index for index, spec in enumerate(signature.specs) if is_differentiable(spec.dtype)]
    with_grad = [index for index, spec in enumerate(kernel.outputs) if is_differentiable(spec.dtype)]

    def pull_back(operands: Sequence[Any], grads: Sequence[Any]) -> Any:
        def forward(*varied: Any) -> list[Any]:
            replaced = dict(zip(targets, varied, strict=True))
            results = kernel.function(*[replaced.get(index, operand) for index, operand in enumerate(operands)])
            return [results[index] for index in with_grad]

        return jax.vjp(forward, *[operands[index] for index in targets])[1](grads)

    try:
        with signature.tracing():
            seeds = [abstract(kernel.outputs[index]) for index in with_grad]
            closed = jax.make_jaxpr(pull_back)(list(map(abstract, kernel.inputs)), seeds)
    except Exception:  # The error matters only if this gradient is asked for, and then it is raised again.
        raise Opaque from None
    consts = [const if isinstance(const, jax.Array) else np.array(const) for const in closed.consts]

    def gradient(forward: Kernel, grads: Sequence[Any], operands: Sequence[Any], results: Sequence[Any]) -> Any:
        return jax.core.eval_jaxpr(closed.jaxpr, consts, *operands, *[grads[index] for index in with_grad])

    return Rule(targets, gradient, frozenset(range(len(kernel.inputs))), reads_results=False), closed
