"""The legacy types of storages on a GPU."""

from clorch._runtime.ir import dtypes
from clorch.storage._typed_storage import named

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
    "ShortStorage",
]

BFloat16Storage = named("BFloat16Storage", dtypes.bfloat16, "cuda")
BoolStorage = named("BoolStorage", dtypes.bool, "cuda")
ByteStorage = named("ByteStorage", dtypes.uint8, "cuda")
CharStorage = named("CharStorage", dtypes.int8, "cuda")
ComplexDoubleStorage = named("ComplexDoubleStorage", dtypes.complex128, "cuda")
ComplexFloatStorage = named("ComplexFloatStorage", dtypes.complex64, "cuda")
DoubleStorage = named("DoubleStorage", dtypes.float64, "cuda")
FloatStorage = named("FloatStorage", dtypes.float32, "cuda")
HalfStorage = named("HalfStorage", dtypes.float16, "cuda")
IntStorage = named("IntStorage", dtypes.int32, "cuda")
LongStorage = named("LongStorage", dtypes.int64, "cuda")
ShortStorage = named("ShortStorage", dtypes.int16, "cuda")
