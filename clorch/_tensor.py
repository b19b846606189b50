"""The module where PyTorch's pickles look for the function that rebuilds subclasses and Python attributes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.formats import strided
from clorch._core.tensor.making import with_class
from clorch._utils import _set_obj_state

__all__ = ["Tensor"]
__getattr__ = missing_names(__name__)


def _rebuild_from_type_v2(
    func: Callable[..., Tensor], new_type: type[Tensor], args: tuple[Any, ...], state: Any
) -> Tensor:
    tensor: Any = func(*args)
    cls = new_type if tensor.layout is strided else tensor._sparse_class(new_type)
    return _set_obj_state(with_class(tensor, cls), state)
