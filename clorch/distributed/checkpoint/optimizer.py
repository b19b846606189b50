"""Loads an optimizer's state with no optimizer at hand."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from clorch.distributed.checkpoint import _options
from clorch.distributed.checkpoint._leaves import nested
from clorch.distributed.checkpoint._stored import Entry, Stored
from clorch.distributed.checkpoint._team import Team
from clorch.distributed.checkpoint.default_planner import DefaultLoadPlanner
from clorch.distributed.checkpoint.filesystem import FileSystemReader
from clorch.distributed.checkpoint.state_dict_loader import load_with, placeholder

__all__ = ["load_sharded_optimizer_state_dict"]


def load_sharded_optimizer_state_dict(
    model_state_dict: Mapping[str, Any],
    optimizer_key: str,
    storage_reader: FileSystemReader,
    planner: DefaultLoadPlanner | None = None,
) -> dict[str, Any]:
    """`{optimizer_key: state dict}`. State that has the shape of its parameter is placed as that is."""

    def target(entry: Entry) -> Any:
        return placeholder(entry, model_state_dict.get(str(entry.steps[2])) if len(entry.steps) > 2 else None)

    def targets(stored: Stored) -> dict[str, Any]:
        if found := {key: target(entry) for key, entry in stored.entries.items() if entry.steps[0] == optimizer_key}:
            return found
        known = sorted({str(entry.steps[0]) for entry in stored.entries.values()})
        raise KeyError(f"{stored.folder} has no {optimizer_key!r}. It holds {known[:8]}")

    reader = _options.storage(storage_reader, None, FileSystemReader)
    flat, stored = load_with(Team("load", None, False), reader, _options.standard(planner, DefaultLoadPlanner), targets)
    state = nested((stored.entries[key].steps, value) for key, value in flat.items())
    if "param_groups" in state[optimizer_key]:  # An empty dict is not saved.
        state[optimizer_key].setdefault("state", {})
    return state
