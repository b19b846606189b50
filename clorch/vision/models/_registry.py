"""The functions that build each named model, and look-ups by name."""

from __future__ import annotations

import fnmatch
import warnings
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar

from clorch.nn import Module
from clorch.vision.models._weights import WeightsEnum

__all__ = ["get_model", "get_model_builder", "get_model_weights", "get_weight", "list_models"]

_Model = TypeVar("_Model", bound=Module)
_BUILDERS: dict[str, Callable[..., Module]] = {}
_WEIGHTS: dict[str, type[WeightsEnum]] = {}


def builder(published: type[WeightsEnum], make: Callable[..., _Model], **fixed: Any) -> Callable[..., _Model]:
    """Register and return the function, named after `published`, that calls `make` and loads the chosen weights."""
    name = published.__name__.removesuffix("_Weights").lower()

    def build(weights: Any = None, progress: bool = True, **kwargs: Any) -> _Model:
        if weights is None and "pretrained" in kwargs:
            weights = bool(kwargs.pop("pretrained"))
        if isinstance(weights, bool):
            weights = published["IMAGENET1K_V1"] if weights else None
            warnings.warn(f"'pretrained' is deprecated: write {name}(weights={weights})", stacklevel=2)
        chosen = published.verify(weights)
        required = fixed if chosen is None else fixed | {"num_classes": len(chosen.meta["categories"])}
        for option, value in required.items():
            if kwargs.setdefault(option, value) != value:
                raise ValueError(f"{name}(weights={chosen}) needs {option}={value}, but got {kwargs[option]}")
        state = None if chosen is None else chosen.get_state_dict(progress=progress)
        model = make(state is not None, **kwargs)
        if state is not None:
            model.load_state_dict(state)
        return model

    build.__name__ = build.__qualname__ = name
    build.__module__ = published.__module__
    build.__doc__ = f"A new {name}. `weights` is a member of {published.__name__}, its name, or None for random ones."
    _BUILDERS[name], _WEIGHTS[name] = build, published
    return build


def list_models(
    module: ModuleType | None = None,
    include: Iterable[str] | str | None = None,
    exclude: Iterable[str] | str | None = None,
) -> list[str]:
    """The models' names. `include` and `exclude` are shell patterns."""
    names = list(_BUILDERS) if module is None or module.__name__ == __package__ else []

    def matching(patterns: Iterable[str] | str) -> set[str]:
        several = [patterns] if isinstance(patterns, str) else patterns
        return {name for pattern in several for name in fnmatch.filter(names, pattern)}

    return sorted(matching(include or "*") - matching(exclude or ()))


def get_model_builder(name: str) -> Callable[..., Module]:
    if name.lower() not in _BUILDERS:
        raise ValueError(f"Unknown model {name}. clorch has {', '.join(list_models())}")
    return _BUILDERS[name.lower()]


def get_model(name: str, **config: Any) -> Module:
    return get_model_builder(name)(**config)


def get_model_weights(name: Callable[..., Module] | str) -> type[WeightsEnum]:
    return _WEIGHTS[get_model_builder(name if isinstance(name, str) else name.__name__).__name__]


def get_weight(name: str) -> WeightsEnum:
    """The member with a full name such as "ResNet50_Weights.DEFAULT"."""
    family, _, member = name.partition(".")
    for published in _WEIGHTS.values():
        if published.__name__ == family:
            return published[member]
    raise ValueError(f"Unknown weights {name!r}. A name looks like 'ResNet50_Weights.DEFAULT'")
