"""How a v2 function picks its kernel from the type of its input."""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

import PIL.Image

from clorch._core.tensor.base import Tensor
from clorch.vision import tv_tensors
from clorch.vision.tv_tensors import BoundingBoxes, Image, KeyPoints, Mask, TVTensor, Video

Function = Callable[..., Any]

_HOME = "clorch.vision.transforms.v2.functional"
_BUILT_IN = (BoundingBoxes, Image, KeyPoints, Mask, TVTensor, Video)
# For each function, the kernel for each kind of TVTensor. It gets the input, and the other arguments by name.
_KERNELS: dict[Function, dict[type, Function]] = {}


def is_pure_tensor(inpt: Any) -> bool:
    return isinstance(inpt, Tensor) and not isinstance(inpt, TVTensor)


def plain(inpt: Any) -> Any:
    return inpt.as_subclass(Tensor) if isinstance(inpt, TVTensor) else inpt


def _published(call: Any, model: Function, name: str, first: str, without: tuple[str, ...] = ()) -> Function:
    """Give `call` the signature of `model`, with another name for its first parameter, and a name to be pickled by."""
    head, *rest = inspect.signature(model).parameters.values()
    call.__signature__ = inspect.Signature([head.replace(name=first), *(p for p in rest if p.name not in without)])
    call.__name__ = call.__qualname__ = name
    call.__module__, call.__doc__ = _HOME, model.__doc__
    return call


def _named_arguments(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    bound = function.__signature__.bind(*args, **kwargs)
    bound.apply_defaults()
    (_, inpt), *others = bound.arguments.items()
    return inpt, dict(others)


def _renamed(kernel: Function, name: str, first: str) -> Function:
    def call(*args: Any, **kwargs: Any) -> Any:
        inpt, *others = (kwargs.pop(first), *args) if first in kwargs else args
        return kernel(plain(inpt), *others, **kwargs)

    return _published(call, kernel, name, first)


def for_masks(kernel: Function, name: str) -> Function:
    """An image's kernel, which treats each mask as an image of one channel and blends nothing."""
    blends = "interpolation" in inspect.signature(kernel).parameters

    def call(*args: Any, **kwargs: Any) -> Tensor:
        mask, arguments = _named_arguments(call, args, kwargs)
        nearest = {"interpolation": "nearest"} if blends else {}
        return kernel(plain(mask).unsqueeze(-3), **arguments, **nearest).squeeze(-3)

    return _published(call, kernel, name, "mask", ("interpolation", "antialias"))


def _on_tv_tensors(kernel: Function) -> Function:
    """The kernel gets those arguments, and those facts of the input, that it has parameters for."""
    _, *wanted = inspect.signature(kernel).parameters

    def call(inpt: TVTensor, **arguments: Any) -> Any:
        known = {name: getattr(inpt, name) for name in inpt._facts} | arguments
        result = kernel(plain(inpt), **{name: known[name] for name in wanted if name in known})
        if not isinstance(result, tuple):
            return tv_tensors.wrap(result, like=inpt)
        if isinstance(inpt, BoundingBoxes | KeyPoints):
            return tv_tensors.wrap(result[0], like=inpt, canvas_size=result[1])
        return tuple(tv_tensors.wrap(part, like=inpt) for part in result)

    return call


def _kernel(function: Function, inpt: TVTensor) -> Function | None:
    kernels = _KERNELS[function]
    return next((kernels[kind] for kind in type(inpt).__mro__ if kind in kernels), None)


def family(name: str, for_images: Function, *for_others: Function, first: str = "inpt") -> tuple[Function, ...]:
    """The function, and its kernels for images and for videos. `for_others` has those for masks, boxes and points."""

    def call(*args: Any, **kwargs: Any) -> Any:
        if args and not isinstance(args[0], TVTensor):
            return for_images(*args, **kwargs)
        inpt, arguments = _named_arguments(call, args, kwargs)
        if not isinstance(inpt, TVTensor):
            return for_images(inpt, **arguments)
        if (kernel := _kernel(call, inpt)) is None:
            known = ", ".join(kind.__name__ for kind in _KERNELS[call])
            raise TypeError(f"{name} takes a tensor, a PIL image or one of {known}, but got {type(inpt).__name__}")
        return kernel(inpt, **arguments)

    kernels = zip((Image, Video, Mask, BoundingBoxes, KeyPoints), (for_images, for_images, *for_others), strict=False)
    _KERNELS[call] = {kind: _on_tv_tensors(kernel) for kind, kernel in kernels}
    by_name = (_renamed(for_images, f"{name}_{kind}", kind) for kind in ("image", "video"))
    return _published(call, for_images, name, first), *by_name


def without_videos(functions: tuple[Function, ...]) -> tuple[Function, ...]:
    del _KERNELS[functions[0]][Video]
    return functions[:2]


def register_kernel(functional: Function | str, tv_tensor_cls: type) -> Callable[[Function], Function]:
    """A decorator for what `functional` should do with a TVTensor class of one's own."""
    function = getattr(sys.modules[_HOME], functional, None) if isinstance(functional, str) else functional
    if function not in _KERNELS:
        raise ValueError(f"{functional!r} is not a function of transforms.v2.functional that has kernels")
    if not (isinstance(tv_tensor_cls, type) and issubclass(tv_tensor_cls, TVTensor)) or tv_tensor_cls in _BUILT_IN:
        raise ValueError(f"A kernel can be registered for one's own subclass of TVTensor, not for {tv_tensor_cls!r}")

    def register(kernel: Function) -> Function:
        if tv_tensor_cls in _KERNELS[function]:
            raise ValueError(f"{function.__name__} already has a kernel for {tv_tensor_cls.__name__}")
        _KERNELS[function][tv_tensor_cls] = kernel
        return kernel

    return register


def call_if_it_applies(function: Function, inpt: Any, *args: Any, **kwargs: Any) -> Any:
    """What has no kernel, such as a box in a change of colour, passes through."""
    if isinstance(inpt, TVTensor) and function in _KERNELS:
        applies = _kernel(function, inpt) is not None
    else:
        applies = isinstance(inpt, Tensor | PIL.Image.Image)
    return function(inpt, *args, **kwargs) if applies else inpt


class WhereTheyApply:
    """The v2 functions as attributes, each called through `call_if_it_applies`."""

    def __getattr__(self, name: str) -> Function:
        if name.startswith("_"):
            raise AttributeError(name)
        return functools.partial(call_if_it_applies, getattr(sys.modules[_HOME], name))
