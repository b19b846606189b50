"""Marks for PyTorch's tracer. clorch runs all Python as it is and compiles for concrete shapes, so most are hints."""

from collections.abc import Callable
from typing import Any

from clorch import compiler
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._dynamo import config, eval_frame
from clorch.compiler import allow_in_graph, assume_constant_result, is_compiling, list_backends, reset
from clorch.compiler._calls import end_program
from clorch.compiler._compile import OptimizedModule

disallow_in_graph = allow_in_graph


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


__getattr__ = missing_names(__name__)
