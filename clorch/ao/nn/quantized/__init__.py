"""Quantized layers, of which clorch has the dynamic ones."""

from clorch._core.support.missing import missing_names

__getattr__ = missing_names(__name__, {"dynamic": "dynamic"})
