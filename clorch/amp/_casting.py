"""Autocast's per-thread settings, and the conversion of an op's arguments that they call for."""

from __future__ import annotations

import threading
from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._runtime.ir import dtypes
from clorch._runtime.record.threads import this_thread
from clorch.amp._rules import RULES, Rule

DEFAULT_DTYPES = {"cpu": dtypes.bfloat16, "xla": dtypes.bfloat16, "hpu": dtypes.bfloat16} | dict.fromkeys(
    ("cuda", "mps", "xpu", "ipu", "mtia"), dtypes.float16
)

_RULES_BY_OP = {
    name: [(device_type, rules[name]) for device_type, rules in RULES.items() if name in rules]
    for name in set().union(*RULES.values())
}


class _Settings(threading.local):
    def __init__(self) -> None:
        self.enabled = dict.fromkeys(DEFAULT_DTYPES, False)
        self.dtypes = dict(DEFAULT_DTYPES)
        self.caches = True
        self.depth = 0
        # For each weight: itself, which keeps its id taken, the circumstances of its conversion, and the result.
        self.weights: dict[int, tuple[Tensor, tuple[Any, ...], Tensor]] = {}


settings = _Settings()


def set_enabled(device_type: str, enabled: bool) -> None:
    settings.enabled[device_type] = enabled
    this_thread().autocast = _converted_arguments if any(settings.enabled[kind] for kind in RULES) else None


def _converted_arguments(name: str, arguments: tuple[Any, ...]) -> tuple[Any, ...] | None:
    for device_type, rule in _RULES_BY_OP.get(name, ()):
        if settings.enabled[device_type] and (found := _eligible_dtypes(arguments, device_type)):
            if rule is Rule.UNCHANGED:
                return arguments
            dtype = _target(name, rule, found, settings.dtypes[device_type])
            if len(found) == 1 and dtype in found:
                return arguments
            return tuple([_converted(argument, device_type, dtype) for argument in arguments])
    return None


def _target(name: str, rule: Rule, found: set[dtypes.dtype], lower: dtypes.dtype) -> dtypes.dtype:
    if rule is Rule.REFUSED:
        raise RuntimeError(f"{name} is unsafe to autocast. Use {name}_with_logits, or call it outside the region")
    return lower if rule is Rule.LOWER or (rule is Rule.WIDEST and found == {lower}) else dtypes.float32


def is_eligible(tensor: Tensor, device_type: str) -> bool:
    layout = tensor._layout
    return layout.dtype.is_floating_point and layout.dtype is not dtypes.float64 and layout.device.type == device_type


def _eligible_dtypes(arguments: Sequence[Any], device_type: str) -> set[dtypes.dtype]:
    found = set()
    for argument in arguments:
        if isinstance(argument, Tensor):
            if is_eligible(argument, device_type):
                found.add(argument._layout.dtype)
        elif isinstance(argument, (tuple, list)):
            found |= _eligible_dtypes(argument, device_type)
    return found


def _converted(argument: Any, device_type: str, dtype: dtypes.dtype) -> Any:
    if isinstance(argument, Tensor):
        own = argument._layout.dtype
        if own is dtype or not is_eligible(argument, device_type):
            return argument
        is_weight = argument._requires_grad and argument._node is None and argument._base is None
        if is_weight and own is dtypes.float32 and settings.caches and settings.depth:
            return _converted_weight(argument, dtype)
        return argument.to(dtype)
    if isinstance(argument, (tuple, list)):
        items = [_converted(item, device_type, dtype) for item in argument]
        if any(new is not old for new, old in zip(items, argument, strict=True)):
            return items
    return argument


def _converted_weight(weight: Tensor, dtype: dtypes.dtype) -> Tensor:
    """A weight is converted once in a region, so its gradients add up in the narrow dtype, as in PyTorch."""
    circumstances = (dtype, this_thread().grad, this_thread().inference, tuple(weight._counter or ()))
    entry = settings.weights.get(id(weight))
    if entry is None or entry[1] != circumstances:
        entry = settings.weights[id(weight)] = (weight, circumstances, weight.to(dtype))
    return entry[2]
