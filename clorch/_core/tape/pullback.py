"""What a kernel's node keeps, and the kernel that turns its outputs' gradients into its operands'."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from clorch._core.dispatch.advising import PullbackAdvisor
from clorch._core.dispatch.plan import Derivative, Plan, Rule
from clorch._core.tape.graph import is_differentiable
from clorch._runtime.ir import half_complex, jaxprs, outlines
from clorch._runtime.ir.arrays import cast, conjugate, summed_to, xp
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Spec, layout_of, spec_of
from clorch._runtime.system.deferred import jax


class Recipe:
    """The backward half of a plan, for the operands that `needs` marks."""

    def __init__(self, plan: Plan, derivative: Derivative, needs: tuple[bool, ...]) -> None:
        self.forward, self.needs = plan, needs
        self.kernel, self.derivative, self.visible = plan.kernel, derivative, len(plan.layouts)
        self.has_residuals = self.visible < len(self.kernel.outputs)
        rules, uncovered = self._split(needs, derivative.rules)
        held = {index for rule in rules for index in rule.reads}
        if uncovered or self.has_residuals:
            held |= set(range(len(needs))) - derivative.linear_in
        self.held_operands = sorted(held)
        self.holds_results = True in [rule.reads_results for rule in rules]
        self.hides_flat_input = derivative.flat_gradient and 0 not in held and not self.holds_results
        checked, self.checks_results = derivative.saves or (held, self.holds_results and not self.has_residuals)
        # Each operand that PyTorch saves, its place among those that are held, and whether new `data` is seen.
        viewed = getattr(derivative.node_kind, "saves_views", ())
        places = {index: place for place, index in enumerate(self.held_operands)}
        self.checked_operands = [(index, places.get(index), index not in viewed) for index in sorted(checked)]
        self._plans: dict[Any, Plan] = {}
        self.node_class: Any = None
        # The plan of the usual pullback, once it has been needed: of all outputs, to every operand, with no graph.
        self.usual: Plan | None = None
        self._without_rules: Recipe | None = None
        self._pushforward: Plan | None = None

    def place_of_result(self, index: int) -> int | None:
        return len(self.held_operands) + index if self.holds_results else None

    def held(self, operands: list[Any], results: list[Any]) -> list[Any]:
        held = [operands[index] for index in self.held_operands]
        if self.holds_results:
            held += results
        return held

    @staticmethod
    def _split(wanted: Sequence[bool], rules: Sequence[Rule]) -> tuple[list[Rule], list[int]]:
        """The rules that give a wanted gradient, and the wanted operands that they leave to `jax.vjp`."""
        used = [rule for rule in rules if True in [wanted[target] for target in rule.targets]]
        covered = {target for rule in used for target in rule.targets}
        return used, [index for index, is_wanted in enumerate(wanted) if is_wanted and index not in covered]

    def plan(self, wanted: tuple[bool, ...], present: tuple[bool, ...], differentiated_again: bool) -> Plan:
        """Its operands are the gradients that are present, the held operands, then the results if they are held."""
        # Residuals are outside the graph, so a rule that reads them would lose their part in higher derivatives.
        use_rules = not (differentiated_again and self.has_residuals)
        key = (wanted, present, use_rules)
        plan = self._plans.get(key)
        if plan is None:
            plan = self._plans[key] = self._build(wanted, present, self.derivative.rules if use_rules else ())
        return plan

    def _build(self, wanted: tuple[bool, ...], present: tuple[bool, ...], all_rules: Sequence[Rule]) -> Plan:
        forward, held = self.kernel, self.held_operands
        rules, uncovered = self._split(wanted, all_rules)
        targets = [index for index, is_wanted in enumerate(wanted) if is_wanted]
        form = (self.derivative.node, present, tuple(held), self.holds_results, tuple(targets), tuple(uncovered))
        pull_back = _Pullback(forward, rules, _Form(*form))
        inputs = pull_back.inputs()
        outputs = [spec_of(forward.inputs[i].shape, forward.inputs[i].dtype, forward.device) for i in targets]
        statics = {"of": forward, "wanted": wanted, "present": present}
        portable, detail = forward.portable and not uncovered, (self.derivative.node, held, uncovered)
        function = half_complex.packing(pull_back, inputs, outputs)
        kernel = Kernel(
            "pullback", statics, function, inputs, outputs, forward.device, portable=portable, detail=detail
        )
        if forward.advisor is not None:
            kernel.advisor = PullbackAdvisor(forward, held, targets, present)
        name = self.derivative.node.removesuffix("0") + "Backward0"
        # JAX makes constants of empty arrays, which would hide what they came from.
        is_flat = self.derivative.flat_gradient or not all(spec.size for spec in (*forward.inputs, *forward.outputs))
        is_readable = not is_flat and function is pull_back  # Packed elements look like integers.
        sources = functools.cache(lambda: jaxprs.sources(kernel.jaxpr)) if is_readable else None
        derivative = Derivative(name, saves=(frozenset(), False), sources=sources, flat_gradient=is_flat)
        return Plan(kernel, [layout_of(spec) for spec in outputs], derivative)

    def for_tangents(self) -> Recipe:
        """A linear op's rule need not be its true transpose, as with `padding_idx`. Its tangents follow its body."""
        if self._without_rules is None and self.derivative.linear_in and self.derivative.rules:
            self._without_rules = Recipe(self.forward, dataclasses.replace(self.derivative, rules=()), self.needs)
        return self._without_rules or self

    def pushforward(self) -> Plan:
        """From a tangent for each operand that is needed, and what is held, to one for each differentiable result.

        It is the pullback's transpose, so forward mode follows PyTorch's rules at kinks with no rules of its own.
        """
        if self._pushforward is None:
            self._pushforward = self._transposed_pullback()
        return self._pushforward

    def _transposed_pullback(self) -> Plan:
        present = tuple(is_differentiable(spec.dtype) for spec in self.kernel.outputs[: self.visible])
        pullback = self.plan(self.needs, present, differentiated_again=True)
        grads = tuple(index < sum(present) for index in range(len(pullback.kernel.inputs)))
        linear = Derivative(self.derivative.node, linear_in=frozenset(range(sum(present))), flat_gradient=True)
        return Recipe(pullback, linear, grads).plan(grads, (True,) * sum(self.needs), differentiated_again=True)


