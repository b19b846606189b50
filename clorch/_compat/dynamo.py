"""Marks for PyTorch's tracer. clorch runs all Python as it is and compiles for concrete shapes, so most are hints."""

import contextlib
import functools
import importlib
from collections.abc import Callable, Iterator
from typing import Any

from clorch import compiler
from clorch._compat import tables
from clorch._core.tensor.base import Tensor
from clorch.compiler._calls import end_program

_MODES = ("default", "lite", "reduce-overhead", "max-autotune-no-cudagraphs", "max-autotune")


def disable(
    fn: Callable[..., Any] | None = None, recursive: bool = True, *, reason: str | None = None, wrapping: bool = True
) -> Any:
    return compiler.disable(fn, recursive, reason=reason)


def graph_break(msg: str = "") -> None:
    end_program()


def mark_static_address(t: Tensor, guard: bool = False) -> None:
    if not isinstance(t, Tensor):
        raise TypeError(f"Only a tensor has an address to mark, not a {type(t).__name__}")


def mark_static(t: Any, index: Any = None) -> Any:
    """It also decorates classes of modules."""
    return t if isinstance(t, type) else None


def mark_dynamic(
    t: Tensor,
    index: Any,
    *,
    hint_override: int | None = None,
    min: int | None = None,
    max: int | None = None,
    specialize_on: Any = None,
) -> None:
    maybe_mark_dynamic(t, index)


def maybe_mark_dynamic(t: Tensor, index: Any) -> None:
    """To the stances, another size in these dimensions will be no new input."""
    dims = index if isinstance(index, list | tuple) else [index]
    t._dynamo_dynamic_indices = {
        *getattr(t, "_dynamo_dynamic_indices", ()),
        *(dim + t.ndim * (dim < 0) for dim in dims),
    }


def list_mode_options(mode: str | None = None, dynamic: bool | None = None) -> dict[str, Any]:
    """No mode sets an option."""
    modes: dict[str, Any] = {name: {} for name in _MODES}
    if mode is not None and mode not in modes:
        raise RuntimeError(f"The mode is one of {', '.join(modes)}, not {mode!r}")
    return modes[mode] if mode else modes


def list_options() -> list[str]:
    return [name for name, row in tables.rows("clorch._inductor.config").items() if row.kind == "constants"]


@contextlib.contextmanager
def _patched(module: str, first: Any = None, value: Any = None, /, **settings: Any) -> Iterator[None]:
    """The settings can be read back, and have no effect."""
    changes = {first: value} if isinstance(first, str) else {**(first or {}), **settings}
    with contextlib.ExitStack() as undoing:
        for path, setting in changes.items():
            *groups, name = path.split(".")
            owner = functools.reduce(getattr, groups, importlib.import_module(module))
            undoing.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, setting)
        yield


patch_dynamo = functools.partial(_patched, "clorch._dynamo.config")
patch_functorch = functools.partial(_patched, "clorch._functorch.config")
patch_inductor = functools.partial(_patched, "clorch._inductor.config")
