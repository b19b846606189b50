"""What PyTorch's functions for sparse layouts do here, where every tensor is strided."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

from clorch._core.support import refusals
from clorch._operators.toolkit import Tensor, dtypes, method

__all__ = [
    "sparse_bsc_tensor",
    "sparse_bsr_tensor",
    "sparse_compressed_tensor",
    "sparse_coo_tensor",
    "sparse_csc_tensor",
    "sparse_csr_tensor",
]


def refusal(name: str) -> Callable[..., NoReturn]:
    return refusals.refusal(
        name,
        "clorch has strided tensors only, and no sparse layouts. "
        "Use a dense tensor, or index_add and index_select on the indices and values",
    )


sparse_bsc_tensor = refusal("sparse_bsc_tensor")
sparse_bsr_tensor = refusal("sparse_bsr_tensor")
sparse_compressed_tensor = refusal("sparse_compressed_tensor")
sparse_coo_tensor = refusal("sparse_coo_tensor")
sparse_csc_tensor = refusal("sparse_csc_tensor")
sparse_csr_tensor = refusal("sparse_csr_tensor")

for _suffix in ("", "_coo", "_csr", "_csc", "_bsr", "_bsc"):
    method(refusal(f"to_sparse{_suffix}"))
for _name in ("coalesce", "is_coalesced", "sparse_mask", "sparse_resize_", "sparse_resize_and_clear_"):
    method(refusal(_name))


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
