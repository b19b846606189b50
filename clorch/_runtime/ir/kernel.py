"""A kernel: one pure array function, named by an op and its static arguments, and fixed to the types of its arrays."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from clorch._runtime.ir import bounds, keys
from clorch._runtime.ir.arrays import jaxpr_of, tracing
from clorch._runtime.ir.devices import device
from clorch._runtime.ir.layout import Spec
from clorch._runtime.system.deferred import jax

Function = Callable[..., Sequence[Any]]

_next_serial = itertools.count().__next__


class Loop(Protocol):
    """A kernel as calls of compiled loops."""

    # Whether `run` takes one more operand: the ids of the arrays that it may write its results over.
    overwrites: bool
    # Whether `run` takes tracers too, so that a compiled program calls the loops.
    in_programs: bool

    def run(self, operands: list[Any]) -> list[Any]: ...


class Advisor(Protocol):
    """Knows more about a kernel than its function shows. Only an executor asks, so that recording pays nothing."""

    is_pointwise: bool

    def loop(self, kernel: Kernel) -> Loop | None: ...

    def multiplications(self, kernel: Kernel) -> int: ...


class Kernel:
    """`function` maps arrays to a sequence of arrays. A portable one is written on `xp`, and runs on NumPy as it is.

    `op`, `statics`, `detail` and the specs must decide what it computes. `detail` is for what is no argument of the op.
    """

    def __init__(
        self,
        op: str,
        statics: Mapping[str, Any],
        function: Function,
        inputs: Sequence[Spec],
        outputs: Sequence[Spec],
        device: device,
        *,
        portable: bool,
        detail: Any = None,
        bounds: bounds.Rule | None = None,
        composite: bool = False,
    ) -> None:
        self.op, self.statics, self.detail, self.function = op, statics, detail, function
        self.inputs, self.outputs = tuple(inputs), tuple(outputs)
        self.device, self.device_id, self.portable, self.bounds = device, id(device), portable, bounds
        # Whether the function only applies other kernels, through `strict.apply`.
        self.is_composite = composite
        # A NumPy form that may overwrite its first operand, for when nothing else needs that.
        self.in_place_form: Function | None = None
        self.advisor: Advisor | None = None
        self._loop: Loop | None = None
        self._knows_loop = False
        # Its `prices.Estimate`, once that has been asked for.
        self.estimate: Any = None
        self._serial = _next_serial()
        self.input_dtypes, self.output_dtypes = _numpy_dtypes(self.inputs), _numpy_dtypes(self.outputs)
        written = _elements(self.outputs, None)
        self.elements = written + _elements(self.inputs, None)
        # What fusing it might keep out of memory. A large operand, such as a weight, must be read either way.
        self.fusible_elements = written + _elements(self.inputs, written)
        # What was worked out from the function, by name.
        self.derived: dict[str, Any] = {}

    def __hash__(self) -> int:
        """Programs are remembered by their hashes, and a later kernel may get this one's address."""
        return self._serial

    def loop(self) -> Loop | None:
        if not self._knows_loop:
            self._loop, self._knows_loop = None if self.advisor is None else self.advisor.loop(self), True
        return self._loop

    @property
    def jaxpr(self) -> Any:
        if "jaxpr" not in self.derived:
            self.derived["jaxpr"] = traced(self.function, self.inputs)
        return self.derived["jaxpr"]

    @property
    def key(self) -> str | None:
        """The same in every process for kernels that compute the same. None if the function is the user's."""
        if "key" not in self.derived:
            self.derived["key"] = keys.key_of(
                self.op, self.statics, self.detail, self.inputs, self.outputs, self.device
            )
        key: str | None = self.derived["key"]
        return key

    def __repr__(self) -> str:
        arguments = [*map(repr, self.inputs), *[f"{name}={value!r}" for name, value in self.statics.items()]]
        return f"{self.op}({', '.join(arguments)})"


def _numpy_dtypes(specs: Sequence[Spec]) -> list[Any]:
    return [spec.dtype._numpy for spec in specs]


def _elements(specs: Sequence[Spec], most_of_each: int | None) -> int:
    count = 0
    for spec in specs:
        count += spec.size if most_of_each is None else min(spec.size, most_of_each)
    return count


def abstract(spec: Spec) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(spec.shape, spec.dtype._numpy)


def traced(function: Function, inputs: Sequence[Spec]) -> Any:
    with tracing():
        return jaxpr_of(function, *map(abstract, inputs))
