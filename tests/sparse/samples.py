"""Small sparse tensors that are the same in both libraries."""

import pytest

from tests.oracle import sample

quiet = pytest.mark.filterwarnings("ignore:Sparse", "ignore:.*sparse.*Tensor.* is deprecated")


def holed(lib, *shape, seed=0, dtype="float32"):
    """A strided tensor, about half of which is zero."""
    return sample(lib, *shape, seed=seed, dtype=dtype) * sample(lib, *shape, seed=seed + 1, dtype="bool")


def in_layout(lib, layout, *shape, seed=0, dtype="float32"):
    blocksize = (2, 2) if layout in ("bsr", "bsc") else None
    return holed(lib, *shape, seed=seed, dtype=dtype).to_sparse(
        layout=getattr(lib, f"sparse_{layout}"), blocksize=blocksize
    )


def uncoalesced(lib, *dense, dtype="float32"):
    """3 by 4, with entries out of order and one twice."""
    values = sample(lib, 5, *dense, dtype=dtype)
    return lib.sparse_coo_tensor([[2, 0, 2, 0, 1], [1, 3, 1, 0, 2]], values, (3, 4, *dense))


def gradients(lib, function, *inputs):
    """The result, and the layout and the elements of each gradient."""
    inputs = [each.requires_grad_() for each in inputs]
    result = function(*inputs)
    dense = result.to_dense()
    grads = lib.autograd.grad(dense, inputs, sample(lib, *dense.shape, dtype=str(dense.dtype)[6:], seed=9))
    return dense, [(str(each.layout), each.to_dense()) for each in (result, *grads)]
