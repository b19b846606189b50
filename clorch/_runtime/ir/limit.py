"""A limit: the values that each element of an index, a label or a divisor may have."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any

import numpy as np

from clorch._runtime.ir import dtypes
from clorch._runtime.ir.arrays import cast, xp
from clorch._runtime.ir.bounds import Bounds, Span
from clorch._runtime.ir.kernel import Kernel
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.ir.outlines import AnySize


@dataclasses.dataclass(frozen=True)
class Limit:
    """A check that raises `error` unless every element lies in one of `spans`. `{}` in `message` shows the culprit."""

    spans: tuple[Span, ...]
    error: type[Exception]
    message: str
    # What the op converts the elements to.
    dtype: dtypes.dtype | None = None

    def __call__(self, array: np.ndarray[Any, Any]) -> None:
        if not array.size:
            return
        elements = self._converted(array)
        low, high = elements.min().item(), elements.max().item()
        for first, last in self.spans:
            if first <= low and high <= last:
                return
        culprits = elements[~self._allows(elements)]
        if culprits.size:
            raise self.error(self.message.replace("{}", str(culprits[0])))

    def is_met_by(self, bounds: Bounds) -> bool:
        return (bounds if self.dtype is None else bounds.as_dtype(self.dtype)).lie_in(self.spans)

    def _converted(self, array: Any) -> Any:
        return cast(array, dtypes.widened(self.dtype or dtypes.of(array)))

    def _allows(self, elements: Any) -> Any:
        if elements.dtype.kind != "f":
            elements = cast(elements, dtypes.int64)
        return functools.reduce(xp.logical_or, [(elements >= low) & (elements <= high) for low, high in self.spans])


def within(low: Any, high: Any, error: type[Exception], message: str) -> Limit:
    return Limit(((low, high),), error, message)


def not_negative(error: type[Exception], message: str) -> Limit:
    return within(0, math.inf, error, message)


@functools.lru_cache(1024)
def witness(limit: Limit, spec: Spec) -> Kernel:
    """A kernel that picks the first culprit, or any element if there is none. Only that need reach the host."""

    def pick(array: Any) -> list[Any]:
        flat = array.reshape(-1)
        return [flat[limit._allows(limit._converted(flat)).argmin()]]

    picked = spec_of((), spec.dtype, spec.device)
    return Kernel("witness", {"limit": limit}, AnySize(pick, limit), [spec], [picked], spec.device, portable=True)
