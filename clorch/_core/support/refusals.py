"""Names that libraries import, or use in `isinstance` and annotations, for features that clorch does not have."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, NoReturn


def refusal(name: str, reason: str) -> Callable[..., NoReturn]:
    """A function that says why it is not there."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotImplementedError(f"{name}(): {reason}")

    refuse.__name__ = refuse.__qualname__ = name.rpartition(".")[2]
    return refuse


class Refused:
    """A class that has no instances, so that `isinstance` is truly False. Declare it with `reason=`."""

    _reason: ClassVar[str]

    def __init_subclass__(cls, reason: str | None = None) -> None:
        if reason is not None:
            cls._reason = reason

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"{cls.__name__}(): {cls._reason}")
