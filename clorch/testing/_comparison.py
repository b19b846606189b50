"""`assert_close`. It compares on NumPy, so that it does not rely on the ops that it is used to test."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from clorch._core.dispatch.promotion import promote_types
from clorch._core.dispatch.signature import as_number
from clorch._core.tensor import formats
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import numbers_of
from clorch._operators.construction import as_tensor
from clorch._runtime.ir import dtypes

_Elements = np.ndarray[Any, Any]

# The default (rtol, atol). Other dtypes must match exactly.
_TOLERANCES = {
    dtypes.float16: (1e-3, 1e-5),
    dtypes.bfloat16: (1.6e-2, 1e-5),
    dtypes.float32: (1.3e-6, 1e-5),
    dtypes.float64: (1e-7, 1e-7),
}

_INDICES = {
    formats.sparse_coo: ("indices",),
    **dict.fromkeys((formats.sparse_csr, formats.sparse_bsr), ("crow_indices", "col_indices")),
    **dict.fromkeys((formats.sparse_csc, formats.sparse_bsc), ("ccol_indices", "row_indices")),
}


def assert_close(
    actual: Any,
    expected: Any,
    *,
    allow_subclasses: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = False,
    check_device: bool = True,
    check_dtype: bool = True,
    check_layout: bool = True,
    check_stride: bool = False,
    msg: str | Callable[[str], str] | None = None,
) -> None:
    """Raise AssertionError unless `abs(actual - expected) <= atol + rtol * abs(expected)` holds for every element.

    The two may be tensors, arrays, numbers, or sequences and mappings of those. Tolerances default by dtype.
    `msg` replaces the message, or is a function that rewrites it.
    """
    __tracebackhide__ = True
    if (rtol is None) != (atol is None):
        raise ValueError(f"Give both 'rtol' and 'atol', or neither, but got no {'rtol' if rtol is None else 'atol'}.")
    checked = {"shape": True, "layout": check_layout, "stride()": check_stride}
    checked |= {"device": check_device, "dtype": check_dtype}
    tolerances = None if rtol is None or atol is None else (rtol, atol)
    criteria = _Criteria(allow_subclasses, tolerances, equal_nan, [name for name, wanted in checked.items() if wanted])
    for path, problem in criteria.mismatches(actual, expected, ""):
        message = f"{problem}\n\nThe failure occurred for item {path}" if path else problem
        raise AssertionError(message if msg is None else msg(message) if callable(msg) else msg)


def _is_sequence(given: Any) -> bool:
    return isinstance(given, Sequence) and not isinstance(given, str | bytes)


def _attribute(tensor: Tensor, name: str) -> Any:
    return tensor.stride() if name == "stride()" else getattr(tensor, name)


@dataclasses.dataclass
class _Criteria:
    allow_subclasses: bool
    tolerances: tuple[float, float] | None
    equal_nan: bool
    attributes: list[str]

    def mismatches(self, actual: Any, expected: Any, path: str) -> Iterator[tuple[str, str]]:
        """Where the two differ, and how."""
        if _is_sequence(actual) and _is_sequence(expected):
            if len(actual) != len(expected):
                yield path, f"The length of the sequences mismatch: {len(actual)} != {len(expected)}"
            for index, (first, second) in enumerate(zip(actual, expected, strict=False)):
                yield from self.mismatches(first, second, f"{path}[{index}]")
        elif isinstance(actual, Mapping) and isinstance(expected, Mapping):
            missing = [key for key in expected if key not in actual]
            extra = [key for key in actual if key not in expected]
            if missing or extra:
                yield path, f"The keys of the mappings do not match: actual lacks {missing} and adds {extra}"
            for key in filter(actual.__contains__, expected):
                yield from self.mismatches(actual[key], expected[key], f"{path}[{key!r}]")
        elif problem := self._leaves(actual, expected):
            yield path, problem

    def _leaves(self, actual: Any, expected: Any) -> str | None:
        if actual is None or expected is None:
            return None if actual is expected else f"None mismatch: {actual} is not {expected}"
        numbers = as_number(actual), as_number(expected)
        if all(isinstance(number, int | float | complex) for number in numbers):
            return self._numbers(*numbers)
        related = isinstance(actual, type(expected)) or isinstance(expected, type(actual))
        comparable = related if self.allow_subclasses else type(actual) is type(expected)
        if not comparable or not all(isinstance(each, Tensor | np.ndarray) for each in (actual, expected)):
            raise TypeError(f"assert_close cannot compare {type(actual)} with {type(expected)}")
        if isinstance(actual, np.ndarray):
            actual, expected = (as_tensor(np.array(each), device="cpu") for each in (actual, expected))
        return self._tensors(actual, expected)

    def _numbers(self, actual: Any, expected: Any) -> str | None:
        if "dtype" in self.attributes and type(actual) is not type(expected):
            return f"The (d)types do not match: {type(actual)} != {type(expected)}."
        if isinstance(actual, bool) and isinstance(expected, bool):
            return None if actual is expected else f"Booleans mismatch: {actual} is not {expected}"
        common = dtypes.int64 if isinstance(actual + expected, int) else dtypes.float64
        return self._values(np.array(actual), np.array(expected), *self._tolerances_for(common))

    def _tensors(self, actual: Tensor, expected: Tensor) -> str | None:
        for name in self.attributes:
            first, second = _attribute(actual, name), _attribute(expected, name)
            if first != second:
                return f"The values for attribute '{name}' do not match: {first} != {second}."
        if actual.is_meta or expected.is_meta:
            return None
        if actual.layout is not expected.layout:
            actual, expected = actual.to_dense(), expected.to_dense()
        if actual.layout is not formats.strided:
            return self._sparse(actual, expected)
        common = promote_types(actual.dtype, expected.dtype)
        wide = dtypes.complex64 if common is dtypes.complex32 else common
        first, second = (np.asarray(numbers_of(each)).astype(wide._numpy, copy=False) for each in (actual, expected))
        return self._values(first, second, *self._tolerances_for(actual.dtype, expected.dtype))

    def _sparse(self, actual: Tensor, expected: Tensor) -> str | None:
        if actual.is_sparse:
            actual, expected = actual.coalesce(), expected.coalesce()
        if actual._nnz() != expected._nnz():
            return f"The sparse tensors store different numbers of elements: {actual._nnz()} != {expected._nnz()}"
        exact = dataclasses.replace(self, tolerances=(0, 0), attributes=["shape"])
        for part in (*_INDICES[actual.layout], "values"):
            criteria = dataclasses.replace(self, attributes=["shape"]) if part == "values" else exact
            if problem := criteria._tensors(getattr(actual, part)(), getattr(expected, part)()):
                return f"The {part} of the sparse tensors differ. {problem}"
        return None

    def _tolerances_for(self, *compared: dtypes.dtype) -> tuple[float, float]:
        relative, absolute = zip(*[_TOLERANCES.get(dtype.to_real(), (0, 0)) for dtype in compared], strict=True)
        return self.tolerances or (max(relative), max(absolute))

    def _values(self, actual: _Elements, expected: _Elements, rtol: float, atol: float) -> str | None:
        exact = all(each.dtype.kind in "biuO" for each in (actual, expected))
        with np.errstate(all="ignore"):
            same = actual == expected
            if self.equal_nan and not exact:
                same |= np.isnan(actual) & np.isnan(expected)
            if np.all(same):
                return None
            if exact:
                # Python's integers cannot overflow, and keep differences that a float would round away.
                gap = np.asarray(abs(actual.astype(object) - expected.astype(object)))
                size, scale = gap.astype(np.float64), np.abs(expected.astype(np.float64))
            else:
                gap = size = np.asarray(np.abs(actual - expected))
                scale = np.abs(expected)
            wrong = ~(same | (np.isfinite(size) & (size <= atol + rtol * scale.astype(np.float64))))
            if not wrong.any():
                return None
            return _report(actual, expected, wrong, {"absolute": (gap, atol), "relative": (size / scale, rtol)})


def _report(actual: _Elements, expected: _Elements, wrong: _Elements, gaps: dict[str, tuple[Any, float]]) -> str:
    tolerant = any(allowed for _, allowed in gaps.values())
    if wrong.ndim:
        subject = "Tensor-likes"
        lines = [f"Mismatched elements: {wrong.sum()} / {wrong.size} ({wrong.mean():.1%})"]
    else:
        subject = "Scalars"
        lines = [f"Expected {expected.item()} but got {actual.item()}."]
    for kind, (gap, allowed) in gaps.items():
        worst = tuple(map(int, np.unravel_index(np.argmax(np.where(wrong, gap, -1)), wrong.shape)))
        line = f"{kind.capitalize()} difference: {gap.item(worst)}"
        if wrong.ndim:
            line = f"Greatest {kind} difference: {gap.item(worst)} at index {worst}"
        lines.append(f"{line} (up to {allowed} allowed)" if tolerant else line)
    return "\n".join([f"{subject} are not {'close' if tolerant else 'equal'}!", "", *lines])
