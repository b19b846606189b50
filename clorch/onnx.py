"""ONNX export is not provided. Scripts that offer it as an option import this module, and models ask if it is on."""

from clorch._core.support.missing import missing_names

__all__ = ["is_in_onnx_export"]


def is_in_onnx_export() -> bool:
    return False


__getattr__ = missing_names(__name__)
