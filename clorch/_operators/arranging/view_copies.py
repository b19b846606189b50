"""Views as pure functions: `*_copy` copies what a view shows, and `*_scatter` replaces it in a copy of the whole."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.dispatch.destinations import Form
from clorch._core.tensor.making import over
from clorch._core.transforms.tangents import linked, unchanged
from clorch._operators.arguments import require_tensors
from clorch._operators.mathematics.complex_numbers import view_as_complex, view_as_real
from clorch._operators.slicing import sliced
from clorch._operators.toolkit import METHOD, OUT, Tensor, composite, dtypes, formats
from clorch._runtime.memory.storage import Storage

__all__ = [
    "alias_copy",
    "as_strided_copy",
    "as_strided_scatter",
    "detach_copy",
    "diagonal_copy",
    "diagonal_scatter",
    "expand_copy",
    "narrow_copy",
    "permute_copy",
    "select_copy",
    "select_scatter",
    "slice_copy",
    "slice_scatter",
    "split_copy",
    "split_with_sizes_copy",
    "squeeze_copy",
    "t_copy",
    "transpose_copy",
    "unbind_copy",
    "unfold_copy",
    "unsqueeze_copy",
    "view_as_complex_copy",
    "view_as_real_copy",
    "view_copy",
]


def _copy(view: Tensor) -> Any:
    return view.clone(memory_format=formats.contiguous_format)


@composite(OUT | Form.EXACT_OUT)
def _copies(views: Sequence[Tensor]) -> tuple[Tensor, ...]:
    return tuple(map(_copy, views))


def _copy_each(views: Sequence[Tensor], out: Sequence[Tensor] | None) -> Any:
    """With a list as `out`, PyTorch returns nothing."""
    copies = _copies(views, out=out)
    return copies if out is None else None


@composite(OUT | Form.EXACT_OUT)
def alias_copy(input: Tensor) -> Any:
    return _copy(input)


@composite(OUT | Form.EXACT_OUT)
def as_strided_copy(
    input: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Any:
    return _copy(input.as_strided(size, stride, storage_offset))


@composite(OUT | Form.EXACT_OUT)
def detach_copy(input: Tensor) -> Any:
    return _copy(input.detach())


@composite(OUT | Form.EXACT_OUT)
def diagonal_copy(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    return _copy(input.diagonal(offset, dim1, dim2))


@composite(OUT | Form.EXACT_OUT)
def expand_copy(input: Tensor, size: Sequence[int], *, implicit: bool = False) -> Any:
    return _copy(input.expand(size, implicit=implicit))


@composite(METHOD | OUT | Form.EXACT_OUT)
def narrow_copy(input: Tensor, dim: int, start: int, length: int) -> Any:
    if input.is_cpu and dim >= input.ndim:
        raise RuntimeError(f"narrow_copy(): dim {dim} is out of range for a tensor of {input.ndim} dimensions")
    return _copy(input.narrow(dim, start, length))


@composite(OUT | Form.EXACT_OUT)
def permute_copy(input: Tensor, dims: Sequence[int]) -> Any:
    return _copy(input.permute(dims))


@composite(OUT | Form.EXACT_OUT)
def select_copy(input: Tensor, dim: int, index: int) -> Any:
    return _copy(input.select(dim, index))


@composite(OUT | Form.EXACT_OUT)
def slice_copy(input: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1) -> Any:
    return _copy(sliced(input, dim, start, end, step))


@composite()
def split_copy(input: Tensor, split_size: int, dim: int = 0, *, out: Sequence[Tensor] | None = None) -> Any:
    return _copy_each(input.split(split_size, dim), out)


@composite()
def split_with_sizes_copy(
    input: Tensor, split_sizes: Sequence[int], dim: int = 0, *, out: Sequence[Tensor] | None = None
) -> Any:
    return _copy_each(input.split_with_sizes(split_sizes, dim), out)


@composite(OUT | Form.EXACT_OUT)
def squeeze_copy(input: Tensor, dim: int | Sequence[int] | None = None) -> Any:
    return _copy(input.squeeze(dim=dim))


@composite(OUT | Form.EXACT_OUT)
def t_copy(input: Tensor) -> Any:
    return _copy(input.t())


@composite(OUT | Form.EXACT_OUT)
def transpose_copy(input: Tensor, dim0: int, dim1: int) -> Any:
    return _copy(input.transpose(dim0, dim1))


@composite()
def unbind_copy(input: Tensor, dim: int = 0, *, out: Sequence[Tensor] | None = None) -> Any:
    return _copy_each(input.unbind(dim), out)


@composite(OUT | Form.EXACT_OUT)
def unfold_copy(input: Tensor, dimension: int, size: int, step: int) -> Any:
    return _copy(input.unfold(dimension, size, step))


@composite(OUT | Form.EXACT_OUT)
def unsqueeze_copy(input: Tensor, dim: int) -> Any:
    return _copy(input.unsqueeze(dim))


@composite(OUT | Form.EXACT_OUT)
def view_as_complex_copy(input: Tensor) -> Any:
    return _copy(view_as_complex(input))


@composite(OUT | Form.EXACT_OUT)
def view_as_real_copy(input: Tensor) -> Any:
    return _copy(view_as_real(input.resolve_conj()))


@composite(OUT | Form.EXACT_OUT)
def view_copy(input: Tensor, size: Any = None, *, dtype: dtypes.dtype | None = None) -> Any:
    if (size is None) == (dtype is None):
        raise TypeError("view_copy() takes either a size or a dtype")
    if dtype is not None or isinstance(size, dtypes.dtype):
        return _copy(input.view(dtype or size))
    return _copy(input.reshape(size))


def _with_own_storage(input: Tensor) -> Any:
    """A copy with the same strides and offset, so that the same arguments name the same view of it."""
    if input._layout.is_expanded:
        return input.clone()
    storage = input._storage
    copy = over(Storage(storage.read(storage.layout, 0), storage.layout), input._layout, input._offset)
    return linked(copy, input, "CloneBackward0", unchanged, _with_own_storage)


def _replace(name: str, window: Tensor, src: Tensor) -> None:
    require_tensors(name, src=src)
    if src.shape != window.shape:
        raise RuntimeError(
            f"{name}: src has shape {list(src.shape)}, but the slice it replaces has shape {list(window.shape)}"
        )
    window.copy_(src)


@composite(METHOD | OUT | Form.EXACT_OUT)
def slice_scatter(
    input: Tensor, src: Tensor, dim: int = 0, start: int | None = None, end: int | None = None, step: int = 1
) -> Any:
    result = _with_own_storage(input)
    _replace("slice_scatter", sliced(result, dim, start, end, step), src)
    return result


@composite(METHOD)
def select_scatter(input: Tensor, src: Tensor, dim: int, index: int) -> Any:
    result = _with_own_storage(input)
    _replace("select_scatter", result.select(dim, index), src)
    return result


@composite(METHOD)
def diagonal_scatter(input: Tensor, src: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Any:
    result = _with_own_storage(input)
    _replace("diagonal_scatter", result.diagonal(offset, dim1, dim2), src)
    return result


@composite(METHOD)
def as_strided_scatter(
    input: Tensor, src: Tensor, size: Sequence[int], stride: Sequence[int], storage_offset: int | None = None
) -> Any:
    result = _with_own_storage(input)
    _replace("as_strided_scatter", result.as_strided(size, stride, storage_offset), src)
    return result
