"""How the modules of this package read and write their switches."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from clorch._core.settings import precision


def fp32_property(switch: str) -> Any:
    return property(
        lambda owner: precision.fp32_precision(switch),
        lambda owner, chosen: precision.set_fp32_precision(switch, chosen),
    )


def checked_flag(name: str, given: Any) -> bool:
    if not isinstance(given, bool):
        raise RuntimeError(f"{name} expects a bool, but got {type(given).__name__}")
    return given


def add_properties(module: str, **properties: property) -> None:
    sys.modules[module].__class__ = type("module", (ModuleType,), properties)


def replace_flags(module: str, /, **settings: Any) -> tuple[Any, ...]:
    """Apply the settings that are not None, and return what all of them were."""
    owner = sys.modules[module]
    previous = tuple(getattr(owner, name) for name in settings)
    for name, setting in settings.items():
        if setting is not None:
            setattr(owner, name, setting)
    return previous


@contextlib.contextmanager
def flags_within(module: str, /, **settings: Any) -> Iterator[None]:
    # A switch that is a property is not among the module's variables. Its state is in the snapshot.
    variables, switches = vars(sys.modules[module]), precision.snapshot()
    hints = {name: variables[name] for name in settings if name in variables}
    try:
        replace_flags(module, **settings)
        yield
    finally:
        variables.update(hints)
        precision.restore(switches)
