"""How an op runs on DTensors: on the parts if it has a rule, and otherwise on gathered copies."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

from clorch._core.dispatch.define import entry_of
from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.mutation import require_writable
from clorch._runtime.record.threads import this_thread
from clorch.distributed.tensor import _copies, _on_devices, _parts
from clorch.distributed.tensor._direct import DIRECT
from clorch.distributed.tensor._parts import Passage, follow, from_part, part_of
from clorch.distributed.tensor._placing import Placing, remember, replicated_on
from clorch.distributed.tensor._planning import Plan, described, planned, with_tensors
from clorch.distributed.tensor._rules.elementwise import OPERATORS, is_elementwise
from clorch.distributed.tensor._rules.registry import Function
from clorch.distributed.tensor._rules.views import assign_to_window
from clorch.distributed.tensor._training import RULES

_WRITING = frozenset([*(f"__i{name}__" for name in OPERATORS), "__setitem__"])
# These take a plain tensor as a whole that all ranks have.
_TAKING_PLAIN = frozenset(("copy_", "__getitem__", "__setitem__", "cross_entropy", "nll_loss"))
_SPECIAL = DIRECT | RULES | {"__setitem__": assign_to_window}
_UNKNOWN = object()

_implicit_replications = 0


@contextlib.contextmanager
def implicit_replication() -> Iterator[None]:
    """During the block, ops on DTensors take any plain tensor as one that all ranks have."""
    global _implicit_replications
    _implicit_replications += 1
    try:
        yield
    finally:
        _implicit_replications -= 1


@functools.lru_cache(4096)
def _traits_of(func: Function) -> tuple[Function | None, bool, bool]:
    """What takes it with no plan, whether it writes to its first tensor, and whether a plan may depend on floats."""
    name = func.__name__
    writes = name in _WRITING or (name.endswith("_") and not name.endswith("__"))
    return _SPECIAL.get(name) if entry_of(func) else None, writes, not is_elementwise(func)


def dispatch(func: Function, types: Any, args: Sequence[Any] = (), kwargs: dict[str, Any] | None = None) -> Any:
    kwargs, (special, writes, sees_floats) = kwargs or {}, _traits_of(func)
    if special is not None and (result := special(func, *args, **kwargs)) is not NotImplemented:
        return result
    if kwargs.get("out") is not None:
        return _into(kwargs["out"], func(*args, **{name: each for name, each in kwargs.items() if name != "out"}))
    state = this_thread()
    given: list[Any] = []
    arguments = (tuple(args), kwargs)
    key = func, described(arguments, given, sees_floats), state.grad, state.autocast is None
    leader = next(each for each in given if each._placing is not None)
    operands = [each if each._placing is not None else _taken(func, each, leader) for each in given]
    target = given[0] if writes or kwargs.get("inplace") else None
    if target is not None and target._placing is None:
        return _on_wholes(func, arguments, given, None)
    mesh = leader._placing.mesh
    try:
        plan = mesh._remembered.get(key, _UNKNOWN)
    except TypeError:  # An argument is an array, or the like.
        return _on_wholes(func, arguments, given, target)
    if plan is _UNKNOWN:
        _require_one_mesh(func, operands)
        remember(mesh, key, plan := planned(func, arguments, operands, None if target is None else 0))
    if plan is None:
        return _on_wholes(func, arguments, given, target)
    if type(plan) is not Plan:
        args, kwargs = with_tensors(arguments, iter(operands))
        return plan(*args, **kwargs)
    if target is not None:
        return _writing(target, functools.partial(_write_parts, func, plan, arguments, operands))
    return _on_parts(func, plan, arguments, operands)


def _taken(func: Function, plain: Tensor, leader: Any) -> Any:
    is_whole = plain.numel() == 1 or func.__name__ in _TAKING_PLAIN or leader._placing.mesh._is_local
    if not (is_whole or _implicit_replications):
        raise RuntimeError(
            f"{func.__name__}() got both a DTensor and a plain tensor. Use full_tensor() or distribute_tensor(). A "
            "module that fully_shard was applied to has whole parameters only while it is being called"
        )
    return _parts.replicated(plain, leader)


def _require_one_mesh(func: Function, tensors: Sequence[Any]) -> None:
    meshes = list(dict.fromkeys(each._placing.mesh for each in tensors if each._placing is not None))
    if len(meshes) > 1:
        raise ValueError(f"{func.__name__}() got DTensors of different meshes: {meshes}")


def _into(out: Any, result: Any) -> Any:
    if not isinstance(out, Tensor):
        return tuple(map(_into, out, result))
    if out.shape != result.shape:
        raise RuntimeError(
            f"`out` has shape {list(out.shape)}, and cannot be resized to a DTensor's {list(result.shape)}"
        )
    return out.copy_(result)


def _run(func: Function, plan: Plan, arguments: Any, parts: Sequence[Tensor]) -> Any:
    args, kwargs = with_tensors(arguments, iter(parts))
    if plan.local is None or plan.choice.operands[0].mesh._is_local:
        return func(*args, **kwargs)
    return plan.local(plan.choice, *args, **kwargs)


def _on_parts(func: Function, plan: Plan, arguments: Any, operands: Sequence[Any]) -> Any:
    choice, first = plan.choice, operands[0]
    is_local, has_moved, origin = first._placing.mesh._is_local, choice.operands[0] != first._placing, first._origin
    if plan.is_view and has_moved:
        gathered = _parts.redistributed(first, choice.operands[0])
        origin, first = _copies.Copy(first, gathered), gathered
        operands = [gathered, *operands[1:]]
    passage = Passage(choice.repeated) if choice.repeated and len(choice.results) == 1 else None
    parts = [
        part_of(operand, wanted, gradient, passage)
        for operand, wanted, gradient in zip(operands, choice.operands, choice.gradients, strict=True)
    ]
    result = _run(func, plan, arguments, parts)
    if result is parts[0] and plan.is_view and not has_moved:
        return first
    # PyTorch reshapes across the parts with no gathering.
    is_surprising = (has_moved and plan.local is not None) or any(x._is_surprising for x in operands)
    placings = zip(choice.results, plan.strides, strict=True)

    def distributed(part: Tensor) -> Any:
        placing, strides = next(placings)
        if part._layout.shape != placing.own_shape:
            raise AssertionError(f"{func.__name__}() made a part of {list(part.shape)}, not {list(placing.own_shape)}")
        if not plan.is_view and part._storage is first._storage:  # A part may be a view where the whole is a copy.
            part = part.clone()
        held = _on_devices.constrained_to(part, placing) if is_local and not plan.is_view else part
        tensor = follow(placing.holding(held), part, None, passage)
        tensor._strides, tensor._is_surprising = strides, is_surprising and not is_local and _is_whole(placing)
        if plan.is_view and part._storage is first._storage:
            _make_view(tensor, first, origin)
        return tensor

    return distributed(result) if isinstance(result, Tensor) else trees.mapped_where(Tensor, distributed, result)


def _make_view(view: Any, parent: Any, origin: _copies.Copy | None) -> None:
    view._origin = origin
    if this_thread().grad and view._counter:
        view._viewed, view._seen_version = parent if parent._viewed is None else parent._viewed, view._counter[0]


def _is_whole(placing: Placing) -> bool:
    return bool(placing.shape) and not placing.splits and not placing.terms


def _writing(target: Any, write: Function) -> Any:
    """`write` gets the target's part."""
    state, base = this_thread(), target._viewed
    require_writable(target, tracked=False)
    _parts.bring_up_to_date(target)
    if base is not None and state.grad:
        require_writable(base, tracked=False)
    part = _parts.part_in_base(target) if base is not None and state.grad else part_of(target)
    if target._origin is not None and base is not None:
        require_writable(target._origin.owner, tracked=False)
    write(part)
    _copies.note_write(target)
    if part._base is not None:
        follow(base, part._base)
        target._seen_version = target._counter[0]
    follow(target, part)
    if target._origin is not None:
        target._origin.write_back(is_tracked=part._base is not None)
    return target


