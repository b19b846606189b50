"""Making trained models smaller."""

from clorch._core.support.missing import missing_names

__getattr__ = missing_names(__name__, {"nn": "nn", "quantization": "quantization"})
