"""The settings that `quantize_dynamic` takes for a layer."""

from __future__ import annotations

from typing import Any, NamedTuple

from clorch._core.support.missing import missing_names
from clorch._runtime.ir.unheld_dtypes import quint8
from clorch.ao._schemes import HALF, PER_CHANNEL, PER_TENSOR, Scheme

__all__ = ["QConfig", "default_dynamic_qconfig", "float16_dynamic_qconfig", "per_channel_dynamic_qconfig"]


class QConfig(NamedTuple):
    """As in PyTorch, a dynamically quantized layer goes by `weight` alone."""

    activation: Any
    weight: Any


default_dynamic_qconfig = QConfig(Scheme(quint8), PER_TENSOR)
per_channel_dynamic_qconfig = QConfig(Scheme(quint8), PER_CHANNEL)
float16_dynamic_qconfig = QConfig(HALF, HALF)

__getattr__ = missing_names(__name__)
