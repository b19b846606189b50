"""Bodies for the calls that only advise, or ask about, parts of PyTorch that never run here."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

_T = TypeVar("_T")


def ignore(*args: Any, **kwargs: Any) -> None:
    pass


def unchanged(marked: _T, *args: Any, **kwargs: Any) -> _T:
    return marked


def marking(*args: Any, **kwargs: Any) -> Callable[[_T], _T]:
    """A decorator that takes arguments."""
    return unchanged


@contextlib.contextmanager
def block(*args: Any, **kwargs: Any) -> Iterator[None]:
    yield


def no(*args: Any, **kwargs: Any) -> bool:
    return False


def yes(*args: Any, **kwargs: Any) -> bool:
    return True


def zero() -> int:
    return 0
