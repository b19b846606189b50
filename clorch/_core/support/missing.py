"""What a module does about a name that it has not defined."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Mapping
from typing import Any


def missing_names(module: str, lazy: Mapping[str, str] | None = None) -> Callable[[str], Any]:
    """A module-level `__getattr__`. `lazy` maps each name that loads on first use to the submodule that provides it."""

    def __getattr__(name: str) -> Any:
        if lazy is None or name not in lazy:
            known_as = module.replace("clorch.vision", "torchvision").replace("clorch", "torch", 1)
            raise AttributeError(
                f"module '{known_as}' has no attribute '{name}'. If PyTorch has it, clorch does not provide it yet"
            )
        home = importlib.import_module(f"{module}.{lazy[name]}")
        found = home if lazy[name] == name else getattr(home, name)
        setattr(sys.modules[module], name, found)
        return found

    return __getattr__
