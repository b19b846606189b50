"""`asarray`, which takes anything that has memory or elements, storages included."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.arranging.buffers import bytes_of, frombuffer
from clorch._operators.construction import from_numpy, tensor
from clorch._operators.interchange import from_dlpack
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import DeviceLike
from clorch.storage import TypedStorage, UntypedStorage


def _alias_of(obj: Any, dtype: dtypes.dtype | None) -> Tensor | None:
    """A tensor over the memory of `obj`, if it has any."""
    if isinstance(obj, Tensor):
        return obj
    if isinstance(obj, np.generic):
        return None
    if isinstance(obj, np.ndarray):
        return from_numpy(obj)
    if isinstance(obj, TypedStorage | UntypedStorage):
        return obj._as_tensor(dtype)
    if hasattr(obj, "__dlpack__") or type(obj).__name__ == "PyCapsule":
        imported: Tensor = from_dlpack(obj)
        return imported
    return None if bytes_of(obj) is None else frombuffer(obj, dtype=dtype or dtypes.default)


def asarray(
    obj: Any,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    copy: bool | None = None,
    requires_grad: bool | None = None,
) -> Tensor:
    """`obj` as a tensor. With `copy=None` it is copied only if its memory cannot be shared."""
    source = _alias_of(obj, dtype)
    if source is None:
        if copy is False:
            error = RuntimeError if isinstance(obj, np.generic) else ValueError
            raise error(f"can't alias a {type(obj).__name__} into a tensor. Remove copy=False")
        return tensor(obj, dtype=dtype, device=device, requires_grad=bool(requires_grad))
    result: Tensor = source.to(device=device, dtype=dtype, copy=bool(copy))
    if copy is False and result is not source:
        raise ValueError(
            f"can't alias a tensor of {source.dtype} on {source.device} into one of {result.dtype} on {result.device}"
        )
    if requires_grad is not None and requires_grad != result.requires_grad:
        result = result.detach().requires_grad_(requires_grad)
    return result
