"""Export to ONNX. The `onnx` package is imported only when a model is exported."""

from clorch._core.support.missing import missing_names
from clorch.onnx import errors
from clorch.onnx._export import export
from clorch.onnx._modes import OperatorExportTypes, TrainingMode, is_in_onnx_export
from clorch.onnx._program import ONNXProgram
from clorch.onnx.errors import OnnxExporterError

__all__ = [
    "ONNXProgram",
    "OnnxExporterError",
    "OperatorExportTypes",
    "TrainingMode",
    "errors",
    "export",
    "is_in_onnx_export",
]

__getattr__ = missing_names(__name__)
