"""Published weights: what describes them, and how they are fetched."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from clorch._core.tensor.base import Tensor

_HUB = "https://huggingface.co/"
# timm writes the dense layers of a VGG as convolutions, and under other names.
_TIMM_DENSE_LAYERS = {"pre_logits.fc1": "classifier.0", "pre_logits.fc2": "classifier.3", "head.fc": "classifier.6"}


@dataclasses.dataclass(eq=False)
class Weights:
    """Where one set of weights is published, what makes the preprocessing that it expects, and facts about it."""

    url: str
    transforms: Callable[..., Any]
    meta: dict[str, Any]


class WeightsEnum(enum.Enum):
    """The sets of weights for one architecture."""

    _value_: Weights

    @classmethod
    def verify(cls, obj: Any) -> Self | None:
        """The member that `obj` is or names."""
        if isinstance(obj, str):
            return cls[obj.removeprefix(f"{cls.__name__}.")]
        if obj is None or isinstance(obj, cls):
            return obj
        raise TypeError(f"weights must be a member of {cls.__name__}, its name or None, not {obj!r}")

    def get_state_dict(self, progress: bool = True, check_hash: bool = False) -> dict[str, Tensor]:
        """The weights, downloaded on first use. Their hash is checked whatever `check_hash` says."""
        return with_torchvision_names(_published_tensors(self.url.removeprefix(_HUB), progress))

    @property
    def url(self) -> str:
        return self._value_.url

    @property
    def transforms(self) -> Callable[..., Any]:
        return self._value_.transforms

    @property
    def meta(self) -> dict[str, Any]:
        return self._value_.meta

    def __repr__(self) -> str:
        return f"{type(self).__name__}.{self.name}"

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return getattr, (type(self), self.name)


def with_torchvision_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The state dict for a checkpoint of timm's."""
    state = {}
    for key, tensor in tensors.items():
        layer, _, parameter = key.rpartition(".")
        if layer in _TIMM_DENSE_LAYERS:
            key, tensor = f"{_TIMM_DENSE_LAYERS[layer]}.{parameter}", tensor.flatten(min(1, tensor.ndim - 1))
        state[key] = tensor
    return state


def imagenet(name: str, parameters: int, top1: float, top5: float, resize_size: int = 256) -> Weights:
    """torchvision's ImageNet weights, as timm republishes them under `name`."""
    meta = {
        "categories": _categories(),
        "num_params": parameters,
        "_metrics": {"ImageNet-1K": {"acc@1": top1, "acc@5": top5}},
    }
    return Weights(f"{_HUB}timm/{name}_in1k", functools.partial(_preset, crop_size=224, resize_size=resize_size), meta)


@functools.cache
def _categories() -> list[str]:
    return Path(__file__).with_name("imagenet_classes.txt").read_text(encoding="utf-8").splitlines()


def _preset(**options: Any) -> Any:
    from clorch.vision.transforms._presets import ImageClassification

    return ImageClassification(**options)


def _published_tensors(repository: str, progress: bool) -> dict[str, Tensor]:
    from clorch.zoo._repository import Repository, from_extra

    bars = from_extra("huggingface_hub.utils")
    with contextlib.ExitStack() as afterwards:
        if not progress and not bars.are_progress_bars_disabled():
            bars.disable_progress_bars()
            afterwards.callback(bars.enable_progress_bars)
        return Repository(repository).tensors()
