"""Functions that PyTorch has removed or deprecated, but whose names it keeps."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

from clorch._operators.arguments import require_tensors
from clorch._operators.toolkit import Tensor, method
from clorch._runtime.observe import callsite

__all__ = ["eig", "lstsq", "matrix_rank", "solve", "symeig"]


def _removed(name: str, successor: str) -> Callable[..., NoReturn]:
    def refuse(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"torch.{name} was deprecated in version 1.9 and is now removed. Use torch.linalg.{successor}"
        )

    refuse.__name__ = refuse.__qualname__ = name
    return refuse


eig = method(_removed("eig", "eig"))
lstsq = method(_removed("lstsq", "lstsq, which takes the matrix first"))
matrix_rank = _removed("matrix_rank", "matrix_rank")
solve = method(_removed("solve", "solve, which takes the matrix first"))
symeig = method(_removed("symeig", "eigh"))


def _resized(name: str, tensor: Tensor, shape: tuple[int, ...]) -> Any:
    callsite.warn(f"non-inplace {name} is deprecated. Use reshape")
    if math.prod(shape) != tensor.numel():
        raise RuntimeError(f"{name} cannot change the number of elements, from {list(tensor.shape)} to {list(shape)}")
    return tensor.contiguous().view(shape)


@method
def resize(self: Tensor, *sizes: int) -> Any:
    return _resized("resize", self, sizes)


@method
def resize_as(self: Tensor, tensor: Tensor) -> Any:
    require_tensors("resize_as", tensor=tensor)
    return _resized("resize_as", self, tensor.shape)
