"""`set_stance`: what compiled functions do, in every thread, until it is changed again."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

STANCES = (
    "default",
    "force_eager",
    "eager_on_recompile",
    "fail_on_recompile",
    "eager_then_compile",
    "aot_eager_then_compile",
)
BACKENDS = ("inductor", "cudagraphs", "eager", "aot_eager")

present = "default"


def require_backend(backend: str | Callable[..., Any] | None) -> None:
    if backend is not None and backend not in BACKENDS:
        raise RuntimeError(f"Invalid backend: {backend!r}. clorch compiles with XLA, and accepts {', '.join(BACKENDS)}")


def _take(stance: str) -> str:
    global present
    previous, present = present, stance
    return previous


class set_stance:
    """A plain call, a context manager or a decorator. `skip_guard_eval_unsafe` and a backend's name are hints."""

    def __init__(
        self,
        stance: str = "default",
        *,
        skip_guard_eval_unsafe: bool = False,
        force_backend: str | Callable[..., Any] | None = None,
    ) -> None:
        require_backend(force_backend)
        if stance not in STANCES:
            raise RuntimeError(f"The stance must be one of {', '.join(STANCES)}, not {stance!r}")
        if force_backend is not None and stance != "default":
            raise RuntimeError(f"force_backend needs the default stance, not {stance!r}")
        self._stance, self._previous = stance, _take(stance)

    def __enter__(self) -> None:
        _take(self._stance)

    def __exit__(self, *exception: object) -> None:
        _take(self._previous)

    def __call__(self, fn: Callable[..., Any]) -> Callable[..., Any]:
        _take(self._previous)

        @functools.wraps(fn)
        def in_stance(*args: Any, **kwargs: Any) -> Any:
            with set_stance(self._stance):
                return fn(*args, **kwargs)

        return in_stance
