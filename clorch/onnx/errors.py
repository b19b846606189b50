"""What `torch.onnx.export` raises and warns."""

from clorch._core.support.missing import missing_names

__all__ = ["OnnxExporterError", "OnnxExporterWarning", "UnsupportedOperatorError"]


class OnnxExporterWarning(UserWarning):
    """The exported model will not always do what the module does."""


class OnnxExporterError(RuntimeError):
    """The model cannot be exported."""


class UnsupportedOperatorError(OnnxExporterError):
    """An op has no ONNX form, or none in the chosen opset."""


__getattr__ = missing_names(__name__)
