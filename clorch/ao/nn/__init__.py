"""The layers of quantized models."""

from clorch._core.support.missing import missing_names

__getattr__ = missing_names(__name__, {"quantized": "quantized"})
