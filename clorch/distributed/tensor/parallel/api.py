"""Applies a plan of styles to a module."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from clorch.distributed.device_mesh import DeviceMesh, _mesh_resources
from clorch.distributed.tensor.parallel.style import ParallelStyle
from clorch.nn.modules.module import Module

__all__ = ["parallelize_module"]


def parallelize_module(
    module: Module,
    device_mesh: DeviceMesh | None = None,
    parallelize_plan: ParallelStyle | Mapping[str, ParallelStyle] | None = None,
    *,
    src_data_rank: int | None = 0,
) -> Module:
    """Divide `module` in place over a mesh of one dimension, by default that of the enclosing `with mesh:`.

    The plan is a style for the module itself, or a style for each of some paths such as `"layers.*.attention.w[qkv]"`.
    The weights are those of the mesh's rank `src_data_rank`. With None, each rank takes a part of its own.
    """
    mesh = device_mesh or _mesh_resources.get_current_mesh()
    if not isinstance(mesh, DeviceMesh):
        raise TypeError(f"parallelize_module() takes a DeviceMesh and then a plan, but got a {type(mesh).__name__}")
    result = module
    for target, style, path in _steps(module, parallelize_plan, ""):
        if isinstance(style, ParallelStyle):
            style.src_data_rank = src_data_rank
            applied = style._apply(target, mesh)
            result = applied if style is parallelize_plan else result
        elif target is None:
            warnings.warn(f"The plan names {path!r}, but no submodule matches that, so it is skipped", stacklevel=2)
        else:
            warnings.warn(f"There is no parallelize_plan for {path or 'the module'}, so it stays whole", stacklevel=2)
    return result


def _steps(module: Module, plan: Any, path: str) -> Iterator[tuple[Any, ParallelStyle | None, str]]:
    """Each module with its style and its path. A path that matches nothing has neither."""
    if plan is None or isinstance(plan, ParallelStyle):
        yield module, plan, path
        return
    if not isinstance(plan, Mapping):
        raise TypeError(f"A plan is a ParallelStyle, or a dict from paths to styles, not a {type(plan).__name__}")
    for pattern, inner in plan.items():
        if not isinstance(pattern, str):
            raise TypeError(f"The keys of a plan are paths of submodules, as strings, but one is {pattern!r}")
        if not pattern:
            yield from _steps(module, inner, path)
            continue
        first, _, rest = pattern.partition(".")
        matches = [(name, child) for name, child in module.named_children() if fnmatchcase(name, first)]
        if not matches:
            yield None, None, f"{path}.{pattern}".lstrip(".")
        for name, child in matches:
            yield from _steps(child, {rest: inner}, f"{path}.{name}".lstrip("."))
