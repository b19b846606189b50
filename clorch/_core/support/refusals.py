"""Names that libraries import, or use in `isinstance` and annotations, for features that clorch does not have."""

from __future__ import annotations

import types
from collections.abc import Callable
from typing import Any, ClassVar, NoReturn


class NotProvidedError(NotImplementedError, ImportError):
    """It is an ImportError too, so that a library which can do without the feature falls back."""


def refusal(name: str, reason: str) -> Callable[..., NoReturn]:
    """A function that says why it is not there."""

    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise NotProvidedError(f"{name}(): {reason}")

    refuse.__name__ = refuse.__qualname__ = name.rpartition(".")[2]
    return refuse


class Refused:
    """A class that has no instances, so that `isinstance` is truly False. Declare it with `reason=`."""

    _reason: ClassVar[str]

    def __init_subclass__(cls, reason: str | None = None, **options: Any) -> None:
        super().__init_subclass__(**options)
        if reason is not None:
            cls._reason = reason

    def __class_getitem__(cls, parameters: Any) -> types.GenericAlias:
        return types.GenericAlias(cls, parameters)

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        raise NotProvidedError(f"{cls.__name__}(): {cls._reason}")


def compiled_extension(library: str, path: str) -> NotProvidedError:
    return NotProvidedError(
        f"{library} needs a compiled PyTorch extension, {path}, and clorch cannot run those. "
        "Use PyTorch for it, or uninstall it if another library only imports it when it is there"
    )
