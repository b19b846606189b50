"""The mode that a module is in while it is exported."""

from __future__ import annotations

import contextlib
import contextvars
import enum
from collections.abc import Iterator

from clorch.nn.modules.module import Module

_is_exporting = contextvars.ContextVar("is_exporting", default=False)


class TrainingMode(enum.Enum):
    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


class OperatorExportTypes(enum.Enum):
    ONNX = 0
    ONNX_ATEN = 1
    ONNX_ATEN_FALLBACK = 2
    ONNX_FALLTHROUGH = 3


def is_in_onnx_export() -> bool:
    """Whether the code that asks is being run by `export`."""
    return _is_exporting.get()


@contextlib.contextmanager
def exporting(module: Module, mode: TrainingMode) -> Iterator[None]:
    modes = {part: part.training for part in module.modules()}
    token = _is_exporting.set(True)
    try:
        if mode is not TrainingMode.PRESERVE:
            module.train(mode is TrainingMode.TRAINING)
        yield
    finally:
        _is_exporting.reset(token)
        if mode is not TrainingMode.PRESERVE:
            module.train(modes[module])  # An override may do more than set the flag, as one that merges adapters does.
            for part, was_training in modes.items():
                part.training = was_training
