"""`load`. Every rank reads and checks all that it needs before any changes its state dict."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Callable, Collection, Mapping, MutableMapping
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty, empty_like
from clorch._runtime.ir import devices
from clorch._runtime.observe import callsite
from clorch._runtime.record import capture
from clorch.distributed.checkpoint import _options, _parts
from clorch.distributed.checkpoint._leaves import Leaf, key_of, leaves_of, nested, walk
from clorch.distributed.checkpoint._stored import TENSOR, Entry, Stored
from clorch.distributed.checkpoint._team import Team
from clorch.distributed.checkpoint.default_planner import DefaultLoadPlanner, _EmptyStateDictLoadPlanner
from clorch.distributed.checkpoint.filesystem import FileSystemReader
from clorch.distributed.checkpoint.stateful import Stateful
from clorch.distributed.tensor import DTensor

__all__ = ["load", "load_state_dict"]

_MOST_KEYS_SHOWN = 8


def placeholder(entry: Entry, like: Any = None) -> Any:
    """What loads as the whole of an entry, or placed as `like` if that is a DTensor of its shape."""
    if entry.kind != TENSOR:
        return None
    if not (isinstance(like, DTensor) and tuple(like.shape) == entry.arrays[0].shape):
        return empty(entry.arrays[0].shape, dtype=entry.arrays[0].dtype, device=devices.META)
    part = empty_like(_parts.local(like), dtype=entry.arrays[0].dtype, device=devices.META)
    return DTensor.from_local(part, like.device_mesh, like.placements, shape=like.shape, stride=like.stride())


def _make_room_for_optimizers(stored: Stored, state: Mapping[Any, Any]) -> None:
    """The first FSDP gives a new optimizer's empty state a record of how its parameters are placed."""
    for leaf in [leaf for leaf in walk(state) if hasattr(leaf.value, "_placed_like")]:
        likes, depth = leaf.value._placed_like, len(leaf.steps)
        under = [each for each in stored.entries.values() if each.steps[:depth] == leaf.steps and each.steps[depth:]]
        leaf.put(nested((each.steps[depth:], placeholder(each, likes.get(each.steps[depth]))) for each in under))


def _placeholders(stored: Stored, keys: Collection[str] | None) -> dict[str, Any]:
    def is_chosen(entry: Entry) -> bool:
        return keys is None or any(key_of(entry.steps[: end + 1]) in keys for end in range(len(entry.steps)))

    return {key: placeholder(entry) for key, entry in stored.entries.items() if is_chosen(entry)}


def _matched(stored: Stored, state: Mapping[Any, Any], planner: DefaultLoadPlanner) -> dict[str, Leaf]:
    leaves = leaves_of(state, planner.flatten_state_dict)
    if not planner.allow_partial_load and (missing := [key for key in leaves if key not in stored.entries]):
        raise RuntimeError(
            f"Missing key in checkpoint: {', '.join(missing[:_MOST_KEYS_SHOWN])} ({len(missing)} in all). "
            f"The keys of {stored.folder} begin with {list(stored.entries)[:_MOST_KEYS_SHOWN]}. "
            "To leave what it lacks as it is, pass planner=DefaultLoadPlanner(allow_partial_load=True)"
        )
    leaves = {key: leaf for key, leaf in leaves.items() if key in stored.entries}
    for key, leaf in leaves.items():
        if stored.entries[key].kind == TENSOR:
            shape, target = list(stored.entries[key].arrays[0].shape), leaf.value
            if not _parts.is_dense(target):
                raise ValueError(f"{key!r} was saved as a tensor, so it cannot load into a {type(target).__name__}")
            if list(target.shape) != shape:
                raise ValueError(f"Size mismatch for {key!r}: it was saved as {shape}, and is {list(target.shape)} now")
    _warn_of_empty_dicts(stored, state, planner)
    return leaves


def _warn_of_empty_dicts(stored: Stored, state: Mapping[Any, Any], planner: DefaultLoadPlanner) -> None:
    found = [leaf for leaf in walk(state) if isinstance(leaf.value, Mapping)] if planner.flatten_state_dict else []
    if found:
        filled = {entry.steps[:end] for entry in stored.entries.values() for end in range(len(entry.steps))}
        if keys := [key_of(leaf.steps) for leaf in found if leaf.steps in filled]:
            callsite.warn(
                f"{keys[:_MOST_KEYS_SHOWN]} are empty dicts, so what the checkpoint has under them is not loaded. "
                "For a new optimizer, load into what get_optimizer_state_dict() gives"
            )


def _read(stored: Stored, leaves: Mapping[str, Leaf]) -> list[tuple[Leaf, Any, Entry]]:
    """For each leaf, its new value, or for a tensor the arrays of this process's boxes."""
    found, requests, homes = [], [], []
    for key, leaf in leaves.items():
        entry = stored.entries[key]
        if entry.kind != TENSOR:
            found.append((leaf, stored.value(key), entry))
        elif not _parts.is_outside(leaf.value):
            found.append((leaf, {}, entry))
            for box in _parts.wanted(leaf.value):
                requests.append((entry.arrays[0], box))
                homes.append((found[-1][1], box))
    for (arrays, box), array in zip(homes, stored.read(requests), strict=True):
        arrays[box] = array
    return found


