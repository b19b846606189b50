"""Programs that run on several local devices at once. XLA divides the work to suit how their arrays are divided.

A value keeps its one nominal device. Its array may be split over a mesh that includes that device.
"""

from __future__ import annotations

import contextvars
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from clorch._runtime.ir.bounds import OF_FIRST
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Spec
from clorch._runtime.ir.program import Program
from clorch._runtime.system.deferred import jax

_T = TypeVar("_T")

REPLICAS, SHARDS = "replicas", "shards"

_traced_for: contextvars.ContextVar[tuple[Any, ...]] = contextvars.ContextVar("devices", default=())
_only_xla_divides = contextvars.ContextVar("only_xla_divides", default=False)


def mesh_of(jax_devices: Sequence[Any], shards: int) -> jax.sharding.Mesh:
    return jax.sharding.Mesh(np.array(jax_devices).reshape(-1, shards), (REPLICAS, SHARDS))


def whole_on(mesh: Any) -> jax.sharding.NamedSharding:
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec())


def split_on(mesh: jax.sharding.Mesh, dim: int, axes: Any = (REPLICAS, SHARDS)) -> jax.sharding.NamedSharding:
    return jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec(*[None] * dim, axes))


@functools.lru_cache(256)
def _members(sharding: Any) -> tuple[Any, ...]:
    return tuple(sharding.mesh.devices.flat)


def is_traced_for_several() -> bool:
    return bool(_traced_for.get())


def is_traced_for_several_accelerators() -> bool:
    return any(device.platform != "cpu" for device in _traced_for.get())


def may_call_cudnn() -> bool:
    return not _only_xla_divides.get()


def with_fallback(compile: Callable[[], _T]) -> _T:
    """JAX divides cuDNN's attention only by batch and heads, with queries and keys alike, and says so only now."""
    try:
        return compile()
    except RuntimeError as error:
        if "custom_partitioner" not in str(error):
            raise
    warnings.warn(
        "Attention will be slower. cuDNN's needs query, key and value to be divided alike, and only by batch and heads",
        RuntimeWarning,
        stacklevel=1,
    )
    token = _only_xla_divides.set(True)
    try:
        return compile()
    finally:
        _only_xla_divides.reset(token)


class Constraint(Kernel):
    """The identity, which says how its result is divided. In a program for other devices it says nothing."""

    def __init__(self, spec: Spec, sharding: jax.sharding.NamedSharding) -> None:
        def constrain(array: Any) -> list[Any]:
            applies = _traced_for.get() == _members(sharding)
            return [jax.lax.with_sharding_constraint(array, sharding) if applies else array]

        statics = {"sharding": sharding}
        super().__init__("constrain", statics, constrain, [spec], [spec], spec.device, portable=True, bounds=OF_FIRST)
        self.sharding = sharding


class OneOnEachDevice(NamedTuple):
    """Takes the place of `jax.vmap`. Left to itself, XLA would gather the batch for some ops, such as convolutions."""

    split: jax.sharding.NamedSharding

    def __call__(self, function: Callable[..., Any], axes: tuple[int | None, ...]) -> Callable[..., Any]:
        def on_device(*arrays: Any) -> list[Any]:
            own = [array if axis is None else array[0] for array, axis in zip(arrays, axes, strict=True)]
            return [result[None] for result in function(*own)]

        def mapped(*arrays: Any) -> Any:
            if _traced_for.get() != _members(self.split):
                return jax.vmap(function, axes)(*arrays)
            mesh, split = self.split.mesh, self.split.spec
            given = tuple(jax.sharding.PartitionSpec() if axis is None else split for axis in axes)
            return jax.shard_map(on_device, mesh=mesh, in_specs=given, out_specs=split, check_vma=False)(*arrays)

        return mapped


def sharding_of(array: Any) -> jax.sharding.NamedSharding | None:
    """How an array is divided, or None if one device or the host has it."""
    sharding = getattr(array, "sharding", None)
    return sharding if isinstance(sharding, jax.sharding.NamedSharding) and sharding.mesh.size > 1 else None


def placed(array: Any, sharding: jax.sharding.NamedSharding) -> Any:
    if getattr(array, "sharding", None) == sharding:
        return array
    with jax.enable_x64(True):
        return jax.device_put(array, sharding)


class Placement(NamedTuple):
    """How the inputs of a program are divided. Each device gets a copy of those that are not."""

    whole: jax.sharding.NamedSharding
    inputs: tuple[jax.sharding.NamedSharding, ...]

    @property
    def devices(self) -> tuple[Any, ...]:
        return _members(self.whole)

    def lower(self, function: Any, program: Program, order: Sequence[int], specs: Sequence[Spec], marks: int) -> Any:
        """`function` takes the program's inputs in `order`, and then its scalars. `marks` follow its outputs."""
        shardings, outputs = self._arguments(order, len(specs)), self._outputs(program) + [self.whole] * marks
        donated = [position for position in range(len(program.donated)) if outputs[position] == shardings[position]]
        jitted = jax.jit(function, donate_argnums=donated, out_shardings=outputs, keep_unused=True)
        pairs = zip(specs, shardings, strict=True)
        token = _traced_for.set(self.devices)
        try:
            return jitted.lower(*(jax.ShapeDtypeStruct(s.shape, s.dtype._numpy, sharding=each) for s, each in pairs))
        finally:
            _traced_for.reset(token)

    def _arguments(self, order: Sequence[int], count: int) -> list[jax.sharding.NamedSharding]:
        return [self.inputs[index] for index in order] + [self.whole] * (count - len(order))

    def _outputs(self, program: Program) -> list[Any]:
        """A full constraint decides, and then the input whose place an output takes. None leaves the choice to XLA."""
        makers = [step[0] for step in program.steps for _ in step[0].outputs]
        inherited = dict(enumerate(self.inputs[index] for index in program.donated))
        found = []
        for position, slot in enumerate(program.outputs):
            maker = makers[slot]
            is_declared = type(maker) is Constraint and _members(maker.sharding) == self.devices
            is_declared = is_declared and jax.sharding.PartitionSpec.UNCONSTRAINED not in maker.sharding.spec
            found.append(maker.sharding if is_declared else inherited.get(position))
        return found

    def placed(self, arguments: list[Any], order: Sequence[int]) -> list[Any]:
        """Those of `lower`'s function, each divided as the program takes it."""
        return [*map(placed, arguments, self._arguments(order, len(arguments)))]

    def with_inputs(self, shardings: Iterable[Any]) -> Placement:
        """For inputs that are now divided so. It takes whole what is on other devices, or has no mesh."""
        named, members = jax.sharding.NamedSharding, self.devices
        inputs = [each if isinstance(each, named) and _members(each) == members else self.whole for each in shardings]
        return Placement(self.whole, tuple(inputs))


def placement_of(program: Program, arrays: Iterable[Any]) -> Placement | None:
    """None for a program that one device can run."""
    shardings = [*map(sharding_of, arrays)]
    declared = (step[0].sharding for step in program.steps if type(step[0]) is Constraint)
    first = next(declared, None) or next(filter(None, shardings), None)
    return None if first is None else Placement(whole_on(first.mesh), ()).with_inputs(shardings)
