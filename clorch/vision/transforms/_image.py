"""The type by which v2 transforms know that a tensor is an image. It stands in for torchvision's `tv_tensors.Image`."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from clorch._core.dispatch import overriding
from clorch._core.tensor.base import Tensor


def _keeping_type(name: str) -> Callable[..., Tensor]:
    def method(self: Tensor, *args: Any, **kwargs: Any) -> Tensor:
        return as_image(getattr(Tensor, name)(self, *args, **kwargs))

    return method


class Image(Tensor):
    """What `ToImage` returns. Copying or moving it gives an Image, and any other op a plain tensor."""

    __torch_function__ = overriding.disabled

    clone, detach, pin_memory, to = map(_keeping_type, ("clone", "detach", "pin_memory", "to"))

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        return self.detach().clone().requires_grad_(self.requires_grad)


def as_image(tensor: Tensor) -> Tensor:
    return tensor if isinstance(tensor, Image) else tensor.as_subclass(Image)


def as_plain(leaf: Any) -> Any:
    return leaf.as_subclass(Tensor) if isinstance(leaf, Image) else leaf


def like(given: Any, result: Any) -> Any:
    """`result`, as an Image if it is a tensor and was made from one."""
    return as_image(result) if isinstance(given, Image) and isinstance(result, Tensor) else result


def for_images(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, with its first parameter named as in v2. For an Image it returns an Image."""

    @functools.wraps(function)
    def call(inpt: Any, *args: Any, **kwargs: Any) -> Any:
        return like(inpt, function(as_plain(inpt), *args, **kwargs))

    call.__module__ = "clorch.vision.transforms.v2.functional"  # Pickle looks for it there.
    return call
