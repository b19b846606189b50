"""A program as a JAX function: its donated inputs, its other inputs, and then one array of scalars for each dtype."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime.execute import spread_forms, spreading, strict, xla_threads
from clorch._runtime.ir import devices, dtypes
from clorch._runtime.ir.arrays import tracing
from clorch._runtime.ir.layout import spec_of
from clorch._runtime.ir.numerics import Numerics
from clorch._runtime.ir.program import Program, evaluate, scalar_specs, single
from clorch._runtime.system.deferred import jax


class Lowering:
    def __init__(self, program: Program, settings: Numerics) -> None:
        self.program, self.settings, self.device = program, settings, program.steps[0][0].device
        self.scalar_positions: dict[Any, list[int]] = {}
        for position, spec in enumerate(scalar_specs(program)):
            self.scalar_positions.setdefault(spec.dtype, []).append(position)
        self.scalar_positions.setdefault(dtypes.float32, []).append(-1)  # The zero that `strict` needs.
        self.order = [*program.donated, *sorted(set(range(len(program.inputs))) - set(program.donated))]
        self.specs = [program.inputs[index] for index in self.order]
        self.host_inputs = [at for at, spec in enumerate(self.specs) if spec.device is not self.device]
        self.specs += [spec_of((len(found),), dtype, self.device) for dtype, found in self.scalar_positions.items()]

    def arguments(self, inputs: Sequence[Any], scalars: Sequence[Any]) -> list[Any]:
        arguments, scalars = [inputs[index] for index in self.order], [*scalars, 0.0]
        for position in self.host_inputs:
            arguments[position] = np.asarray(arguments[position])
        for dtype, positions in self.scalar_positions.items():
            arguments.append(np.array([scalars[position] for position in positions], dtype._numpy))
        return arguments

    def lowered(self, target: Any, platform: str | None = None) -> Any:
        """For one JAX device, or for another `platform` in its place. A CPU's program returns one more array."""
        try:
            return self._lowered(target, platform)
        except NotImplementedError as error:
            for kernel in dict.fromkeys(step[0] for step in self.program.steps):
                try:
                    Lowering(single(kernel), self.settings)._lowered(target, platform)
                except NotImplementedError:
                    name = kernel.statics["of"].op + "'s gradient" if kernel.op == "pullback" else kernel.op
                    raise NotImplementedError(
                        f"{name} cannot run on a {platform or target.platform} device. Use the CPU for it. {error}"
                    ) from None
            raise

    def _lowered(self, target: Any, platform: str | None) -> Any:
        sharding, is_on_cpu = devices.sharding_on(target), (platform or target.platform) == "cpu"
        function = functools.partial(self._traced, strict.apply, is_on_cpu, is_on_cpu)
        # A stored program would not say which arguments had been dropped as unused.
        jitted = jax.jit(
            function, donate_argnums=range(len(self.program.donated)), out_shardings=sharding, keep_unused=True
        )
        with tracing(self.settings):
            traced = jitted.trace(
                *(jax.ShapeDtypeStruct(s.shape, s.dtype._numpy, sharding=sharding) for s in self.specs)
            )
            return traced.lower(lowering_platforms=None if platform is None else (platform,))

    def lowered_for_several(self, placement: spreading.Placement, is_on_cpu: bool) -> Any:
        with tracing(self.settings):
            function = functools.partial(self._traced, spread_forms.apply, is_on_cpu, False)
            return placement.lower(function, self.program, self.order, self.specs, is_on_cpu)

    def _traced(self, apply: Any, is_on_cpu: bool, calls_loops: bool, *arguments: Any) -> list[Any]:
        count = len(self.order)
        inputs = dict(zip(self.order, arguments[:count], strict=True))
        scalars = {
            position: jax.lax.index_in_dim(packed, index, keepdims=False)
            for packed, positions in zip(arguments[count:], self.scalar_positions.values(), strict=True)
            for index, position in enumerate(positions)
        }
        mark = [xla_threads.beginning()] if is_on_cpu else []
        with strict.compiling(zero=scalars.pop(-1), calls_loops=calls_loops):
            return evaluate(self.program, _in_order(inputs), _in_order(scalars), apply) + mark


def _in_order(by_position: dict[int, Any]) -> list[Any]:
    return [by_position[position] for position in range(len(by_position))]
