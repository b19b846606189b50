"""Element types, and the process-wide default."""

from __future__ import annotations

import builtins
from typing import Any

import ml_dtypes
import numpy as np

BOOLEAN, INTEGRAL, FLOATING, COMPLEX = range(4)

_by_numpy: dict[np.dtype[Any], dtype] = {}
by_name: dict[str, dtype] = {}


class dtype:
    """The type of a tensor's elements. Each one exists once, so compare with `is` or `==`."""

    __module__ = "clorch"
    __slots__ = (
        *("_category", "_is_in_numpy", "_name", "_numpy", "_refusal"),
        *("is_complex", "is_floating_point", "itemsize"),
    )

    def __init__(
        self, name: str, scalar_type: Any, category: int, *, is_borrowed: builtins.bool = False, refusal: str = ""
    ) -> None:
        """A borrowed scalar type only lends its size. With a refusal, no tensor can have the dtype."""
        self._name, self._refusal = name, refusal
        self._numpy: np.dtype[Any] = np.dtype(scalar_type)
        self._category = category
        self.itemsize = self._numpy.itemsize
        self.is_floating_point = category == FLOATING
        self.is_complex = category == COMPLEX
        self._is_in_numpy = not is_borrowed and self._numpy.type.__module__ == "numpy"
        by_name[name] = self
        if not is_borrowed:
            _by_numpy[self._numpy] = self

    @property
    def is_signed(self) -> builtins.bool:
        if self._name.startswith(("q", "bits")):
            raise RuntimeError(f"{self} is neither signed nor unsigned: its elements are not plain numbers")
        return self.is_complex or (self._numpy.kind not in "ub" and self._name != "float8_e8m0fnu")

    def __repr__(self) -> str:
        return f"torch.{self._name}"

    def __reduce__(self) -> str:
        return self._name

    def to_real(self) -> dtype:
        return {complex32: float16, complex64: float32, complex128: float64}.get(self, self)

    def to_complex(self) -> dtype:
        if self._category < FLOATING:
            raise RuntimeError(f"{self} has no complex counterpart")
        return {float16: complex32, float64: complex128}.get(self.to_real(), complex64)


bool = dtype("bool", np.bool_, BOOLEAN)
uint8 = dtype("uint8", np.uint8, INTEGRAL)
uint16 = dtype("uint16", np.uint16, INTEGRAL)
uint32 = dtype("uint32", np.uint32, INTEGRAL)
uint64 = dtype("uint64", np.uint64, INTEGRAL)
int8 = dtype("int8", np.int8, INTEGRAL)
int16 = dtype("int16", np.int16, INTEGRAL)
int32 = dtype("int32", np.int32, INTEGRAL)
int64 = dtype("int64", np.int64, INTEGRAL)
float8_e4m3fn = dtype("float8_e4m3fn", ml_dtypes.float8_e4m3fn, FLOATING)
float8_e5m2 = dtype("float8_e5m2", ml_dtypes.float8_e5m2, FLOATING)
float8_e4m3fnuz = dtype("float8_e4m3fnuz", ml_dtypes.float8_e4m3fnuz, FLOATING)
float8_e5m2fnuz = dtype("float8_e5m2fnuz", ml_dtypes.float8_e5m2fnuz, FLOATING)
float8_e8m0fnu = dtype("float8_e8m0fnu", ml_dtypes.float8_e8m0fnu, FLOATING)
float16 = dtype("float16", np.float16, FLOATING)
bfloat16 = dtype("bfloat16", ml_dtypes.bfloat16, FLOATING)
float32 = dtype("float32", np.float32, FLOATING)
float64 = dtype("float64", np.float64, FLOATING)
complex32 = dtype("complex32", np.uint32, COMPLEX, is_borrowed=True)  # See `half_complex.py`.
complex64 = dtype("complex64", np.complex64, COMPLEX)
complex128 = dtype("complex128", np.complex128, COMPLEX)

FLOAT8 = (float8_e4m3fn, float8_e4m3fnuz, float8_e5m2, float8_e5m2fnuz, float8_e8m0fnu)

default = float32

_BY_PYTHON_TYPE = {builtins.bool: bool, int: int64, float: float64, complex: complex128}


def of(array: Any) -> dtype:
    """The dtype of a NumPy or JAX array."""
    try:
        return _by_numpy[array.dtype]
    except KeyError:
        names = ", ".join(known._name for known in _by_numpy.values())
        raise TypeError(f"can't convert an array of type {array.dtype}. The supported types are: {names}") from None


def resolve(given: Any) -> dtype:
    """A `dtype=` argument as a dtype. Python's own number types are accepted, as in PyTorch."""
    if isinstance(given, dtype):
        return given
    if isinstance(given, type) and given in _BY_PYTHON_TYPE:
        return _BY_PYTHON_TYPE[given]
    raise TypeError(f"dtype takes a torch.dtype, not a {type(given).__name__}")


def of_number(number_type: type) -> dtype:
    """The dtype that a Python number takes when nothing else decides."""
    if number_type is float:
        return default
    return default.to_complex() if number_type is complex else _BY_PYTHON_TYPE[number_type]


def widened(narrow: dtype) -> dtype:
    """The dtype that arithmetic runs in: floats narrower than 32 bits compute in float32."""
    if narrow is complex32:
        return complex64
    return float32 if narrow.is_floating_point and narrow.itemsize < 4 else narrow


def get_default_dtype() -> dtype:
    return default


def set_default_dtype(d: dtype, /) -> None:
    global default
    if not isinstance(d, dtype) or not d.is_floating_point:
        raise TypeError(f"The default dtype has to be floating point, and {d} is not")
    if d.itemsize == 1:
        raise TypeError(f"{d} has no arithmetic, so it cannot be the default dtype")
    default = d
