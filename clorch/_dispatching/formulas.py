"""Applies the rules in `gradients.py` to one call."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._dispatching.calls import Call, tensors_in
from clorch._dispatching.fallbacks import Rerun
from clorch._dispatching.functions import parameters
from clorch._dispatching.gradients import RULES, Rules
from clorch._runtime.ir import dtypes

_FACTS: dict[str, Callable[[Tensor], Any]] = {
    "shape": lambda tensor: list(tensor.shape),
    "dtype": lambda tensor: tensor.dtype,
    "place": lambda tensor: (tensor._layout, tensor._offset),
}


class _Slot(int):
    """A tensor's position among those of the call."""


def formula_for(call: Call) -> Formula | None:
    op, named = call.op, call.named()
    pure = op._opname.removesuffix("_")
    keys = (op._opname, f"{pure}.{op._overloadname}", pure) if op.namespace == "aten" else ()
    rules = next((RULES[key] for key in keys if key in RULES), None)
    covered = {name for key in rules or () for name in (key if isinstance(key, tuple) else [key])}
    for name, value in named.items():
        is_complex = isinstance(value, complex) or (isinstance(value, dtypes.dtype) and value.is_complex)
        if is_complex or any(
            each.is_complex() or (each.requires_grad and name not in covered) for each in tensors_in(value)
        ):
            return None
    return None if rules is None or named.get("sparse") else Formula(call, rules)


class Formula(Rerun):
    """It keeps the tensors that its rules read. Forward mode still runs the operator again."""

    def __init__(self, call: Call, rules: Rules) -> None:
        super().__init__(call)
        tensors = call.tensors()
        self.named = call.with_tensors([*map(_Slot, range(len(tensors)))]).named()
        self.rules = {
            key: rule for key, rule in rules.items() if any(tensors[slot].requires_grad for slot in self._slots(key))
        }
        self.read = {name for rule in self.rules.values() for name in parameters(rule)}
        self.inputs_read = sorted(slot for name in self.read & self.named.keys() for slot in self._slots(name))
        self.takes_zeros = "grads" in self.read
        self.facts: dict[str, Any] = {}
        for name, value in call.named().items():
            self._note_facts(name, value)

    def _slots(self, key: Any) -> list[int]:
        values = [self.named.get(name) for name in (key if isinstance(key, tuple) else [key])]
        return [leaf for leaf in trees.leaves(values) if isinstance(leaf, _Slot)]

    def _note_facts(self, name: str, value: Any) -> None:
        for fact, find in _FACTS.items():
            if f"{name}_{fact}" in self.read:
                self.facts[f"{name}_{fact}"] = trees.mapped_where(Tensor, find, value)

    def results_read(self, outputs: Sequence[Tensor]) -> Sequence[Tensor]:
        self._note_facts("result", outputs[0] if outputs else None)
        return outputs[1:] if "others" in self.read else outputs if self.read & {"result", "results"} else ()

    def pulled(self, saved: Sequence[Tensor], grads: list[Any], wanted: list[bool]) -> Any:
        if "grad" in self.read and any(grad is not None for grad in grads[1:]):
            raise NotImplementedError(f"When it is dispatched, {self.op} has a gradient through its first result only")
        inputs, results = dict(zip(self.inputs_read, saved, strict=False)), saved[len(self.inputs_read) :]
        named = trees.mapped_where(_Slot, inputs.get, self.named)
        known = (
            named | self.facts | {"grad": grads[0], "grads": grads, "results": results, "arguments": [*named.values()]}
        )
        known["result"], known["others"] = results[0] if results else None, results
        found: list[Any] = [None] * len(wanted)
        for key, rule in self.rules.items():
            if isinstance(key, tuple):
                known["wanted"] = [any(wanted[slot] for slot in self._slots(name)) for name in key]
            returned = rule(**{name: known[name] for name in parameters(rule) if name in known})
            for name, grad in zip(key, returned, strict=True) if isinstance(key, tuple) else [(key, returned)]:
                for slot, each in zip(self._slots(name), grad if isinstance(grad, list) else [grad], strict=False):
                    found[slot] = each if wanted[slot] else None
        return found
