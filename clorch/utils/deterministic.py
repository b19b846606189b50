"""Whether `empty` and `resize_` fill new memory with NaN or the largest integer under deterministic algorithms."""

import sys
import types

from clorch._core.settings import switches
from clorch._core.support.missing import missing_names

__all__ = ["fill_uninitialized_memory"]

fill_uninitialized_memory: bool


class _Module(types.ModuleType):
    @property
    def fill_uninitialized_memory(self) -> bool:
        return switches.fills_uninitialized_memory()

    @fill_uninitialized_memory.setter
    def fill_uninitialized_memory(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise RuntimeError(f"fill_uninitialized_memory takes a bool, not {type(mode).__name__}")
        switches.fill_uninitialized_memory(mode)

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *__all__]


sys.modules[__name__].__class__ = _Module
__getattr__ = missing_names(__name__)
