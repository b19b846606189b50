"""Switches for how ops are run."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from clorch._runtime import cache, policy, segment

__all__ = ["are_deterministic_algorithms_enabled", "executor", "synchronize", "use_deterministic_algorithms"]

synchronize = segment.synchronize


@contextlib.contextmanager
def executor(name: str) -> Iterator[None]:
    """Within the block, and in all threads, run ops on one executor.

    "hot" compiles everything with XLA, "cold" runs op by op, and "auto" compiles what repeats.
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
    if not isinstance(mode, bool):
        raise TypeError(f"use_deterministic_algorithms(): argument 'mode' must be bool, not {type(mode).__name__}")
    segment.flush()
    if mode != policy.deterministic:
        cache.drop_executables()  # A GPU's are compiled for one mode.
    policy.deterministic = mode


def are_deterministic_algorithms_enabled() -> bool:
    return policy.deterministic
