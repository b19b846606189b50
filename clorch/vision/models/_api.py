"""Look-ups of models and their weights by name."""

from __future__ import annotations

import fnmatch
import inspect
import sys
import typing
from collections.abc import Callable, Iterable
from types import ModuleType
from typing import Any, TypeVar

from clorch.nn import Module
from clorch.vision.models._weights import Weights, WeightsEnum

__all__ = [
    "Weights",
    "WeightsEnum",
    "get_model",
    "get_model_builder",
    "get_model_weights",
    "get_weight",
    "list_models",
]

_Builder = TypeVar("_Builder", bound=Callable[..., Module])
BUILTIN_MODELS: dict[str, Callable[..., Module]] = {}


def register_model(name: str | None = None) -> Callable[[_Builder], _Builder]:
    """Make a builder known by `name`, or by its own. The annotation of its `weights` names their enum."""

    def register(builder: _Builder) -> _Builder:
        key = builder.__name__ if name is None else name
        if key in BUILTIN_MODELS:
            raise ValueError(f"A model is already registered under the name {key!r}")
        BUILTIN_MODELS[key] = builder
        return builder

    return register


def list_models(
    module: ModuleType | None = None,
    include: Iterable[str] | str | None = None,
    exclude: Iterable[str] | str | None = None,
) -> list[str]:
    """The models' names, or those of one package. `include` and `exclude` are shell patterns."""
    packages = {name: builder.__module__.rpartition(".")[0] for name, builder in BUILTIN_MODELS.items()}
    names = [name for name, package in packages.items() if module is None or sys.modules.get(package) is module]

    def matching(patterns: Iterable[str] | str) -> set[str]:
        several = [patterns] if isinstance(patterns, str) else patterns
        return {name for pattern in several for name in fnmatch.filter(names, pattern)}

    return sorted(matching(include or "*") - matching(exclude or ()))


def get_model_builder(name: str) -> Callable[..., Module]:
    if name.lower() not in BUILTIN_MODELS:
        raise ValueError(f"Unknown model {name}. clorch has {', '.join(list_models())}")
    return BUILTIN_MODELS[name.lower()]


def get_model(name: str, **config: Any) -> Module:
    return get_model_builder(name)(**config)


def _enums_of(builder: Callable[..., Module]) -> list[type[WeightsEnum]]:
    annotation = inspect.get_annotations(builder).get("weights")
    if isinstance(annotation, str):
        annotation = typing.get_type_hints(builder)["weights"]
    choices = (annotation, *typing.get_args(annotation))
    return [each for each in choices if isinstance(each, type) and issubclass(each, WeightsEnum)]


def get_model_weights(name: Callable[..., Module] | str) -> type[WeightsEnum]:
    """The enum of weights for a builder or its name."""
    for published in _enums_of(get_model_builder(name) if isinstance(name, str) else name):
        return published
    raise ValueError(f"{name} has no argument 'weights' that is annotated with a WeightsEnum")


def get_weight(name: str) -> WeightsEnum:
    """The member with a full name such as "ResNet50_Weights.DEFAULT"."""
    family, _, member = name.partition(".")
    for builder in BUILTIN_MODELS.values():
        for published in _enums_of(builder):
            if published.__name__ == family and member:
                return published[member]
    raise ValueError(f"Unknown weights {name!r}. A name looks like 'ResNet50_Weights.DEFAULT'")
