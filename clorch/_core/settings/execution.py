"""Switches for how ops are run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from clorch._runtime.execute import cache, policy
from clorch._runtime.record import segment
from clorch._runtime.record.segment import synchronize

__all__ = [
    "are_deterministic_algorithms_enabled",
    "executor",
    "get_deterministic_debug_mode",
    "is_deterministic_algorithms_warn_only_enabled",
    "set_deterministic_debug_mode",
    "synchronize",
    "use_deterministic_algorithms",
]

_DEBUG_MODES = ("default", "warn", "error")
_switches = {"warn_only": False}


@contextlib.contextmanager
def executor(name: str) -> Iterator[None]:
    """Within the block, and in all threads, run ops on one executor.

    "hot" compiles everything with XLA, "cold" runs op by op, "repeats" compiles whatever repeats, and "auto"
    compiles what is likely to pay.
    """
    policy.checked_executor(name)
    segment.flush()
    previous, policy.executor = policy.executor, name
    try:
        yield
        segment.flush()
    finally:
        policy.executor = previous


def use_deterministic_algorithms(mode: bool, *, warn_only: bool = False) -> None:
    """Run op by op, so that results do not depend on when values were read or where a run was resumed.

    Every op has a deterministic form, so there is nothing for `warn_only` to warn about.
    """
    for name, given in (("mode", mode), ("warn_only", warn_only)):
        if not isinstance(given, bool):
            raise TypeError(f"use_deterministic_algorithms(): {name} must be bool, not {type(given).__name__}")
    segment.flush()
    if mode != policy.deterministic:
        cache.drop_executables()  # A GPU's are compiled for one mode.
    policy.deterministic, _switches["warn_only"] = mode, warn_only


def are_deterministic_algorithms_enabled() -> bool:
    return policy.deterministic


def is_deterministic_algorithms_warn_only_enabled() -> bool:
    return _switches["warn_only"]


def set_deterministic_debug_mode(debug_mode: int | str) -> None:
    """`use_deterministic_algorithms` with one argument: 0 or "default", 1 or "warn", and 2 or "error"."""
    if not isinstance(debug_mode, int | str):
        raise TypeError(f"debug_mode takes a str or an int, not {type(debug_mode)}")
    if debug_mode not in (*_DEBUG_MODES, 0, 1, 2):
        raise RuntimeError(f"debug_mode must be 0, 1, 2 or one of {_DEBUG_MODES}, but got {debug_mode}")
    use_deterministic_algorithms(debug_mode not in (0, "default"), warn_only=debug_mode in (1, "warn"))


def get_deterministic_debug_mode() -> int:
    return 0 if not policy.deterministic else 1 if _switches["warn_only"] else 2
