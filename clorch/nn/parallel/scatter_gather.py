"""Splits the tensors in nested containers over devices, and joins them again."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.arranging.stacking import atleast_1d
from clorch._operators.joining import cat
from clorch._runtime.ir.devices import DeviceLike

__all__ = ["gather", "scatter", "scatter_kwargs"]


def _rebuilt(container: Any, items: Sequence[Any]) -> Any:
    if isinstance(container, dict):
        return type(container)(zip(container, items, strict=True))
    return type(container)(*items) if hasattr(container, "_fields") else type(container)(items)


def _device(target: DeviceLike) -> DeviceLike:
    return "cpu" if target == -1 else target


def scatter(inputs: Any, target_gpus: Sequence[DeviceLike], dim: int = 0) -> Any:
    """A share of `inputs` for each device, or fewer for a small batch. What is not a tensor is given to all."""
    if isinstance(inputs, Tensor):
        chunks = inputs.chunk(len(target_gpus), dim)
        return tuple(chunk.to(_device(target)) for chunk, target in zip(chunks, target_gpus, strict=False))
    if not isinstance(inputs, tuple | list | dict) or not inputs:
        return [inputs] * len(target_gpus)
    shares = [scatter(item, target_gpus, dim) for item in (inputs.values() if isinstance(inputs, dict) else inputs)]
    return [_rebuilt(inputs, items) for items in zip(*shares, strict=False)]


def scatter_kwargs(
    inputs: tuple[Any, ...], kwargs: dict[str, Any] | None, target_gpus: Sequence[DeviceLike], dim: int = 0
) -> tuple[tuple[Any, ...], tuple[dict[str, Any], ...]]:
    """The positional and the keyword arguments for each device."""
    positional, named = zip(*scatter((inputs, kwargs or {}), target_gpus, dim), strict=True)
    return positional, named


def gather(outputs: Any, target_device: DeviceLike, dim: int = 0) -> Any:
    """Concatenate the tensors that have the same place in each output. Scalars become a vector."""
    first = outputs[0]
    if first is None:
        return None
    if isinstance(first, Tensor):
        return cat([atleast_1d(output.to(_device(target_device))) for output in outputs], dim)
    if not isinstance(first, tuple | list | dict):
        raise TypeError(f"gather() joins tensors and containers of them, but an output holds {type(first).__name__}")
    if any(len(output) != len(first) for output in outputs):
        raise ValueError("gather() cannot join outputs that differ in length")
    keys = first if isinstance(first, dict) else range(len(first))
    return _rebuilt(first, [gather([output[key] for output in outputs], target_device, dim) for key in keys])
