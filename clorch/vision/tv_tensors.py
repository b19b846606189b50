"""Tensors that tell v2 transforms what they are: images, videos, masks, boxes or key points."""

from __future__ import annotations

import contextlib
import enum
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import PIL.Image

from clorch._core.dispatch import overriding
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import as_tensor
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import DeviceLike
from clorch.vision._planes import channels_first

__all__ = [
    "BoundingBoxFormat",
    "BoundingBoxes",
    "Image",
    "KeyPoints",
    "Mask",
    "TVTensor",
    "Video",
    "is_rotated_bounding_format",
    "set_return_type",
    "wrap",
]

_KEEP_THE_TYPE = {getattr(Tensor, name) for name in ("clone", "detach", "pin_memory", "requires_grad_", "to")}
_every_op_keeps_the_type = False


def set_return_type(return_type: str) -> contextlib.AbstractContextManager[Any]:
    """Make ops on these types return a "Tensor" or a "TVTensor", from now on or for the length of a `with` block."""
    global _every_op_keeps_the_type
    if return_type.lower() not in ("tensor", "tvtensor"):
        raise ValueError(f"return_type should be 'Tensor' or 'TVTensor', but it is {return_type!r}")
    undoing = contextlib.ExitStack()
    undoing.callback(set_return_type, "TVTensor" if _every_op_keeps_the_type else "Tensor")
    _every_op_keeps_the_type = return_type.lower() == "tvtensor"
    return undoing


