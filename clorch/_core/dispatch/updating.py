"""The in-place form of an op."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch import destinations
from clorch._core.dispatch.apply import host_array, runs_at_once
from clorch._core.dispatch.calls import Entry, Function, Planned, called, carried_out, not_a_tensor
from clorch._core.dispatch.destinations import Form, require_no_overlap, tensor_operands, without_autocast
from clorch._core.tape.graph import forget_view_hooks, refresh_view
from clorch._core.tape.node import next_sequence_number
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import if_tensor
from clorch._core.tensor.mutation import assign, before_shared_update, forgive_overwriting, require_writable
from clorch._runtime.execute.cold import run_check, run_kernel
from clorch._runtime.ir.arrays import with_numpy
from clorch._runtime.memory.windows import host_window
from clorch._runtime.record.threads import ThreadState

# The in-place ops that accept a tensor whose elements repeat, as after `expand`, and what they then do.
on_expanded: dict[str, Function] = {}


class InPlace(Entry):
    """Writes the result of `body`, whose entry is `inner`, to the first argument."""

    def __init__(self, inner: Entry, body: Function, forms: Form) -> None:
        Entry.__init__(self, body, forms & ~Form.OUT)
        self.inner = inner
        self.name = body.__name__ + "_"
        self.is_selective = bool(forms & (Form.SEPARATE_TARGET | Form.ANY_TARGET | Form.FILLS))

    def run(self, state: ThreadState, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not args and "input" in kwargs:
            args = (kwargs.pop("input"),)
        target = if_tensor(args[0]) if args else None
        if target is None:
            raise not_a_tensor(self.name, "input", args[0] if args else None)
        if not target._layout.dense and target._layout.is_expanded and self.name in on_expanded:
            return called(on_expanded[self.name], args, kwargs)
        if target._storage.shared is not None:
            before_shared_update(args[1:])
        if target._base is not None and target._node is not None and target._unwritable_because is None:
            forget_view_hooks(target)
        with target._storage.lock():
            self._update(state, target, args, kwargs)
        return target

    def _update(self, state: ThreadState, target: Tensor, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        since, others, earlier = next_sequence_number(), args[1:], None
        may_overlap = _may_overlap(target, others) or (kwargs and _may_overlap(target, list(kwargs.values())))
        if self.is_selective and target._storage.shared is not None:
            earlier = target.clone()
            args = (earlier, *others)
        if state.autocast is not None:
            result = without_autocast(self.body, args, kwargs)
        elif (planned := self.inner.planned(state, args, kwargs)) is None:
            result = called(self.body, args, kwargs)
        elif may_overlap or not _is_best_done_in_place(state, target, planned):
            result = carried_out(state, planned)
        else:
            return _overwrite(state, target, planned)
        if may_overlap:
            require_no_overlap(target, tensor_operands(others, kwargs), self.forms)
        stored = destinations.fitted(result, target)
        assign(target, stored, earlier)
        if stored._node is not None:
            forgive_overwriting(target, result, stored._node, since)


def _may_overlap(target: Tensor, arguments: Sequence[Any]) -> bool:
    for argument in arguments:
        tensor = if_tensor(argument)
        if isinstance(argument, (tuple, list)) if tensor is None else tensor._storage is target._storage:
            return True
    return False


def _is_best_done_in_place(state: ThreadState, target: Tensor, planned: Planned) -> bool:
    """Whether the op runs at once, and would otherwise write a part of a storage through a tensor of its own."""
    plan, operands = planned
    layout, storage = target._layout, target._storage
    if state.transforms or storage.shared is not None or storage.sharding is not None or layout.flipped:
        return False
    if len(plan.kernel.outputs) != 1 or plan.kernel.outputs[0] is not layout.spec or operands[0] is not target:
        return False
    if not layout.spec.size or (layout.spec.nbytes == storage.layout.spec.nbytes and plan.overwrite is None):
        return False
    for operand in operands:
        tensor = if_tensor(operand)
        if tensor is not None:
            refresh_view(tensor)
            if (tensor._requires_grad and state.grad) or tensor._storage.value.data is None:
                return False
    return runs_at_once(state, plan, operands)


def _overwrite(state: ThreadState, target: Tensor, planned: Planned) -> None:
    plan, operands = planned
    require_writable(target, False)
    arrays = [None if operand is target else host_array(state, operand) for operand in operands]
    flat = target._storage.open_for_writing()
    window = arrays[0] = host_window(flat, target._layout, target._offset)
    for check, reads in plan.checks:
        run_check(check, [arrays[index] for index in reads])
    if plan.overwrite is None:
        window[...] = run_kernel(plan.kernel, arrays)[0]
    else:
        with_numpy(plan.overwrite, arrays)
    target._storage.note_written(flat)
    if target._counter is not None:
        target._counter[0] += 1