class _Form(NamedTuple):
    node: str
    # For each visible result, whether it has a gradient.
    present: tuple[bool, ...]
    held: tuple[int, ...]
    holds_results: bool
    targets: tuple[int, ...]
    uncovered: tuple[int, ...]


class _Pullback(outlines.Resizable):
    def __init__(self, forward: Any, rules: Sequence[Rule], form: _Form) -> None:
        self.forward, self.rules, self.form = forward, rules, form

    def inputs(self) -> list[Spec]:
        forward, form = self.forward, self.form
        grads = [spec for spec, is_present in zip(forward.outputs, form.present, strict=False) if is_present]
        return grads + [forward.inputs[index] for index in form.held] + list(forward.outputs) * form.holds_results

    def __call__(self, *arrays: Any) -> list[Any]:
        forward, remaining, (_, present, held, _, targets, uncovered) = self.forward, iter(arrays), self.form
        # JAX's complex gradient is the conjugate of PyTorch's.
        grads = [
            conjugate(next(remaining)) if is_present else _zeros(spec) if is_differentiable(spec.dtype) else None
            for is_present, spec in zip(present, forward.outputs, strict=False)
        ]
        operands = [next(remaining) if index in held else None for index in range(len(forward.inputs))]
        results = list(remaining)
        found = dict(zip(uncovered, _vjp(forward, operands, uncovered, grads), strict=True)) if uncovered else {}
        for rule in self.rules:
            found.update(zip(rule.targets, rule.function(forward, grads, operands, results), strict=True))
        return [conjugate(_fit(found[index], forward.inputs[index])) for index in targets]

    def parameters(self) -> outlines.Parameters:
        own = outlines.outline(self.forward)
        return outlines.Parameters((own.form, self.form), own.sizes, own.constants)

    def resized(self, sizes: Iterator[Any], inputs: list[Spec], outputs: list[Spec]) -> tuple[Any, list[Spec]]:
        general = _Pullback(outlines.generalized(self.forward, sizes), self.rules, self.form)
        return general, general.inputs()


def _vjp(forward: Kernel, operands: Sequence[Any], targets: Sequence[int], grads: Sequence[Any]) -> Sequence[Any]:
    primals = [
        _zeros(spec) if operand is None else operand for operand, spec in zip(operands, forward.inputs, strict=True)
    ]
    body = half_complex.without_packing(forward.function)
    with_grad = [index for index, grad in enumerate(grads) if grad is not None]

    def function(*varied: Any) -> list[Any]:
        replaced = dict(zip(targets, varied, strict=True))
        results = body(*[replaced.get(index, primal) for index, primal in enumerate(primals)])
        return [cast(results[index], forward.outputs[index].dtype) for index in with_grad]

    _, pull_back = jax.vjp(function, *[primals[index] for index in targets])
    found: Sequence[Any] = pull_back([grads[index] for index in with_grad])
    return found


def _fit(grad: Any, spec: Spec) -> Any:
    """Undo the broadcasting and the promotion of an operand."""
    return cast(grad if grad.shape == spec.shape else summed_to(grad, spec.shape), spec.dtype)


def _zeros(spec: Spec) -> Any:
    return xp.zeros(spec.shape, half_complex.unpacked_spec(spec).dtype._numpy)
