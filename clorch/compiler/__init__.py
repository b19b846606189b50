"""`torch.compile`, and the annotations for PyTorch's tracer. clorch runs all Python as it is, so those do nothing."""

import contextlib as _contextlib
from collections.abc import Callable as _Callable
from typing import Any as _Any

from clorch._core.missing import missing_names as _missing_names
from clorch._runtime import policy as _policy
from clorch.compiler._compile import BACKENDS as _BACKENDS
from clorch.compiler._compile import compile
from clorch.compiler._compile import require_backend as _require_backend


def allow_in_graph(fn: _Any) -> _Any:
    return fn


assume_constant_result = allow_in_graph


def disable(fn: _Callable[..., _Any] | None = None, recursive: bool = True, *, reason: str | None = None) -> _Any:
    return allow_in_graph if fn is None else fn


def is_compiling() -> bool:
    return False


is_dynamo_compiling = is_exporting = is_compiling


def list_backends(exclude_tags: tuple[str, ...] = ("debug", "experimental")) -> list[str]:
    return sorted(_BACKENDS)


def reset() -> None:
    """Forget which programs have repeated. What was compiled stays in the cache."""
    _policy.forget()


def cudagraph_mark_step_begin() -> None:
    """Results never share memory between steps, so there is nothing to mark."""


class set_stance(_contextlib.nullcontext[None], _contextlib.ContextDecorator):
    """A plain call, a context manager or a decorator. The stances are hints, and a backend function is refused."""

    def __init__(
        self,
        stance: str = "default",
        *,
        skip_guard_eval_unsafe: bool = False,
        force_backend: str | _Callable[..., _Any] | None = None,
    ) -> None:
        _require_backend(force_backend)
        super().__init__()


__getattr__ = _missing_names(__name__)