def _put(leaf: Leaf, found: Any, entry: Entry, undo: contextlib.ExitStack[Any]) -> None:
    target = leaf.value
    if entry.kind == TENSOR:
        found = _parts.assembled(target, found, entry.arrays[0].dtype)
        if not target.is_meta:
            _overwrite(_parts.local(target), found, undo)
            return
        found = _parts.made_real(target, found)
    leaf.put(found)
    undo.callback(leaf.put, target)


def _overwrite(part: Tensor, found: Tensor, undo: contextlib.ExitStack[Any]) -> None:
    # On the CPU this copies nothing. An accelerator may have no room for the old contents.
    old = part.to(devices.CPU, copy=True)
    part.copy_(found)
    undo.callback(part.copy_, old)


def _put_back(target: Stateful, state: Any) -> None:
    with contextlib.suppress(Exception):  # The first error is the one to tell.
        target.load_state_dict(state)


def load_with(
    team: Team, reader: FileSystemReader, planner: DefaultLoadPlanner, state_for: Callable[[Stored], dict[Any, Any]]
) -> tuple[dict[Any, Any], Stored]:
    """Load into the dict that `state_for` makes, and into the Stateful objects among its values."""
    capture.refuse("loads a checkpoint. Do that outside the function")
    state: dict[Any, Any] = {}
    objects: dict[Any, Stateful] = {}
    found: list[tuple[Leaf, Any, Entry]] = []
    opened: list[Stored] = []

    def read() -> tuple[str, str]:
        opened.append(stored := reader._open())
        state.update(state_for(stored))
        # In one order on all ranks, since their methods may run collectives.
        objects.update((key, state[key]) for key in sorted(state, key=str) if isinstance(state[key], Stateful))
        state.update({key: each.state_dict() for key, each in objects.items()})
        _make_room_for_optimizers(stored, state)
        found.extend(_read(stored, _matched(stored, state, planner)))
        return str(stored.folder), stored.save_id

    def fill() -> None:
        if len(dict(saves)) < len(saves):
            raise RuntimeError(f"The ranks found different checkpoints in {reader.path}. Was it saved to meanwhile?")
        found.reverse()
        while found:
            _put(*found.pop(), undo)

    def hand_over() -> None:
        for key, target in objects.items():
            reloads.callback(_put_back, target, state[key])
        for key, target in objects.items():
            target.load_state_dict(state[key])

    saves = set(team.step("reading", read))
    with contextlib.ExitStack() as reloads, contextlib.ExitStack() as undo:
        team.step("filling the state dict", fill)
        team.step("calling load_state_dict", hand_over)
        undo.pop_all()
        reloads.pop_all()
    return state | objects, opened[0]


def _load_state_dict(
    state_dict: MutableMapping[str, Any],
    storage_reader: FileSystemReader,
    process_group: Any = None,
    coordinator_rank: int = 0,
    no_dist: bool = False,
    planner: DefaultLoadPlanner | None = None,
) -> None:
    team = Team("load", process_group, no_dist, coordinator_rank)
    reader = _options.storage(storage_reader, None, FileSystemReader)
    planner = _options.standard(planner, DefaultLoadPlanner)
    if not isinstance(planner, _EmptyStateDictLoadPlanner):
        state_dict.update(load_with(team, reader, planner, lambda stored: dict(state_dict))[0])
        return
    if state_dict:
        raise AssertionError("This planner fills an empty state dict, and this one has keys")
    flat, stored = load_with(team, reader, planner, functools.partial(_placeholders, keys=planner.keys))
    state_dict.update(nested((stored.entries[key].steps, value) for key, value in flat.items()))


def load(
    state_dict: MutableMapping[str, Any],
    storage_reader: FileSystemReader | None = None,
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    planner: DefaultLoadPlanner | None = None,
    process_group: Any = None,
    no_dist: bool = False,
) -> None:
    """Fill the tensors of `state_dict` in place, and replace its other values. If this fails, they are untouched."""
    reader = _options.storage(storage_reader, checkpoint_id, FileSystemReader)
    _load_state_dict(state_dict, reader, process_group, no_dist=no_dist, planner=planner)


def load_state_dict(
    state_dict: MutableMapping[str, Any],
    storage_reader: FileSystemReader,
    process_group: Any = None,
    coordinator_rank: int = 0,
    no_dist: bool = False,
    planner: DefaultLoadPlanner | None = None,
) -> None:
    callsite.warn("`load_state_dict` is deprecated. Use `load`", FutureWarning)
    _load_state_dict(state_dict, storage_reader, process_group, coordinator_rank, no_dist, planner)


def _load_state_dict_from_keys(
    keys: Collection[str] | str | None = None,
    *,
    checkpoint_id: str | os.PathLike[str] | None = None,
    storage_reader: FileSystemReader | None = None,
    process_group: Any = None,
) -> dict[str, Any]:
    state: dict[str, Any] = {}
    planner = _EmptyStateDictLoadPlanner({keys} if isinstance(keys, str) else keys)
    load(state, storage_reader, checkpoint_id=checkpoint_id, planner=planner, process_group=process_group)
    return state
