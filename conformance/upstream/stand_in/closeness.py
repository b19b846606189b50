"""What `assertEqual` means. It compares in NumPy, so that neither library judges its own numbers."""

from __future__ import annotations

import dataclasses
import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

# Relative and absolute, as in `torch.testing.assert_close`.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex32": (1e-3, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "complex128": (1e-7, 1e-7),
}
_SEQUENCES = (Sequence, torch.nn.Sequential, torch.nn.ModuleList, torch.nn.ParameterList)
_MAPPINGS = (Mapping, torch.nn.ModuleDict, torch.nn.ParameterDict)
_NUMERIC = (torch.Tensor, np.ndarray, np.generic, numbers.Number)


def _dtype_of(item: Any) -> str:
    return str(item.dtype if hasattr(item, "dtype") else np.asarray(item).dtype).removeprefix("torch.")


def _array(item: Any) -> np.ndarray[Any, Any]:
    if not isinstance(item, torch.Tensor):
        return np.asarray(item)
    item = item.detach()
    item = (item if item.layout == torch.strided else item.to_dense()).cpu()
    if type(item) is not torch.Tensor and hasattr(item, "unwrapped"):
        return _array(item.unwrapped())
    if item.is_floating_point() or item.is_complex():
        item = item.to(torch.complex128 if item.is_complex() else torch.float64)
    array: np.ndarray[Any, Any] = item.resolve_conj().resolve_neg().numpy()
    return array


def _is_storage(item: Any) -> bool:
    return isinstance(item, torch.TypedStorage | torch.UntypedStorage)


def _is_nested(item: Any) -> bool:
    return isinstance(item, _SEQUENCES) and not isinstance(item, str | bytes)


@dataclasses.dataclass
class Closeness:
    least_rtol: float
    least_atol: float
    atol: float | None = None
    rtol: float | None = None
    equal_nan: bool = True
    exact_dtype: bool = True
    exact_device: bool = False
    exact_layout: bool = False
    exact_stride: bool = False
    exact_is_coalesced: bool = False

    def require(self, left: Any, right: Any) -> None:
        left, right = (each.tolist() if _is_storage(each) else each for each in (left, right))
        if isinstance(left, torch.Tensor | np.ndarray) and _is_nested(right):
            self._require_numbers(left, torch.as_tensor(right, dtype=torch.as_tensor(left).dtype))
        elif _is_nested(left) and isinstance(right, torch.Tensor | np.ndarray):
            self.require(right, left)
        elif isinstance(left, _MAPPINGS) and isinstance(right, _MAPPINGS):
            _same(set(left), set(right), "keys")
            for key in left:
                self.require(left[key], right[key])
        elif _is_nested(left) and _is_nested(right):
            _same(len(left), len(right), "lengths")
            for pair in zip(left, right, strict=True):
                self.require(*pair)
        elif isinstance(left, _NUMERIC) and isinstance(right, _NUMERIC):
            self._require_numbers(left, right)
        else:
            _same(left, right, "objects")

    def _require_numbers(self, left: Any, right: Any) -> None:
        shaped = [each for each in (left, right) if isinstance(each, torch.Tensor | np.ndarray)]
        if len(shaped) == 2:
            self._require_attributes(left, right)
        if any(getattr(each, "is_meta", False) for each in shaped):
            return
        found, expected = _array(left), _array(right)
        if len(shaped) == 1:
            _same(found.size, expected.size, "sizes")
        tolerances = [_TOLERANCES.get(_dtype_of(each), (0, 0)) for each in shaped or (left, right)]
        rtol = max(max(each[0] for each in tolerances) if self.rtol is None else self.rtol, self.least_rtol)
        atol = max(max(each[1] for each in tolerances) if self.atol is None else self.atol, self.least_atol)
        if rtol or atol or found.dtype.kind in "fc":
            found, expected = (each if each.dtype.kind in "fc" else each.astype(float) for each in (found, expected))
            with np.errstate(all="ignore"):
                close = np.isclose(found, expected, rtol, atol, self.equal_nan)
        else:
            close = found == expected
        if not np.all(close):
            raise AssertionError(f"The values differ (rtol {rtol}, atol {atol}):\n{found!r}\n{expected!r}")

    def _require_attributes(self, left: Any, right: Any) -> None:
        _same(tuple(left.shape), tuple(right.shape), "shapes")
        if self.exact_dtype:
            _same(_dtype_of(left), _dtype_of(right), "dtypes")
        if not (isinstance(left, torch.Tensor) and isinstance(right, torch.Tensor)):
            return
        if self.exact_device:
            _same(left.device, right.device, "devices")
        if self.exact_layout:
            _same(left.layout, right.layout, "layouts")
        if self.exact_stride and left.layout == torch.strided:
            _same(left.stride(), right.stride(), "strides")
        if self.exact_is_coalesced and left.is_sparse and right.is_sparse:
            _same(left.is_coalesced(), right.is_coalesced(), "coalesced flags")


def _same(left: Any, right: Any, what: str) -> None:
    if left != right:
        raise AssertionError(f"The {what} differ: {left!r} and {right!r}")
