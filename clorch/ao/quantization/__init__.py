"""Dynamic quantization. The names for the static kind refuse when called."""

from clorch._core.support.missing import missing_names
from clorch.ao.quantization._dynamic import get_default_dynamic_quant_module_mappings, quantize_dynamic
from clorch.ao.quantization.qconfig import (
    QConfig,
    default_dynamic_qconfig,
    float16_dynamic_qconfig,
    per_channel_dynamic_qconfig,
)

__all__ = [
    "QConfig",
    "default_dynamic_qconfig",
    "float16_dynamic_qconfig",
    "get_default_dynamic_quant_module_mappings",
    "per_channel_dynamic_qconfig",
    "quantize_dynamic",
]

__getattr__ = missing_names(__name__)
