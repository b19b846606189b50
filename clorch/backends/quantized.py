"""The engines for quantized tensors, of which clorch has none."""

from typing import Any

from clorch._core.support.missing import missing_names
from clorch.backends._flags import add_properties

__all__ = ["engine", "supported_engines"]

engine: str
supported_engines = ["none"]


def _set_engine(module: Any, engine: str) -> None:
    if engine != "none":
        raise RuntimeError(f"clorch has no quantized tensors, so the engine cannot be {engine!r}")


add_properties(__name__, engine=property(lambda module: "none", _set_engine))

__getattr__ = missing_names(__name__)
