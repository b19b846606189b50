"""Tensors to and from other array libraries."""

from clorch._operators.interchange.dlpack import DLDeviceType, from_dlpack, to_dlpack

__all__ = ["DLDeviceType", "from_dlpack", "to_dlpack"]
