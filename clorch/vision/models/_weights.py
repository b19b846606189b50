"""Published weights: what describes them, and how they are fetched. weights.csv has a row for each set."""

from __future__ import annotations

import contextlib
import csv
import dataclasses
import enum
import functools
import urllib.error
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple, Self

from clorch._core.tensor.base import Tensor

_PUBLISHER = "https://download.pytorch.org/models/"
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

    def get_state_dict(self, *args: Any, **kwargs: Any) -> dict[str, Tensor]:
        """`hub.load_state_dict_from_url` of `url`. If that is out of reach, timm's copy serves where there is one."""
        from clorch import hub

        try:
            return hub.load_state_dict_from_url(self.url, *args, **kwargs)
        except urllib.error.URLError:
            copies = [row["timm_copy"] for row in _rows() if _PUBLISHER + row["file"] == self.url]
            if not any(copies):
                raise
            return with_torchvision_names(_published_tensors(f"timm/{copies[0]}", kwargs.get("progress", True)))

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


class Task(NamedTuple):
    """What a family's weights were trained for, and how they were scored."""

    preset: str
    categories_file: str
    benchmark: str
    metrics: tuple[str, ...]


CLASSIFICATION = Task("ImageClassification", "imagenet_classes.txt", "ImageNet-1K", ("acc@1", "acc@5"))
DETECTION = Task("ObjectDetection", "coco_classes.txt", "COCO-val2017", ("box_map", "mask_map"))
SEGMENTATION = Task("SemanticSegmentation", "voc_classes.txt", "COCO-val2017-VOC-labels", ("miou", "pixel_acc"))


@functools.cache
def _lines(file: str) -> list[str]:
    return Path(__file__).with_name(file).read_text(encoding="utf-8").splitlines()


@functools.cache
def _rows() -> list[dict[str, str]]:
    return list(csv.DictReader(_lines("weights.csv")))


def _numbers(text: str) -> tuple[float, ...]:
    return tuple(map(float, text.split()))


def _described(row: dict[str, str], task: Task) -> Weights:
    meta: dict[str, Any] = {
        # Weights without scores have no trained classifier.
        "categories": None if "nan" in row["scores"] else _lines(task.categories_file),
        "min_size": (int(row["min_size"]),) * 2,
        "num_params": int(row["parameters"]),
        "_metrics": {task.benchmark: dict(zip(task.metrics, _numbers(row["scores"]), strict=False))},
        "_ops": float(row["gflops"]),
        "_file_size": float(row["megabytes"]),
    }
    meta |= {"license": row["license"]} if row["license"] else {}
    readers: dict[str, Callable[[str], Any]] = {"crop_size": int, "resize_size": int, "interpolation": str}
    readers |= {"mean": _numbers, "std": _numbers}
    options = {column: read(row[column]) for column, read in readers.items() if row[column]}
    return Weights(_PUBLISHER + row["file"], functools.partial(_preset, task.preset, **options), meta)


def published_for(model: str, task: Task, module: str) -> Any:
    """The enum `<model>_Weights` of `module`."""
    rows = [row for row in _rows() if row["model"] == model]
    members = {row["weights"]: _described(row, task) for row in rows}
    members["DEFAULT"] = next(members[row["weights"]] for row in rows if row["default"])
    new_enum: Any = WeightsEnum
    return new_enum(f"{model}_Weights", members, module=module)


def _preset(kind: str = CLASSIFICATION.preset, **options: Any) -> Any:
    from clorch.vision.transforms import InterpolationMode, _presets

    if "interpolation" in options:
        options["interpolation"] = InterpolationMode(options["interpolation"])
    return getattr(_presets, kind)(**options)


def with_torchvision_names(tensors: dict[str, Tensor]) -> dict[str, Tensor]:
    """The state dict for a checkpoint of timm's."""
    state = {}
    for key, tensor in tensors.items():
        layer, _, parameter = key.rpartition(".")
        if layer in _TIMM_DENSE_LAYERS:
            key, tensor = f"{_TIMM_DENSE_LAYERS[layer]}.{parameter}", tensor.flatten(min(1, tensor.ndim - 1))
        state[key] = tensor
    return state


def _published_tensors(repository: str, progress: bool) -> dict[str, Tensor]:
    from clorch.zoo._repository import Repository, from_extra

    bars = from_extra("huggingface_hub.utils")
    with contextlib.ExitStack() as afterwards:
        if not progress and not bars.are_progress_bars_disabled():
            bars.disable_progress_bars()
            afterwards.callback(bars.enable_progress_bars)
        return Repository(repository).tensors()