class TVTensor(Tensor):
    """The base of the types. Copying or moving one keeps its type, and any other op gives a plain tensor."""

    # The attributes that say how to read the numbers.
    _facts: ClassVar[tuple[str, ...]] = ()

    @staticmethod
    def _to_tensor(
        data: Any,
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool | None = None,
    ) -> Tensor:
        if isinstance(data, PIL.Image.Image):
            data = channels_first(data)
        tensor = as_tensor(_plain(data), dtype, device)
        return tensor if requires_grad is None else tensor.requires_grad_(requires_grad)

    @classmethod
    def wrap(cls, tensor: Tensor, like: Any, **kwargs: Any) -> Any:
        """`tensor` as this type, with the facts of `like` that `kwargs` does not replace."""
        wrapped = tensor.as_subclass(cls)
        if cls._facts:
            wrapped = cls._with_facts(wrapped, **{name: getattr(like, name) for name in cls._facts} | kwargs)
        return wrapped

    @classmethod
    def _with_facts(cls, tensor: Tensor, **facts: Any) -> Any:
        """A single box or point becomes a list of one."""
        wrapped = (_plain(tensor)[None] if tensor.ndim == 1 else tensor).as_subclass(cls)
        for name in cls._facts:
            setattr(wrapped, name, facts[name])
        return wrapped

    @classmethod
    def __torch_function__(
        cls,
        func: Callable[..., Any],
        types: Sequence[type],
        args: Sequence[Any] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        if not all(issubclass(cls, other) for other in types):
            return NotImplemented
        with overriding.without_subclasses():
            result = func(*args, **(kwargs or {}))
        if not (_every_op_keeps_the_type or (func in _KEEP_THE_TYPE and isinstance(args[0], cls))):
            return result.as_subclass(Tensor) if isinstance(result, cls) else result
        given = [*args, *(kwargs or {}).values()]
        items = (item for each in given for item in (each if isinstance(each, tuple | list) else [each]))
        return _like(result, next(item for item in items if isinstance(item, cls)))

    def __deepcopy__(self, memo: dict[int, Any]) -> Any:
        return self.detach().clone().requires_grad_(self.requires_grad)

    def __repr__(self, **options: Any) -> str:  # type: ignore[override, unused-ignore]
        facts = "".join(f", {name}={getattr(self, name)}" for name in self._facts)
        return f"{super().__repr__(**options)[:-1]}{facts})"


def _plain(data: Any) -> Any:
    return data.as_subclass(Tensor) if isinstance(data, TVTensor) else data


def _like(result: Any, model: TVTensor) -> Any:
    if isinstance(result, Tensor) and not isinstance(result, type(model)):
        wrapped = result.as_subclass(type(model))
        vars(wrapped).update({name: getattr(model, name) for name in model._facts})
        return wrapped
    if isinstance(result, tuple | list) and any(isinstance(item, Tensor) for item in result):
        return type(result)([_like(item, model) for item in result])
    return result


def wrap(wrappee: Tensor, *, like: Any, **kwargs: Any) -> Any:
    """`wrappee` with the type of `like`, and with the facts of `like` that `kwargs` does not replace."""
    return type(like).wrap(wrappee, like, **kwargs) if isinstance(like, TVTensor) else wrappee.as_subclass(type(like))


class _Picture(TVTensor):
    def __new__(
        cls,
        data: Any,
        *,
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool | None = None,
    ) -> Any:
        return cls._shaped(cls._to_tensor(data, dtype, device, requires_grad)).as_subclass(cls)

    @staticmethod
    def _shaped(tensor: Tensor) -> Tensor:
        return tensor


class Image(_Picture):
    """Pixels of shape (..., C, H, W)."""

    @staticmethod
    def _shaped(tensor: Tensor) -> Tensor:
        if tensor.ndim < 2:
            raise ValueError(f"An image has at least 2 dimensions, but this tensor has {tensor.ndim}")
        return tensor[None] if tensor.ndim == 2 else tensor


class Video(_Picture):
    """Frames of shape (..., T, C, H, W)."""

    @staticmethod
    def _shaped(tensor: Tensor) -> Tensor:
        if tensor.ndim < 4:
            raise ValueError(f"A video has at least 4 dimensions, but this tensor has {tensor.ndim}")
        return tensor


class Mask(_Picture):
    """Labels of shape (..., H, W), which move with the image and are never blended."""


class BoundingBoxFormat(enum.Enum):
    """What a box's numbers mean. The last three are for rotated boxes, which can be held but not transformed."""

    XYXY = "XYXY"
    XYWH = "XYWH"
    CXCYWH = "CXCYWH"
    XYWHR = "XYWHR"
    CXCYWHR = "CXCYWHR"
    XYXYXYXY = "XYXYXYXY"


def is_rotated_bounding_format(format: BoundingBoxFormat | str) -> bool:
    return (format if isinstance(format, str) else format.value) in ("XYWHR", "CXCYWHR", "XYXYXYXY")


class BoundingBoxes(TVTensor):
    """Boxes of shape (N, 4) on a canvas of a height and a width. With `clamping_mode=None` they may leave it."""

    _facts = ("format", "canvas_size", "clamping_mode")
    format: BoundingBoxFormat
    canvas_size: tuple[int, int]
    clamping_mode: str | None

    def __new__(
        cls,
        data: Any,
        *,
        format: BoundingBoxFormat | str,
        canvas_size: tuple[int, int],
        clamping_mode: str | None = "soft",
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool | None = None,
    ) -> Any:
        tensor = cls._to_tensor(data, dtype, device, requires_grad)
        return cls._with_facts(tensor, format=format, canvas_size=canvas_size, clamping_mode=clamping_mode)

    @classmethod
    def _with_facts(cls, tensor: Tensor, **facts: Any) -> Any:
        if tensor.ndim not in (1, 2):
            raise ValueError(f"Boxes have 1 or 2 dimensions, but this tensor has {tensor.ndim}")
        if facts["clamping_mode"] not in ("soft", "hard", None):
            raise ValueError(f"clamping_mode should be 'soft', 'hard' or None, but it is {facts['clamping_mode']!r}")
        if isinstance(facts["format"], str):
            facts["format"] = BoundingBoxFormat[facts["format"].upper()]
        return super()._with_facts(tensor, **facts)


class KeyPoints(TVTensor):
    """Points (x, y), of shape (..., 2), on a canvas of a height and a width."""

    _facts = ("canvas_size",)
    canvas_size: tuple[int, int]

    def __new__(
        cls,
        data: Any,
        *,
        canvas_size: tuple[int, int],
        dtype: dtypes.dtype | None = None,
        device: DeviceLike | None = None,
        requires_grad: bool | None = None,
    ) -> Any:
        tensor = cls._to_tensor(data, dtype, device, requires_grad)
        if tensor.shape[-1:] != (2,):
            raise ValueError(f"Key points have the shape (..., 2), but this tensor has {list(tensor.shape)}")
        return cls._with_facts(tensor, canvas_size=canvas_size)


__getattr__ = missing_names(__name__)
