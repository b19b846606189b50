"""The mark with which PyTorch says how stable a part of `torch.fx` is. Libraries put it on their overrides."""

from collections.abc import Callable
from typing import TypeVar

_T = TypeVar("_T")


def compatibility(is_backward_compatible: bool) -> Callable[[_T], _T]:
    return lambda marked: marked
