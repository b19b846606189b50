"""The old format keeps the source text of each Module class, to warn when a model is loaded into other code."""

from __future__ import annotations

import inspect
from typing import Any

from clorch._runtime.observe import callsite
from clorch._runtime.system.naming import package_of
from clorch.nn.modules.module import Module


class SourceChangeWarning(Warning):
    """A saved model's class now has other source code."""


def is_users_module(kind: Any) -> bool:
    """The text of clorch's own layers is never PyTorch's, so it is neither kept nor compared."""
    return isinstance(kind, type) and issubclass(kind, Module) and package_of(kind.__module__) != "clorch"


def source_of(kind: type) -> tuple[str | None, str | None]:
    """The file and the text."""
    try:
        return inspect.getsourcefile(kind), inspect.getsource(kind)
    except (OSError, TypeError):
        callsite.warn(f"The source code of {kind.__name__} cannot be found, so changes to it go unnoticed")
        return None, None


def warn_if_changed(kind: Any, saved: str | None) -> None:
    if saved and is_users_module(kind) and source_of(kind)[1] not in (None, saved):
        message = f"The source code of {kind.__module__}.{kind.__qualname__} has changed since the model was saved"
        callsite.warn(message, SourceChangeWarning)
