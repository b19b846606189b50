"""Tells the executors which compiled loops can do an op's kernels, and how many multiplications those take."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch.binding import Binding, Call, parameter_names
from clorch._core.dispatch.signature import Role
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.arrays import summed_to
from clorch._runtime.ir.devices import CPU
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.loops.arrays import MOST_AXES
from clorch._runtime.loops.library import loops

# Where `spare` is among a loop's operands.
_LAST = -1


class Picking:
    """Calls `function` on a kernel's operands. A source is an index, a list of them, or a constant in a tuple."""

    def __init__(self, function: Callable[..., Any], call: Call, places: dict[str, Any]) -> None:
        self.function, self.sources = function, []
        for name in parameter_names(function):
            self.sources.append(places[name] if name in places else (call.named((name,), ())[name],))

    def call(self, operands: list[Any]) -> Any:
        arguments = self.sources[:]
        for index in range(len(arguments)):
            source = arguments[index]
            if type(source) is int:
                arguments[index] = operands[source]
            elif type(source) is tuple:
                arguments[index] = source[0]
            else:
                arguments[index] = [None if place is None else operands[place] for place in source]
        return self.function(*arguments)


class _Forward:
    def __init__(self, picking: Picking, in_programs: bool) -> None:
        self.picking, self.in_programs, self.overwrites = picking, in_programs, _LAST in picking.sources

    def run(self, operands: list[Any]) -> list[Any]:
        returned = self.picking.call(operands)
        return list(returned) if type(returned) is tuple or type(returned) is list else [returned]


class _Backward:
    """Each rule has a picking, whether it returns several gradients, and for each the places of its results."""

    overwrites = False

    def __init__(self, rules: list[tuple[Picking, bool, list[Any]]], kernel: Kernel, in_programs: bool) -> None:
        self.rules, self.outputs, self.in_programs = rules, kernel.outputs, in_programs

    def run(self, operands: list[Any]) -> list[Any]:
        results: list[Any] = [None] * len(self.outputs)
        for picking, is_shared, places in self.rules:
            returned = picking.call(operands)
            for index in range(len(places)):
                self._place(results, places[index], returned[index] if is_shared else returned)
        return results

    def _place(self, results: list[Any], place: Any, grad: Any) -> None:
        if type(place) is int:
            spec = self.outputs[place]
            results[place] = grad if grad.shape == spec.shape else summed_to(grad, spec.shape)
        elif place is not None:
            for index in range(len(place)):
                self._place(results, place[index], grad[index])


class OpAdvisor:
    """For the kernels of one binding."""

    def __init__(self, binding: Binding) -> None:
        self.traits: Any = binding.traits
        self.is_pointwise = binding.traits.pointwise
        self.places = binding.places | {"spare": _LAST}
        self.has_loops = loops is not None and self.traits.loops is not None and _suits_loops(binding)

    def serves(self, call: Call) -> bool:
        if not self.has_loops:
            return False
        # A loop trusts its shapes. The body may accept some that the rule does not know, by broadcasting.
        rule, when = self.traits.shape, self.traits.loops.when
        if not self.is_pointwise and rule(**call.named(parameter_names(rule), ())) is None:
            return False
        return when is None or bool(when(**call.named(parameter_names(when), ())))

    def loop(self, kernel: Kernel) -> Any:
        call: Any = kernel.function
        declared = self.traits.loops
        return (
            _Forward(Picking(declared.forward, call, self.places), _is_in_programs(declared, call))
            if self.serves(call)
            else None
        )

    def multiplications(self, kernel: Kernel) -> int:
        call: Any = kernel.function
        depth = self.traits.depth
        return 0 if depth is None else kernel.outputs[0].size * depth(**call.named(parameter_names(depth), ()))


def _is_in_programs(declared: Any, call: Call) -> bool:
    rule = declared.in_programs
    return rule is not None and rule(**call.named(parameter_names(rule), ()))


def _suits_loops(binding: Binding) -> bool:
    if not binding.slots:
        return False
    traits: Any = binding.traits
    dtype = binding.result or binding.slots[0].spec.dtype
    is_half = dtype is dtypes.bfloat16 and traits.loops.takes_bfloat16
    if binding.device is not CPU or not (dtype is dtypes.float32 or is_half):
        return False
    has_tensor = False
    for slot in binding.slots:
        if slot.spec.ndim > MOST_AXES or slot.spec.dtype.is_complex:
            return False
        if slot.number_type is not None:
            if is_half and traits.rounds_operands and slot.role is Role.OPERAND:
                return False
        elif slot.role is not Role.RAW:
            if slot.spec.dtype is not dtype:
                return False
            has_tensor = True
    return has_tensor


class PullbackAdvisor:
    """For the kernel whose operands are the gradients that are `present`, the `held` operands, and any results."""

    def __init__(self, forward: Any, held: Sequence[int], targets: Sequence[int], present: Sequence[bool]) -> None:
        self.forward, self.held, self.targets, self.present = forward, held, targets, present
        self.is_pointwise = forward.advisor.is_pointwise

    def loop(self, kernel: Kernel) -> Any:
        advisor, call = self.forward.advisor, self.forward.function
        if not isinstance(advisor, OpAdvisor) or not advisor.serves(call) or advisor.traits.loops.gradient is None:
            return None
        declared, binding = advisor.traits.loops, call.binding
        by_names = {binding.signature.names[0]: declared.gradient} if callable(declared.gradient) else declared.gradient
        outputs = {target: place for place, target in enumerate(self.targets)}
        places, rules, covered = self._places(binding), [], set()
        for key, function in by_names.items():
            names = (key,) if isinstance(key, str) else key
            wanted = outputs.keys() & binding.slots_of(names)
            if wanted:
                results = [_renumbered(binding.places.get(name), outputs) for name in names]
                rules.append((Picking(function, call, places), not isinstance(key, str), results))
                covered |= wanted
        return _Backward(rules, kernel, _is_in_programs(declared, call)) if len(covered) == len(outputs) else None

    def _places(self, binding: Binding) -> dict[str, Any]:
        visible, count = len(self.present), sum(self.present)
        grads = [sum(self.present[:index]) if self.present[index] else None for index in range(visible)]
        held = {slot: count + index for index, slot in enumerate(self.held)}
        results = list(range(count + len(held), count + len(held) + len(self.forward.outputs)))
        places = {name: _renumbered(place, held) for name, place in binding.places.items()}
        places["grad"], places["result"] = (grads[0], results[0]) if visible == 1 else (grads, results[:visible])
        places["residuals"] = results[visible:]
        return places

    def multiplications(self, kernel: Kernel) -> int:
        products = min(len(self.targets), 2)
        return products * self.forward.advisor.multiplications(self.forward)


def _renumbered(place: Any, numbers: dict[int, int]) -> Any:
    return [numbers.get(each) for each in place] if type(place) is list else numbers.get(place)
