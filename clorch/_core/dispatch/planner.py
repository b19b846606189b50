"""Builds the plan for a call of an op that has sizes, strides or static arguments which the op has not seen before."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch import inference, rules
from clorch._core.dispatch.advising import OpAdvisor
from clorch._core.dispatch.binding import Binding, Call, is_static, parameter_names
from clorch._core.dispatch.plan import Check, Plan
from clorch._core.dispatch.signature import Role, Signature, as_number, frozen, needs_uint64
from clorch._core.dispatch.traits import Traits
from clorch._core.tensor import formats
from clorch._core.tensor.checks import broadcast_all
from clorch._core.tensor.making import if_tensor
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Layout, Shape, Spec, layout_of, spec_of

_MOST_BINDINGS = 1024
_TOO_MANY_ELEMENTS = 1 << 60
_SCALAR = Role.SCALAR


class Planner:
    def __init__(self, name: str, body: Callable[..., Any], traits: Traits) -> None:
        self.body, self.signature, self.traits = body, Signature(body, name), traits
        self.bindings: dict[Any, Binding] = {}
        # The dtype of a single result, by a key that leaves out how many like tensors a sequence holds.
        self.single_dtypes: dict[Any, list[dtypes.dtype]] = {}

    def plan(self, arguments: tuple[Any, ...]) -> Plan:
        """There is one argument for each parameter."""
        if self.traits.validate is not None:
            self.traits.validate(**dict(zip(self.signature.names, arguments, strict=True)))
        layouts: list[Layout] = []
        call = self._call(arguments, layouts)
        binding, traits = call.binding, self.traits
        outputs = self._result_specs(call, layouts)
        kernel = Kernel(
            self.signature.name,
            call.statics,
            call,
            call.specs,
            outputs,
            binding.device,
            portable=traits.portable,
            detail=binding.detail,
        )
        kernel.advisor = binding.advisor
        visible = outputs[: len(outputs) - traits.residuals]
        if traits.bounds is not None and True in [spec.dtype._category <= dtypes.INTEGRAL for spec in visible]:
            kernel.bounds = rules.bounds_rule(call, traits.bounds)
        if traits.differentiable and binding.derivative is None:
            binding.derivative = rules.derivative(binding)
        strides = traits.strides or (formats.elementwise if traits.pointwise else None)
        results = [layout_of(spec) if strides is None else strides(spec, layouts) for spec in visible]
        plan = Plan(kernel, results, binding.derivative, self._checks(call))
        if binding.returns_several and not (traits.residuals and len(visible) == 1):
            plan.pack = traits.returns or tuple
        if traits.overwrite is not None and not binding.conversions:
            plan.overwrite, kernel.in_place_form = call.overwrite, call.in_place
        return plan

    def _call(self, arguments: tuple[Any, ...], layouts: list[Layout]) -> Call:
        """`layouts` gains those of the tensors that decide the results' strides."""
        statics: dict[str, Any] = {}
        operands: list[Any] = []
        key: list[Any] = [dtypes.default]
        for position, argument in enumerate(arguments):
            if is_static(self.signature, position, argument):
                static = statics[self.signature.names[position]] = frozen(argument)
                key.append(_kind_of_static(static))
            elif isinstance(argument, (tuple, list)):
                key.append(("sequence", *[_kind_of_operand(item) for item in argument]))
                operands += [item for item in argument if item is not None]
            else:
                key.append(_kind_of_operand(argument))
                operands.append(argument)
        binding = self.bindings.get(tuple(key))
        if binding is None:
            if len(self.bindings) >= _MOST_BINDINGS:
                self.bindings.clear()
                self.single_dtypes.clear()
            binding = self.bindings[tuple(key)] = Binding(self.body, self.signature, self.traits, arguments)
            binding.advisor = OpAdvisor(binding)
            binding.family = tuple([_without_repeats(part) for part in key])
        specs: list[Spec] = []
        for slot in binding.slots:
            tensor = if_tensor(operands[len(specs)])
            specs.append(slot.spec if tensor is None else tensor._layout.spec)
            if tensor is not None and slot.role is not _SCALAR:
                layouts.append(tensor._layout)
        return Call(binding, statics, specs)

    def _result_specs(self, call: Call, layouts: list[Layout]) -> list[Spec]:
        binding, shapes = call.binding, self._shapes(call, layouts)
        if shapes is not None and binding.result_dtypes is None and len(shapes) == 1:
            binding.result_dtypes = self.single_dtypes.get(binding.family)
        known = binding.result_dtypes
        if shapes is None or known is None:
            specs = inference.result_specs(call, shapes)
            if shapes is not None:
                binding.result_dtypes = [spec.dtype for spec in specs]
                if not binding.returns_several:
                    self.single_dtypes[binding.family] = binding.result_dtypes
            return specs
        if self.traits.pointwise:
            shapes = shapes * len(known)
        return [spec_of(shape, known[index], binding.device) for index, shape in enumerate(shapes)]

    def _shapes(self, call: Call, layouts: list[Layout]) -> list[Shape] | None:
        if self.traits.pointwise:
            return [broadcast_all([layout.shape for layout in layouts])]
        rule = self.traits.shape
        found = None if rule is None else rule(**call.named(parameter_names(rule), ()))
        shapes = found if found is None or type(found) is list else [found]
        # Only the body can say which error a size past int64 gives.
        return None if shapes and max([math.prod(shape) for shape in shapes]) >= _TOO_MANY_ELEMENTS else shapes

    def _checks(self, call: Call) -> Sequence[Check]:
        checks = [] if self.traits.limits is None else list(rules.limits(call, self.traits.limits))
        if self.traits.check is not None:
            checks.append(rules.check(call, self.traits.check))
        return checks


def _kind_of_static(static: Any) -> Any:
    """Ints are sizes and dims, which decide no dtype."""
    if type(static) is int:
        return ("int",)
    if type(static) is tuple:
        kinds = [_kind_of_static(item) for item in static]
        return ("ints",) if kinds.count(("int",)) == len(kinds) else ("tuple", *kinds)
    return type(static), static


def _without_repeats(part: Any) -> Any:
    return tuple(dict.fromkeys(part)) if type(part) is tuple and part[0] == "sequence" else part


def _kind_of_operand(argument: Any) -> Any:
    tensor = if_tensor(argument)
    if tensor is None:
        return dtypes.uint64 if needs_uint64(argument) else type(as_number(argument))
    return tensor._layout.dtype, id(tensor._layout.device), tensor._layout.spec.ndim
