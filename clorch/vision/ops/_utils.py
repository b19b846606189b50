"""What several ops share: dtypes, the list of regions, a loss's reduction, and old checkpoints' keys."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import full_like
from clorch._operators.joining import cat
from clorch._runtime.ir import dtypes
from clorch.amp.autocast_mode import is_autocast_enabled

Boxes = Tensor | Sequence[Tensor]


def _upcast(t: Tensor) -> Tensor:
    """In a dtype of the same kind that has room for an area."""
    if t.dtype.itemsize >= 4:
        return t
    return t.float() if t.is_floating_point() else t.int()


def _upcast_non_float(t: Tensor) -> Tensor:
    return t if t.dtype in (dtypes.float32, dtypes.float64) else t.float()


def is_autocast(tensor: Tensor) -> bool:
    return not tensor.is_meta and is_autocast_enabled(tensor.device.type)


def in_one_float_dtype(name: str, **operands: Tensor) -> list[Tensor]:
    """The operands, with halves widened. Only autocast excuses dtypes that differ."""
    found = {role: each.dtype for role, each in operands.items()}
    first = next(iter(operands.values()))
    if not first.is_floating_point():
        raise NotImplementedError(f"{name}() needs floating-point tensors, but got {found}")
    widened = [_upcast(each) for each in operands.values()]
    compared = widened if is_autocast(first) else operands.values()
    if len({each.dtype for each in compared}) > 1:
        raise RuntimeError(f"{name}() needs tensors of the same type, but got {found}")
    return widened


def check_roi_boxes_shape(boxes: Boxes) -> None:
    if isinstance(boxes, Tensor):
        if boxes.size(1) != 5:
            raise AssertionError(f"A tensor of boxes must be Tensor[K, 5], with image numbers first, not {boxes.shape}")
    elif not isinstance(boxes, list | tuple):
        raise AssertionError(f"boxes must be a Tensor[K, 5] or a list of Tensor[L, 4], not {type(boxes).__name__}")
    elif any(each.size(1) != 4 for each in boxes):
        raise AssertionError(f"Boxes in a list must be Tensor[L, 4], not {[list(each.shape) for each in boxes]}")


def convert_boxes_to_roi_format(boxes: Sequence[Tensor]) -> Tensor:
    """All the images' boxes, each behind its image's number."""
    return cat([cat([full_like(each[:, :1], image), each], 1) for image, each in enumerate(boxes)])


def reduced(loss: Tensor, reduction: str) -> Tensor:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"Invalid reduction {reduction!r}: it must be 'none', 'mean' or 'sum'")
    if reduction == "none":
        return loss
    return loss.mean() if reduction == "mean" else loss.sum()


def reduced_over_boxes(loss: Tensor, reduction: str) -> Tensor:
    """An image may have no boxes, and their mean is then 0."""
    return reduced(loss, "sum" if reduction == "mean" and not loss.numel() else reduction)


def settings_text(layer: object, *names: str) -> str:
    return ", ".join(f"{name}={getattr(layer, name)}" for name in names)


def respell(state_dict: dict[str, Any], prefix: str, old: str, new: str) -> None:
    """Rename the keys that are `prefix` and then the pattern `old`, as older checkpoints spell them."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        if match := re.fullmatch(old, key.removeprefix(prefix)):
            state_dict[prefix + match.expand(new)] = state_dict.pop(key)
