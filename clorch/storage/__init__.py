"""The memory behind a tensor as scripts see it."""

import io
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._runtime.ir import dtypes, unheld_dtypes
from clorch.storage._elements import Elements
from clorch.storage._typed_storage import NAMED as NAMED
from clorch.storage._typed_storage import TypedStorage, named
from clorch.storage._typed_storage import _typed as _typed
from clorch.storage._untyped_storage import UntypedStorage
from clorch.storage._untyped_storage import _unpickled as _unpickled

__all__ = [
    "BFloat16Storage",
    "BoolStorage",
    "ByteStorage",
    "CharStorage",
    "ComplexDoubleStorage",
    "ComplexFloatStorage",
    "DoubleStorage",
    "FloatStorage",
    "HalfStorage",
    "IntStorage",
    "LongStorage",
    "QInt8Storage",
    "QInt32Storage",
    "QUInt2x4Storage",
    "QUInt4x2Storage",
    "QUInt8Storage",
    "ShortStorage",
    "Storage",
    "TypedStorage",
    "UntypedStorage",
    "is_storage",
]
__getattr__ = missing_names(__name__)

BoolStorage = named("BoolStorage", dtypes.bool)
ByteStorage = named("ByteStorage", dtypes.uint8)
CharStorage = named("CharStorage", dtypes.int8)
ShortStorage = named("ShortStorage", dtypes.int16)
IntStorage = named("IntStorage", dtypes.int32)
LongStorage = named("LongStorage", dtypes.int64)
HalfStorage = named("HalfStorage", dtypes.float16)
BFloat16Storage = named("BFloat16Storage", dtypes.bfloat16)
FloatStorage = Storage = named("FloatStorage", dtypes.float32)
DoubleStorage = named("DoubleStorage", dtypes.float64)
ComplexFloatStorage = named("ComplexFloatStorage", dtypes.complex64)
ComplexDoubleStorage = named("ComplexDoubleStorage", dtypes.complex128)
QInt8Storage = named("QInt8Storage", unheld_dtypes.qint8)
QInt32Storage = named("QInt32Storage", unheld_dtypes.qint32)
QUInt8Storage = named("QUInt8Storage", unheld_dtypes.quint8)
QUInt4x2Storage = named("QUInt4x2Storage", unheld_dtypes.quint4x2)
QUInt2x4Storage = named("QUInt2x4Storage", unheld_dtypes.quint2x4)


def is_storage(obj: object, /) -> bool:
    return isinstance(obj, Elements)


def _dtype_to_storage_type_map() -> dict[dtypes.dtype, str]:
    return {dtype: kind.__name__ for dtype, kind in NAMED["cpu"].items()}


def _load_from_bytes(b: bytes) -> Any:
    """What a storage in one of PyTorch's plain pickles is rebuilt by."""
    from clorch.serialization import load

    return load(io.BytesIO(b))
