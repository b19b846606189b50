"""Runs every op through a dispatch mode that only passes it on, so that a wrong translation or gradient shows."""

from __future__ import annotations

import collections
import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import clorch
from clorch.utils._python_dispatch import TorchDispatchMode

# How often the mode has got each operator.
seen: collections.Counter[str] = collections.Counter()


class _PassingOn(TorchDispatchMode):
    def __torch_dispatch__(self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        seen[str(func.overloadpacket)] += 1
        return func(*args, **kwargs)


@contextlib.contextmanager
def everything() -> Iterator[None]:
    with clorch.executor("cold"), _PassingOn():
        yield
