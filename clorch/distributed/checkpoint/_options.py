"""The planner and the storage that a call uses. They only hold options, so methods of their own are refused."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any, TypeVar

_T = TypeVar("_T")

# What PyTorch calls on planners, storage and stagers.
_HOOKS = {
    *("set_up_planner", "create_local_plan", "create_global_plan", "finish_plan"),
    *("resolve_data", "lookup_object", "transform_object"),
    *("load_bytes", "resolve_bytes", "resolve_tensor", "commit_tensor", "lookup_tensor", "transform_tensor"),
    *("set_up_storage_writer", "set_up_storage_reader", "prepare_local_plan", "prepare_global_plan"),
    *("write_data", "read_data", "finish", "storage_meta", "read_metadata", "stage"),
}


def standard(given: Any, kind: type[_T]) -> _T:
    """`given`, or for None the default."""
    if given is None:
        return kind()
    if not isinstance(given, kind):
        raise NotImplementedError(f"clorch can only use a {kind.__name__} here, not a {type(given).__name__}")
    owners = (given, *(each for each in type(given).__mro__ if each not in kind.__mro__))
    if hooks := sorted(_HOOKS.intersection(name for owner in owners for name in vars(owner))):
        raise NotImplementedError(
            f"{type(given).__name__} defines {', '.join(hooks)}, which clorch would not call. "
            f"Use a {kind.__name__}, and change the state dict before saving or after loading"
        )
    return given


def storage(given: Any, checkpoint_id: str | os.PathLike[str] | None, kind: Any) -> Any:
    if given is None:
        if not checkpoint_id:
            raise RuntimeError(f"Give the checkpoint's folder as checkpoint_id, or in a {kind.__name__}")
        return kind(checkpoint_id)
    standard(given, kind).reset(checkpoint_id)
    return given


def local_path(path: str | os.PathLike[str]) -> Path:
    if "://" in os.fspath(path):
        raise ValueError(f"A checkpoint must be on a mounted file system, not at {path!r}")
    return Path(path)
