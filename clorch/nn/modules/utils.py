"""Small tools that layers share."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.devices import DeviceLike
from clorch.nn.parameter import Parameter

__all__ = ["consume_prefix_in_state_dict_if_present"]

Sizes = int | Sequence[int]
Device = DeviceLike | None
Dtype = dtypes.dtype | None


def _ntuple(count: int) -> Callable[[Any], tuple[Any, ...]]:
    """A function that repeats a single value `count` times, and keeps several as they are."""
    return lambda value: tuple(value) if isinstance(value, Iterable) else (value,) * count


_single, _pair, _triple, _quadruple = map(_ntuple, (1, 2, 3, 4))


def _reverse_repeat_tuple(t: Sequence[Any], n: int) -> tuple[Any, ...]:
    """Convolutions written for PyTorch import this."""
    return tuple(item for item in t[::-1] for _ in range(n))


def _require_rank(input: Tensor, ranks: Sequence[int]) -> None:
    if input.ndim not in ranks:
        expected = " or ".join(f"{rank}D" for rank in ranks)
        raise ValueError(f"expected {expected} input (got {input.ndim}D input)")


def _unset_parameter(shape: Sizes, device: Device, dtype: Dtype, wanted: bool = True) -> Parameter | None:
    """A parameter for `reset_parameters` to fill, or None if the layer goes without it."""
    return Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None


def _settings(layer: object, *names: str) -> str:
    return ", ".join(f"{name}={getattr(layer, name)}" for name in names)


def _changed_settings(layer: object, **defaults: object) -> list[str]:
    """`name=value` for each setting that the layer has, unless it is at its default."""
    return [_settings(layer, name) for name, default in defaults.items() if getattr(layer, name, default) != default]


def consume_prefix_in_state_dict_if_present(state_dict: dict[str, Any], prefix: str) -> None:
    """Strip `prefix` from the keys that have it, in place."""
    for key in [key for key in state_dict if key.startswith(prefix)]:
        state_dict[key.removeprefix(prefix)] = state_dict.pop(key)
    metadata = getattr(state_dict, "_metadata", {})
    for path in [path for path in metadata if path and f"{path}.".startswith(prefix)]:
        metadata[path[len(prefix) :]] = metadata.pop(path)
