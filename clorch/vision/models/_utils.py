"""Helpers for those who build models. The names, misspelt or not, are torchvision's."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from clorch import nn
from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor

_Value = TypeVar("_Value")


class IntermediateLayerGetter(nn.ModuleDict):
    """Runs a model's children in order, and returns the results of those in `return_layers` under their new names."""

    _version = 2

    def __init__(self, model: nn.Module, return_layers: Mapping[str, str]) -> None:
        children = dict(model.named_children())
        if unknown := [name for name in return_layers if name not in children]:
            raise ValueError(f"return_layers names {unknown}, but the model's children are {list(children)}")
        last = max((list(children).index(name) for name in return_layers), default=0)
        super().__init__(OrderedDict(list(children.items())[: last + 1]))
        self.return_layers = return_layers

    def forward(self, x: Tensor) -> OrderedDict[str, Tensor]:
        results = OrderedDict()
        for name, layer in self.items():
            x = layer(x)
            if name in self.return_layers:
                results[self.return_layers[name]] = x
        return results


def _make_divisible(v: float, divisor: int, min_value: int | None = None) -> int:
    """The nearest multiple of `divisor`, or the next if that would lose more than a tenth."""
    nearest = max(divisor if min_value is None else min_value, int(v + divisor / 2) // divisor * divisor)
    return nearest + divisor if nearest < 0.9 * v else nearest


def require_settings(settings: object, kind: type) -> None:
    if not settings:
        raise ValueError(f"The list of {kind.__name__} must not be empty")
    if not isinstance(settings, Sequence) or not all(isinstance(each, kind) for each in settings):
        raise TypeError(f"Expected a list of {kind.__name__}, but got {settings!r}")


def _ovewrite_value_param(param: str, actual: _Value | None, expected: _Value) -> _Value:
    if actual is not None and actual != expected:
        raise ValueError(f"This model or its weights need {param}={expected}, but got {actual}")
    return expected


def _ovewrite_named_param(kwargs: dict[str, Any], param: str, new_value: Any) -> None:
    kwargs[param] = _ovewrite_value_param(param, kwargs.get(param), new_value)


def handle_legacy_interface(
    **weights: tuple[str, Any],
) -> Callable[[Callable[..., _Value]], Callable[..., _Value]]:
    """Let a builder take its keywords by position, and flags such as `pretrained=True`.

    For each argument that takes weights, give its flag and the weights meant, or a function of the keywords.
    """

    def decorate(builder: Callable[..., _Value]) -> Callable[..., _Value]:
        kinds = {name: each.kind for name, each in inspect.signature(builder).parameters.items()}
        keywords = [name for name, kind in kinds.items() if kind is inspect.Parameter.KEYWORD_ONLY]
        positions = sum(kind <= inspect.Parameter.POSITIONAL_OR_KEYWORD for kind in kinds.values())

        @functools.wraps(builder)
        def build(*args: Any, **kwargs: Any) -> _Value:
            if len(args) > positions + len(keywords):
                raise TypeError(f"{builder.__name__}() got too many positional arguments")
            if moved := dict(zip(keywords, args[positions:], strict=False)):
                warnings.warn(f"Passing {', '.join(moved)} by position is deprecated: use keywords", stacklevel=2)
            kwargs = dict(**moved, **kwargs)
            for name, (flag, meaning) in weights.items():
                if isinstance(kwargs.get(name), bool):
                    kwargs[flag] = kwargs.pop(name)
                if flag in kwargs and kwargs.get(name) is None:
                    is_wanted = kwargs.pop(flag)
                    kwargs[name] = (meaning(kwargs) if callable(meaning) else meaning) if is_wanted else None
                    if is_wanted and kwargs[name] is None:
                        raise ValueError(f"No weights of {builder.__name__} go by '{flag}'. Choose some with {name}=")
                    warnings.warn(f"'{flag}' is deprecated: write {name}={kwargs[name]}", stacklevel=2)
            return builder(*args[:positions], **kwargs)

        return build

    return decorate


__getattr__ = missing_names(__name__)