def _write_parts(func: Function, plan: Plan, arguments: Any, operands: Sequence[Any], own: Tensor) -> None:
    _, *others = zip(operands, plan.choice.operands, plan.choice.gradients, strict=True)
    parts = [own if each[0] is operands[0] and each[1] == each[0]._placing else part_of(*each) for each in others]
    _run(func, plan, arguments, [own, *parts])


def _on_wholes(func: Function, arguments: Any, given: Sequence[Any], target: Any) -> Any:
    _require_one_mesh(func, given)
    divided = [each for each in given if each._placing is not None]
    mesh = divided[0]._placing.mesh
    if target is not None and target._placing.terms and not mesh._is_local:
        raise RuntimeError(
            f"{func.__name__}() cannot work in place on a DTensor that is {target._placing.placements}. Use the op "
            "that returns a new tensor, or redistribute() first"
        )
    gathered = {
        id(x): x if x._placing == x._placing.whole else _parts.redistributed(x, x._placing.whole) for x in divided
    }
    wholes = {id(each): each if each._placing is None else part_of(gathered[id(each)]) for each in given}
    if target is not None:
        wholes[id(target)] = wholes[id(target)].clone()
    args, kwargs = with_tensors(arguments, iter([wholes[id(each)] for each in given]))
    watches = [(each, gathered[id(each)]._storage.watch()) for each in divided if gathered[id(each)] is not each]
    result = func(*args, **kwargs)
    for source, changes in watches:
        if changes:  # As running statistics are, or a table with a `max_norm`.
            source.data.copy_(gathered[id(source)].detach())
    if target is not None:
        written = _parts.from_whole(wholes[id(target)], target._placing)
        _writing(target, lambda part: part.copy_(part_of(written)))
    originals = {id(wholes[id(each)]): each for each in given}
    is_surprising = not mesh._is_local and any(each._placing.splits or each._is_surprising for each in divided)

    def distributed(whole: Tensor) -> Any:
        if id(whole) in originals:
            return originals[id(whole)]
        tensor = from_part(whole, replicated_on(mesh, whole.shape))
        tensor._take_strides(whole.stride())
        tensor._is_surprising = is_surprising and bool(whole.ndim)
        for source in divided:
            if wholes[id(source)]._storage is whole._storage:
                base = gathered[id(source)]
                _make_view(tensor, base, source._origin if base is source else _copies.Copy(source, base))
        return tensor

    return trees.mapped_where(Tensor, distributed, result)
