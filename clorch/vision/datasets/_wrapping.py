"""Makes a data set give boxes and masks as `tv_tensors`, so that v2 transforms move them with the image."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from clorch._operators.construction import tensor
from clorch.vision.datasets._download import Downloading
from clorch.vision.datasets._sourced import as_target
from clorch.vision.datasets.caltech import Caltech101
from clorch.vision.datasets.celeba import CelebA
from clorch.vision.datasets.cityscapes import Cityscapes
from clorch.vision.datasets.coco import CocoCaptions, CocoDetection
from clorch.vision.datasets.fakedata import FakeData
from clorch.vision.datasets.folder import DatasetFolder
from clorch.vision.datasets.oxford_iiit_pet import OxfordIIITPet
from clorch.vision.datasets.vision import VisionDataset
from clorch.vision.datasets.voc import VOCDetection, VOCSegmentation
from clorch.vision.transforms.v2 import functional as F
from clorch.vision.tv_tensors import BoundingBoxes, Mask

_VOC_CLASSES = """
    __background__ aeroplane bicycle bird boat bottle bus car cat chair cow diningtable dog horse motorbike person
    pottedplant sheep sofa train tvmonitor
""".split()  # noqa: SIM905
# A Cityscapes pixel that belongs to one object holds its class times this, plus its number.
_INSTANCES_PER_CLASS = 1000

# Takes the data set, the index, the image's size and the target, and gives the new target or one entry of it.
_Conversion = Callable[[Any, int, tuple[int, int], Any], Any]


def _from_xywh(boxes: Any, size: tuple[int, int]) -> Any:
    return F.convert_bounding_box_format(BoundingBoxes(boxes, format="XYWH", canvas_size=size), new_format="XYXY")


def _coco_mask(segmentation: Any, size: tuple[int, int]) -> Any:
    """From polygons, or from run lengths that are compressed or not."""
    from pycocotools import mask

    if isinstance(segmentation, list):
        return (
            mask.decode(mask.merge(mask.frPyObjects(segmentation, *size))) if segmentation else np.zeros(size, np.uint8)
        )
    return mask.decode(
        mask.frPyObjects(segmentation, *size) if isinstance(segmentation["counts"], list) else segmentation
    )


def _coco(keys: Collection[str], dataset: Any, index: int, size: tuple[int, int], objects: Any) -> Any:
    target: dict[str, Any] = {"image_id": dataset.ids[index]} if "image_id" in keys or not objects else {}
    if not objects:
        return target
    if "boxes" in keys:
        target["boxes"] = _from_xywh([each["bbox"] for each in objects], size)
    if "masks" in keys:
        target["masks"] = Mask(np.ascontiguousarray([_coco_mask(each["segmentation"], size) for each in objects]))
    if "labels" in keys:
        target["labels"] = tensor([each["category_id"] for each in objects])
    return target | {key: [each[key] for each in objects] for key in keys if key not in target}


def _voc(keys: Collection[str], dataset: Any, index: int, size: tuple[int, int], given: Any) -> Any:
    objects, target = given["annotation"]["object"], dict(given) if "annotation" in keys else {}
    if "boxes" in keys:
        corners = [[int(each["bndbox"][end]) for end in ("xmin", "ymin", "xmax", "ymax")] for each in objects]
        target["boxes"] = BoundingBoxes(np.array(corners, np.int64).reshape(-1, 4), format="XYXY", canvas_size=size)
    if "labels" in keys:
        if unknown := {each["name"] for each in objects}.difference(_VOC_CLASSES):
            raise KeyError(f"{dataset.annotations[index]} has classes that VOC does not: {sorted(unknown)}")
        target["labels"] = tensor(np.array([_VOC_CLASSES.index(each["name"]) for each in objects], np.int64))
    return target


def _instances(picture: Any, size: tuple[int, int]) -> Any:
    numbers = np.asarray(picture)
    present = np.unique(numbers).astype(np.int32)
    labels = np.where(present < _INSTANCES_PER_CLASS, present, present // _INSTANCES_PER_CLASS)
    dtype = np.int32 if numbers.dtype == np.uint16 else numbers.dtype  # Few ops take uint16.
    return {"masks": Mask(numbers == present.reshape(-1, 1, 1, 1)), "labels": tensor(labels.astype(dtype))}


# What becomes of each kind of target. No tv_tensor suits the kinds that are not here.
_PARTS: dict[str, Callable[[Any, tuple[int, int]], Any]] = {
    **dict.fromkeys(("binary-category", "category", "identity"), lambda label, size: label),
    **dict.fromkeys(("segmentation", "semantic"), lambda picture, size: Mask(picture)),
    "bbox": _from_xywh,
    "instance": _instances,
}
# The conversion, the keys that it gives unless asked, and the others that it knows.
_DETECTION: dict[type, tuple[Any, set[str], set[str]]] = {
    CocoDetection: (
        _coco,
        {"image_id", "boxes", "labels"},
        {"area", "bbox", "category_id", "iscrowd", "masks", "segmentation"},
    ),
    VOCDetection: (_voc, {"boxes", "labels"}, {"annotation"}),
}


def _by_kind(kinds: Sequence[str], dataset: Any, index: int, size: tuple[int, int], target: Any) -> Any:
    parts = target if len(kinds) > 1 else [target]
    return as_target([_PARTS[kind](part, size) for kind, part in zip(kinds, parts, strict=False)])


def _conversion(dataset: Any, target_keys: Collection[str] | None) -> _Conversion:
    if not isinstance(dataset, VisionDataset) or isinstance(dataset, CocoCaptions):
        raise TypeError(f"There is no way to wrap {type(dataset).__name__}. Make it return tv_tensors itself")
    for cls, (convert, usual, others) in _DETECTION.items():
        if isinstance(dataset, cls):
            keys = usual if target_keys is None else usual | others if target_keys == "all" else set(target_keys)
            if unknown := keys - usual - others:
                raise ValueError(f"target_keys may have {sorted(usual | others)}, but not {sorted(unknown)}")
            return functools.partial(convert, sorted(keys))
    if target_keys is not None:
        raise ValueError(f"target_keys is for CocoDetection and VOCDetection, not for {type(dataset).__name__}")
    if isinstance(dataset, Caltech101 | CelebA | Cityscapes | OxfordIIITPet):
        kinds = dataset._target_types if isinstance(dataset, OxfordIIITPet) else dataset.target_type
    elif not isinstance(dataset, DatasetFolder | Downloading | FakeData):
        raise TypeError(
            f"What the targets of {type(dataset).__name__} mean is unknown. Make it return tv_tensors itself"
        )
    else:
        kinds = ["segmentation" if isinstance(dataset, VOCSegmentation) else "category"]
    if unsuited := [kind for kind in kinds if kind not in _PARTS]:
        raise RuntimeError(f"The targets {unsuited} of {type(dataset).__name__} cannot be wrapped as tv_tensors")
    return functools.partial(_by_kind, kinds)


class _Wrapped:
    def __init__(self, dataset: Any, target_keys: Collection[str] | None) -> None:
        self._convert, self._target_keys = _conversion(dataset, target_keys), target_keys
        self.transform, self.target_transform = dataset.transform, dataset.target_transform
        self.transforms, self._dataset = dataset.transforms, copy.copy(dataset)
        self._dataset.transform = self._dataset.target_transform = self._dataset.transforms = None

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_dataset"), name)

    def __getitem__(self, index: Any) -> Any:
        image, target = self._dataset[index]
        target = self._convert(self._dataset, index, tuple(F.get_size(image)), target)  # type: ignore[arg-type]
        return (image, target) if self.transforms is None else self.transforms(image, target)

    def __len__(self) -> int:
        return len(self._dataset)

    def __reduce__(self) -> tuple[Any, ...]:
        transforms = {name: getattr(self, name) for name in ("transform", "target_transform", "transforms")}
        return wrap_dataset_for_transforms_v2, (self._dataset, self._target_keys), transforms


def wrap_dataset_for_transforms_v2(dataset: Any, target_keys: Collection[str] | None = None) -> Any:
    """The data set, with its boxes and masks as `tv_tensors` before its transforms see them.

    For COCO and VOC detection a target becomes a dict. `target_keys` chooses its keys, and may be "all".
    """
    return type(f"Wrapped{type(dataset).__name__}", (_Wrapped, type(dataset)), {})(dataset, target_keys)
