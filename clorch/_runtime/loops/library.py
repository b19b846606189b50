"""Loads the loops that were compiled for the widest vectors that this processor has."""

from __future__ import annotations

import importlib
import os
from typing import Any

from clorch._runtime.system import thread_count

VARIANTS = ("avx512", "avx2", "neon")
# The loops that XLA's programs call too.
IN_PROGRAMS = ("attend", "attend_gradient")


def _load() -> tuple[str | None, Any]:
    asked = os.environ.get("CLORCH_LOOPS") or None
    if asked not in (None, "none", *VARIANTS):
        raise ValueError(f"CLORCH_LOOPS must be one of {', '.join(VARIANTS)} and none, not {asked!r}")
    for name in VARIANTS:
        try:
            if asked in (None, name):
                return name, importlib.import_module(f"{__package__}._{name}")
        except ImportError:
            if asked:
                raise
    return None, None


# Both are None where the loops could not be built, and NumPy does their work.
variant, loops = _load()


def follow_thread_count() -> None:
    if loops is not None:
        loops.set_threads(thread_count.allowed())


follow_thread_count()
