"""Turns a variant's description into its builder and its enum of weights."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from clorch.nn import Module
from clorch.vision.models._api import register_model
from clorch.vision.models._utils import _ovewrite_named_param, _ovewrite_value_param, handle_legacy_interface
from clorch.vision.models._weights import CLASSIFICATION, Task, WeightsEnum, published_for

_Model = TypeVar("_Model", bound=Module)
Variant = tuple[Any, Callable[..., _Model]]


def loaded(model: _Model, weights: WeightsEnum | None, progress: bool) -> _Model:
    if weights is not None:
        model.load_state_dict(weights.get_state_dict(progress=progress, check_hash=True))
    return model


def class_count(weights: WeightsEnum | None, given: int | None, default: int) -> int:
    if weights is None:
        return default if given is None else given
    return _ovewrite_value_param("num_classes", given, len(weights.meta["categories"]))


class Family:
    """The variants that one module defines. `names` lists their builders and enums."""

    def __init__(self, module: str, task: Task = CLASSIFICATION) -> None:
        self.module, self.task = module, task
        self.names: list[str] = []

    def weights(self, title: str) -> Any:
        self.names.append(f"{title}_Weights")
        return published_for(title, self.task, self.module)

    def publish(self, published: Any, build: Callable[..., _Model], backbone: Any = None) -> Variant[_Model]:
        """Name `build` after its enum, and register it. `backbone` is what `pretrained_backbone=True` stands for."""
        name = published.__name__.removesuffix("_Weights").lower()
        build.__name__ = build.__qualname__ = name
        build.__module__, build.__annotations__["weights"] = self.module, published | None
        build.__doc__ = (
            f"A new {name}. `weights` is a member of {published.__name__}, its name, or None for random ones."
        )
        legacy = {"weights": ("pretrained", next((each for each in published if "SWAG" not in each.name), None))}
        legacy |= {} if backbone is None else {"weights_backbone": ("pretrained_backbone", backbone)}
        self.names.append(name)
        return published, register_model()(handle_legacy_interface(**legacy)(build))

    def classifier(
        self,
        title: str,
        make: Callable[..., _Model],
        prepare: Callable[[WeightsEnum], dict[str, Any]] = lambda weights: {},
        **fixed: Any,
    ) -> Variant[_Model]:
        """`make` gets the caller's options and `fixed`. With weights it also gets what `prepare` says they need."""
        published = self.weights(title)

        def build(*, weights: Any = None, progress: bool = True, **kwargs: Any) -> _Model:
            chosen, required = published.verify(weights), dict(fixed)
            if chosen is not None:
                required |= prepare(chosen)
                required |= {"num_classes": len(chosen.meta["categories"])} if chosen.meta["categories"] else {}
            for option, value in required.items():
                _ovewrite_named_param(kwargs, option, value)
            return loaded(make(**kwargs), chosen, progress)

        return self.publish(published, build)
