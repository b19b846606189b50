"""Makes one model of probes that have the same form, with a formula in place of each size and number that varies."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.binding import Call
from clorch._core.tensor.base import Tensor
from clorch._exporting.dimensions import Request
from clorch._exporting.formulas import Formulas, NoFormula, Power
from clorch._exporting.models import Model, Node, Range, Variable, symbols_within
from clorch._exporting.probes import WINDOWS, Probe, Step
from clorch._runtime.ir import dtypes, sizes
from clorch._runtime.ir.arrays import tracing
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import abstract
from clorch._runtime.ir.layout import Spec
from clorch._runtime.system.deferred import jax, jnp

# A tensor made from a list of sizes has no more elements than this.
_MOST_VARYING_ELEMENTS = 8


class NeedsFixedSize(Exception):
    """Its text is the user's line, and what happens there."""


class General:
    def __init__(self, request: Request, probes: Sequence[Probe], ranges: dict[str, Range]) -> None:
        self.probes, self.first = probes, probes[0]
        symbols = symbols_within(ranges)
        self.formulas = Formulas(symbols, [probe.values for probe in probes])
        self.numbers: dict[Variable, list[Any]] = {}
        self.steps: list[tuple[Step, Node]] = []
        graph, state = self.first.graph, self.first.subject.state
        specs = graph.specs_of(graph.arguments)
        shapes = [spec.shape for spec in specs[: len(state)]] + request.at(symbols)
        given = [Variable(self._spec(shape, spec)) for shape, spec in zip(shapes, specs, strict=True)]
        seed = Variable(graph.specs_of([graph.seed])[0])
        self.variables = dict(zip(graph.arguments, given, strict=True)) | {graph.seed: seed}
        self.model = model = Model(
            state=dict(zip(state, given, strict=False)),
            tensors=state,
            arguments=given[len(state) :],
            results=[],
            seed=seed,
            random_line=graph.random_line,
            nodes=[],
            updates={},
            checks=[],
            ranges=ranges,
            result_leaves=self.first.result_leaves,
            result_structure=self.first.result_structure,
        )
        with tracing():
            for steps in zip(*(probe.steps for probe in probes), strict=True):
                self._add(steps)
            line = self.first.line_at(len(self.steps))
            outputs = [self._variable([source] * len(probes), line) for source in graph.outputs]
        count = model.result_leaves.count(Tensor)
        model.results = outputs[:count]
        model.updates = {given[index]: new for index, new in zip(self.first.updated, outputs[count:], strict=False)}
        model.checks = list(zip(outputs[count + len(model.updates) :], self.first.checks, strict=True))

    def _spec(self, shape: Sequence[sizes.Size], like: Spec) -> Spec:
        return Spec(tuple(map(self.formulas.learn, shape)), like.dtype, like.device)

    def _add(self, steps: Sequence[Step]) -> None:
        kernel, _, first_result, line = steps[0]
        inputs = [self._variable(each, line) for each in zip(*(step.operands for step in steps), strict=True)]
        function, outputs = kernel.function, list(kernel.outputs)
        specs = {(step.kernel.inputs, step.kernel.outputs) for step in steps}
        if len(specs) > 1 or any(map(_varies, inputs)) or len({repr(step.kernel.statics) for step in steps}) > 1:
            try:
                function, outputs = self._resized(steps, [each.spec for each in inputs])
            except Exception as error:
                raise NeedsFixedSize(f"{line}\n{kernel.op} needs a fixed size") from error
        node = Node(kernel.op, getattr(function, "statics", kernel.statics), function, inputs, [], line)
        node.outputs += map(Variable, outputs)
        self.variables.update(enumerate(node.outputs, first_result))
        self.model.nodes.append(node)
        self.steps.append((steps[0], node))

    def _resized(self, steps: Sequence[Step], inputs: list[Spec]) -> tuple[Any, list[Spec]]:
        kernels: list[Any] = [step.kernel for step in steps]
        shapes = [
            [*zip(*(spec.shape for spec in specs), strict=True)]
            for specs in zip(*(k.outputs for k in kernels), strict=True)
        ]
        outputs = list(kernels[0].outputs)
        if kernels[0].op in WINDOWS:  # These alone are told their result's shape.
            outputs = [self._spec([*map(self.formulas.of_size, shapes[0])], outputs[0])]
        if isinstance(kernels[0].function, Call):
            calls = [each.function for each in kernels]
            statics = {name: self._static([each.statics[name] for each in calls]) for name in calls[0].statics}
            function = Call(calls[0].binding, statics, inputs)
        else:
            own = zip(*(each.function.parameters().sizes for each in kernels), strict=True)
            function, _ = kernels[0].function.resized(map(self.formulas.of_size, own), inputs, outputs)
        results = jax.eval_shape(lambda *arrays: function(*arrays), *map(abstract, inputs))
        # A body that compares a symbol with `==` is told False, and may have taken the wrong turn.
        if [[*map(self.formulas.samples, result.shape)] for result in results] != shapes:
            raise NoFormula
        return function, [self._spec(result.shape, spec) for result, spec in zip(results, outputs, strict=True)]

    def _static(self, samples: Sequence[Any]) -> Any:
        first = samples[0]
        if all(repr(each) == repr(first) for each in samples):
            return first
        if type(first) is int:
            return self.formulas.of_size(tuple(samples))
        if not isinstance(first, tuple | list):
            raise NoFormula
        return _like(first, [*map(self._static, zip(*samples, strict=True))])

    def _variable(self, operands: Sequence[Any], line: str) -> Variable:
        """From what an operand is in each probe."""
        source = operands[0]
        if type(source) is not int:
            return self._constant(operands, line)
        if source not in self.variables:
            self.variables[source] = self._constant([probe.graph.constants[source] for probe in self.probes], line)
        return self.variables[source]

    def _constant(self, arrays: Sequence[np.ndarray[Any, Any]], line: str) -> Variable:
        first = arrays[0]
        spec = Spec(first.shape, dtypes.of(first), CPU)
        if all(each.shape == first.shape and each.tobytes() == first.tobytes() for each in arrays):
            return Variable(spec, first)
        try:
            if any(each.shape != first.shape for each in arrays):
                return self._filled(arrays, spec, line)
            if first.size > _MOST_VARYING_ELEMENTS:
                raise NoFormula
            formulas = [self._formula(each) for each in zip(*(array.ravel().tolist() for array in arrays), strict=True)]
        except NoFormula:
            raise NeedsFixedSize(f"{line}\nit uses data that Python computed from a size") from None

        def function() -> list[Any]:
            value = [each.of(lambda size: jnp.float64(size)) if type(each) is Power else each for each in formulas]
            return [jnp.stack([jnp.asarray(each).astype(first.dtype) for each in value]).reshape(first.shape)]

        made = Variable(spec)
        self.numbers[made] = formulas
        self.model.nodes.append(Node("sizes", {"formulas": formulas}, function, [], [made], line))
        return made

    def _filled(self, arrays: Sequence[np.ndarray[Any, Any]], like: Spec, line: str) -> Variable:
        """A constant whose shape varies, and whose elements are all one number."""
        numbers = np.unique(np.concatenate([np.unique(each) for each in arrays]))
        if len(numbers) > 1 or any(each.ndim != like.ndim for each in arrays):
            raise NoFormula
        shape = [*map(self.formulas.of_size, zip(*(each.shape for each in arrays), strict=True))]
        made, fill = Variable(self._spec(shape, like)), numbers[0] if len(numbers) else 0
        self.model.nodes.append(Node("filled", {}, lambda: [jnp.full(shape, fill, numbers.dtype)], [], [made], line))
        return made

    def _formula(self, numbers: tuple[Any, ...]) -> Any:
        if len(set(numbers)) == 1:
            return numbers[0]
        if type(numbers[0]) not in (int, float):
            raise NoFormula
        return self.formulas.of_float(numbers) if type(numbers[0]) is float else self.formulas.of_size(numbers)

    def departure(self, probe: Probe) -> str | None:
        """The first line at which a probe does other work than this model does at its sizes."""
        skipped = () if probe.forms == self.first.forms else WINDOWS
        ours = [pair for pair in self.steps if pair[1].op not in skipped]
        theirs = [step for step in probe.steps if step.kernel.op not in skipped]
        for (sample, node), step in zip(ours, theirs, strict=False):
            if not self._agrees(sample, node, step, probe):
                return step.line
        if len(ours) != len(theirs):
            return max([step for step, _ in ours], theirs, key=len)[min(len(ours), len(theirs))].line
        shapes = [_shape_at(each, probe.values) for each in (*self.model.results, *self.model.updates.values())]
        is_same = shapes == [spec.shape for spec in probe.graph.specs_of(probe.graph.outputs[: len(shapes)])]
        return None if is_same and probe.result_leaves == self.model.result_leaves else probe.line_at(len(probe.steps))

    def _agrees(self, sample: Step, node: Node, step: Step, probe: Probe) -> bool:
        if (node.op, node.line, len(node.inputs)) != (step.kernel.op, step.line, len(step.operands)):
            return False
        shapes = [_shape_at(each, probe.values) for each in (*node.inputs, *node.outputs)]
        if shapes != [spec.shape for spec in (*step.kernel.inputs, *step.kernel.outputs)]:
            return False
        if isinstance(node.function, Call) and isinstance(step.kernel.function, Call):
            expected = {name: _static_at(each, probe.values) for name, each in node.statics.items()}
            if repr(expected) != repr(
                {name: _static_at(each, {}) for name, each in step.kernel.function.statics.items()}
            ):
                return False
        state = self.first.graph.arguments[: len(self.model.state)]
        for variable, before, now in zip(node.inputs, sample.operands, step.operands, strict=True):
            if not isinstance(now, int):
                if not _is_close(self._numbers_at(variable, probe.values), now):
                    return False
            elif type(before) is int and before in state and now in state and before != now:
                return False
        return True

    def _numbers_at(self, variable: Variable, values: Mapping[str, int]) -> Any:
        def at(size: Any) -> Any:
            return size if type(size) is float else sizes.evaluated(size, values)

        if variable in self.numbers:
            return [each.of(at) if type(each) is Power else at(each) for each in self.numbers[variable]]
        return None if variable.array is None else variable.array.ravel().tolist()


def _like(original: Sequence[Any], items: list[Any]) -> Any:
    return original._make(items) if hasattr(original, "_make") else tuple(items)


def _static_at(static: Any, values: Mapping[str, int]) -> Any:
    if isinstance(static, tuple | list):
        return [_static_at(each, values) for each in static]
    return sizes.evaluated(static, values) if jax.export.is_symbolic_dim(static) else static


def _varies(variable: Variable) -> bool:
    return any(map(sizes.is_symbolic, variable.spec.shape))


def _shape_at(variable: Variable, values: Mapping[str, int]) -> tuple[int, ...]:
    return tuple(sizes.evaluated(size, values) for size in variable.spec.shape)


def _is_close(expected: Any, found: np.ndarray[Any, Any]) -> bool:
    if expected is None or len(expected) != 1:
        return False
    number = found.item()
    return repr(expected[0]) == repr(number) or (
        type(number) is float and math.isclose(expected[0], number, rel_tol=1e-5)
    )
