"""Small functions of tensors, from several of PyTorch's private modules."""

from __future__ import annotations

import types
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from clorch._core.support.trees import trees
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._operators.joining import cat
from clorch._operators.neural.grouped import grouped_mm
from clorch._runtime.ir import devices, dtypes
from clorch.cuda import current_device
from clorch.distributions._elementwise_transforms import inside_unit_interval

# Libraries drop their classes from TorchScript's cache, which here is always empty.
concrete_type_store = types.SimpleNamespace(type_store={}, methods_compiled=set())


def _shape_as_tensor(input: Tensor) -> Tensor:
    return tensor(input.shape, dtype=dtypes.int64, device="cpu")


def is_contiguous_or_false(a: Tensor) -> bool:
    return a.is_contiguous()


def _flatten_dense_tensors(tensors: Sequence[Tensor]) -> Tensor:
    flat = [each.contiguous().view(-1) for each in tensors]
    return flat[0] if len(flat) == 1 else cat(flat)


def _unflatten_dense_tensors(flat: Tensor, tensors: Sequence[Tensor]) -> tuple[Tensor, ...]:
    views, start = [], 0
    for each in tensors:
        views.append(flat.narrow(0, start, each.numel()).view(each.shape))
        start += each.numel()
    return tuple(views)


def _take_tensors(tensors: Iterable[Tensor], size_limit: int) -> Iterator[list[Tensor]]:
    """Runs of tensors of one type, each within `size_limit` bytes unless a single tensor is larger."""
    runs: dict[str, list[Tensor]] = {}
    for each in tensors:
        run = runs.setdefault(each.type(), [])
        taken = sum(held.nbytes for held in run)
        if taken and taken + each.nbytes > size_limit:
            yield run
            run = runs[each.type()] = []
        run.append(each)
    yield from runs.values()


def _clipped_sigmoid(x: Tensor) -> Any:
    return inside_unit_interval(x.sigmoid())


def _cast(value: Any, device_type: str, dtype: dtypes.dtype) -> Any:
    """The floats that autocast would convert, in any container."""

    def converted(leaf: Any) -> Any:
        is_float = isinstance(leaf, Tensor) and leaf.is_floating_point() and leaf.dtype is not dtypes.float64
        return leaf.to(dtype) if is_float and leaf.device.type == device_type else leaf

    return trees.mapped(converted, value)


def _get_device_index(device: Any, optional: bool = False, allow_cpu: bool = False) -> int:
    if isinstance(device, int):
        return device
    named = None if device is None else devices.device(device)
    if named is not None and named.type == "cpu":
        if not allow_cpu:
            raise ValueError(f"Expected an accelerator, not {named}")
        return -1
    if named is not None and named.index is not None:
        return named.index
    if not optional:
        raise ValueError(f"Expected an integer or a device with an index, not {device}")
    return current_device() if devices.gpu_count() else -1


def _grouped_mm(self: Tensor, mat2: Tensor, offs: Any = None, bias: Any = None, out_dtype: Any = None) -> Any:
    return grouped_mm(self, mat2, offs=offs, bias=bias, out_dtype=out_dtype)


def apply_permutation(tensor: Tensor, permutation: Tensor, dim: int = 1) -> Tensor:
    return tensor.index_select(dim, permutation)


def amp_definitely_not_available() -> bool:
    return not devices.gpu_count()
