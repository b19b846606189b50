"""The legacy types of tensors on a GPU."""

from clorch._operators.tensor_types import tensor_type
from clorch._runtime.ir import dtypes

__all__ = [
    "BFloat16Tensor",
    "BoolTensor",
    "ByteTensor",
    "CharTensor",
    "DoubleTensor",
    "FloatTensor",
    "HalfTensor",
    "IntTensor",
    "LongTensor",
    "ShortTensor",
]

BFloat16Tensor = tensor_type(dtypes.bfloat16, cuda=True)
BoolTensor = tensor_type(dtypes.bool, cuda=True)
ByteTensor = tensor_type(dtypes.uint8, cuda=True)
CharTensor = tensor_type(dtypes.int8, cuda=True)
DoubleTensor = tensor_type(dtypes.float64, cuda=True)
FloatTensor = tensor_type(dtypes.float32, cuda=True)
HalfTensor = tensor_type(dtypes.float16, cuda=True)
IntTensor = tensor_type(dtypes.int32, cuda=True)
LongTensor = tensor_type(dtypes.int64, cuda=True)
ShortTensor = tensor_type(dtypes.int16, cuda=True)
