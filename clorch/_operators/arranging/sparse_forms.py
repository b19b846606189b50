"""The functions and methods for sparse layouts, as they treat strided tensors.

Given a sparse tensor they follow the rules in `_operators/sparse/`, which is loaded when the first one is made.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch._core.dispatch.define import overridable
from clorch._operators.factories import arange
from clorch._operators.ordering.searching import searchsorted
from clorch._operators.toolkit import METHOD, OUT, Tensor, checks, composite, dtypes, formats, method
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import DeviceLike

__all__ = [
    "_convert_indices_from_coo_to_csr",
    "_convert_indices_from_csr_to_coo",
    "_validate_sparse_compressed_tensor_args",
    "_validate_sparse_coo_tensor_args",
    "ccol_indices_copy",
    "col_indices_copy",
    "crow_indices_copy",
    "dsmm",
    "hsmm",
    "hspmm",
    "indices_copy",
    "native_norm",
    "resize_as_sparse_",
    "row_indices_copy",
    "saddmm",
    "smm",
    "sparse_bsc_tensor",
    "sparse_bsr_tensor",
    "sparse_compressed_tensor",
    "sparse_coo_tensor",
    "sparse_csc_tensor",
    "sparse_csr_tensor",
    "spmm",
    "sspaddmm",
    "values_copy",
]


def _named(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    function.__name__ = function.__qualname__ = name
    return function


def _finished(tensor: Tensor, requires_grad: bool, pin_memory: bool) -> Any:
    tensor = tensor.pin_memory() if pin_memory else tensor
    return tensor.requires_grad_() if requires_grad else tensor


@overridable
def sparse_coo_tensor(
    indices: Any = None,
    values: Any = None,
    size: Sequence[int] | None = None,
    *,
    dtype: dtypes.dtype | None = None,
    device: DeviceLike | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
    is_coalesced: bool | None = None,
) -> Tensor:
    """With a size alone, it holds no entries."""
    from clorch._operators.sparse import construction, empty

    if values is not None:
        made = construction.coo_tensor(indices, values, size, dtype, device, check_invariants, is_coalesced)
    elif (indices is None) == (size is None):
        raise TypeError("sparse_coo_tensor() takes indices and values, or a size alone")
    else:
        shape, dtype = checks.new_shape((indices if size is None else size,)), dtypes.resolve(dtype or dtypes.default)
        made = empty.sparse_zeros(shape, formats.sparse_coo, dtype, devices.resolve(device))
    return _finished(made, requires_grad, pin_memory)


@overridable
def sparse_compressed_tensor(
    compressed_indices: Any,
    plain_indices: Any,
    values: Any,
    size: Sequence[int] | None = None,
    *,
    dtype: dtypes.dtype | None = None,
    layout: formats.layout | None = None,
    device: DeviceLike | None = None,
    pin_memory: bool = False,
    requires_grad: bool = False,
    check_invariants: bool | None = None,
) -> Tensor:
    from clorch._operators.sparse.construction import compressed_tensor

    made = compressed_tensor(layout, compressed_indices, plain_indices, values, size, dtype, device, check_invariants)
    return _finished(made, requires_grad, pin_memory)


def _compressed(own: formats.layout, *parts: Any, layout: formats.layout | None = None, **options: Any) -> Tensor:
    if layout not in (None, own):
        raise RuntimeError(f"The constructor of {own} tensors cannot make a {layout} one")
    return sparse_compressed_tensor(*parts, layout=own, **options)


@overridable
def sparse_csr_tensor(crow_indices: Any, col_indices: Any, values: Any, size: Any = None, **options: Any) -> Tensor:
    return _compressed(formats.sparse_csr, crow_indices, col_indices, values, size, **options)


@overridable
def sparse_csc_tensor(ccol_indices: Any, row_indices: Any, values: Any, size: Any = None, **options: Any) -> Tensor:
    return _compressed(formats.sparse_csc, ccol_indices, row_indices, values, size, **options)


@overridable
def sparse_bsr_tensor(crow_indices: Any, col_indices: Any, values: Any, size: Any = None, **options: Any) -> Tensor:
    return _compressed(formats.sparse_bsr, crow_indices, col_indices, values, size, **options)


@overridable
def sparse_bsc_tensor(ccol_indices: Any, row_indices: Any, values: Any, size: Any = None, **options: Any) -> Tensor:
    return _compressed(formats.sparse_bsc, ccol_indices, row_indices, values, size, **options)


def _validate_sparse_coo_tensor_args(indices: Tensor, values: Tensor, size: Any, is_coalesced: Any = None) -> None:
    sparse_coo_tensor(indices, values, size, check_invariants=True, is_coalesced=is_coalesced)


def _validate_sparse_compressed_tensor_args(
    compressed_indices: Tensor, plain_indices: Tensor, values: Tensor, size: Any, layout: formats.layout
) -> None:
    sparse_compressed_tensor(compressed_indices, plain_indices, values, size, layout=layout, check_invariants=True)


@composite(OUT, name="_convert_indices_from_coo_to_csr")
def _convert_indices_from_coo_to_csr(input: Tensor, size: int, *, out_int32: bool = False) -> Any:
    """Where each of `size` rows starts among the sorted rows of the entries. Graph libraries call it."""
    return searchsorted(input.long(), arange(size + 1, device=input.device), out_int32=out_int32)


@composite(OUT, name="_convert_indices_from_csr_to_coo")
def _convert_indices_from_csr_to_coo(
    crow_indices: Tensor, col_indices: Tensor, *, out_int32: bool = False, transpose: bool = False
) -> Any:
    size = (
        *col_indices.shape[:-1],
        crow_indices.shape[-1] - 1,
        int(col_indices.max()) + 1 if col_indices.numel() else 0,
    )
    indices = (
        sparse_csr_tensor(crow_indices, col_indices, col_indices, size, check_invariants=False).to_sparse()._indices()
    )
    indices = indices[[*range(len(size) - 2), -1, -2]] if transpose else indices
    return indices.int() if out_int32 else indices


def _conversion() -> Any:
    from clorch._operators.sparse import conversion

    return conversion


@method
def to_sparse(
    self: Tensor,
    sparse_dim: int | None = None,
    *,
    layout: formats.layout | None = None,
    blocksize: Any = None,
    dense_dim: int | None = None,
) -> Any:
    return _conversion().to_sparse(self, sparse_dim, layout=layout, blocksize=blocksize, dense_dim=dense_dim)


@method
def to_sparse_coo(self: Tensor) -> Any:
    return _conversion().to_sparse_coo(self)


@method
def to_sparse_csr(self: Tensor, dense_dim: int | None = None) -> Any:
    return _conversion().to_sparse_csr(self, dense_dim)


@method
def to_sparse_csc(self: Tensor, dense_dim: int | None = None) -> Any:
    return _conversion().to_sparse_csc(self, dense_dim)


@method
def to_sparse_bsr(self: Tensor, blocksize: Any, dense_dim: int | None = None) -> Any:
    return _conversion().to_sparse_bsr(self, blocksize, dense_dim)


@method
def to_sparse_bsc(self: Tensor, blocksize: Any, dense_dim: int | None = None) -> Any:
    return _conversion().to_sparse_bsc(self, blocksize, dense_dim)


@method
def to_dense(self: Tensor, dtype: dtypes.dtype | None = None, *, masked_grad: bool | None = None) -> Any:
    """`masked_grad` concerns the elements that a sparse tensor leaves out, and a strided one leaves out none."""
    return self.to(dtype=dtype)


@method
def dense_dim(self: Tensor) -> int:
    return self.ndim


@method
def sparse_dim(self: Tensor) -> int:
    return 0


def _strided_error(name: str) -> NotImplementedError:
    return NotImplementedError(
        f"{name}() needs a sparse tensor where it got a strided one. Convert it with to_sparse()"
    )


def _add_accessor(name: str) -> None:
    def accessor(self: Tensor) -> Any:
        raise _strided_error(name)

    method(_named(accessor, name))


def _copying(name: str) -> Callable[..., Any]:
    def copy(input: Tensor) -> Any:
        return getattr(input, name)().clone()

    return composite(OUT, name=f"{name}_copy")(copy)


_PARTS = ("indices", "values", "crow_indices", "col_indices", "ccol_indices", "row_indices")
for _name in (*_PARTS, "coalesce", "is_coalesced", "_indices", "_values", "_nnz", "_dimI", "_dimV"):
    _add_accessor(_name)
indices_copy, values_copy, crow_indices_copy, col_indices_copy, ccol_indices_copy, row_indices_copy = map(
    _copying, _PARTS
)


@method
def _coalesced_(self: Tensor, coalesced: bool) -> Any:
    raise _strided_error("_coalesced_")


@method
def sparse_mask(self: Tensor, mask: Tensor) -> Any:
    raise _strided_error("sparse_mask")


@method
def sparse_resize_(self: Tensor, size: Sequence[int], sparse_dim: int, dense_dim: int) -> Any:
    raise _strided_error("sparse_resize_")


@method
def sparse_resize_and_clear_(self: Tensor, size: Sequence[int], sparse_dim: int, dense_dim: int) -> Any:
    raise _strided_error("sparse_resize_and_clear_")


@method
def resize_as_sparse_(self: Tensor, the_template: Tensor) -> Any:
    raise _strided_error("resize_as_sparse_")


@composite()
def native_norm(input: Tensor, p: Any = 2, dim: Any = None, keepdim: bool = False, dtype: Any = None) -> Any:
    raise _strided_error("native_norm")


@composite(OUT)
def hspmm(mat1: Tensor, mat2: Tensor) -> Any:
    raise _strided_error("hspmm")


@composite(METHOD)
def smm(input: Tensor, mat2: Tensor) -> Any:
    raise _strided_error("smm")


@composite(METHOD | OUT)
def sspaddmm(input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Any = 1, alpha: Any = 1) -> Any:
    raise _strided_error("sspaddmm")


@composite(OUT)
def spmm(input: Tensor, mat2: Tensor) -> Any:
    return input.mm(mat2)


dsmm, hsmm, saddmm = spmm, hspmm, sspaddmm
