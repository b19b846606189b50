"""Cityscapes (Cordts and others, 2016)."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import PIL.Image

from clorch.vision.datasets import _reading, utils
from clorch.vision.datasets._sourced import as_target, chosen_targets
from clorch.vision.datasets.folder import pil_loader
from clorch.vision.datasets.vision import Root, Transform, VisionDataset

__all__ = ["Cityscapes"]

_ENDINGS = {"instance": "instanceIds.png", "semantic": "labelIds.png", "polygon": "polygons.json", "color": "color.png"}
_SPLITS = {"fine": ("train", "test", "val"), "coarse": ("train", "train_extra", "val")}


class CityscapesClass(NamedTuple):
    name: str
    id: int
    train_id: int
    category: str
    category_id: int
    has_instances: bool
    ignore_in_eval: bool
    color: tuple[int, int, int]


_CLASSES = [
    ("unlabeled", 0, 255, "void", 0, False, True, (0, 0, 0)),
    ("ego vehicle", 1, 255, "void", 0, False, True, (0, 0, 0)),
    ("rectification border", 2, 255, "void", 0, False, True, (0, 0, 0)),
    ("out of roi", 3, 255, "void", 0, False, True, (0, 0, 0)),
    ("static", 4, 255, "void", 0, False, True, (0, 0, 0)),
    ("dynamic", 5, 255, "void", 0, False, True, (111, 74, 0)),
    ("ground", 6, 255, "void", 0, False, True, (81, 0, 81)),
    ("road", 7, 0, "flat", 1, False, False, (128, 64, 128)),
    ("sidewalk", 8, 1, "flat", 1, False, False, (244, 35, 232)),
    ("parking", 9, 255, "flat", 1, False, True, (250, 170, 160)),
    ("rail track", 10, 255, "flat", 1, False, True, (230, 150, 140)),
    ("building", 11, 2, "construction", 2, False, False, (70, 70, 70)),
    ("wall", 12, 3, "construction", 2, False, False, (102, 102, 156)),
    ("fence", 13, 4, "construction", 2, False, False, (190, 153, 153)),
    ("guard rail", 14, 255, "construction", 2, False, True, (180, 165, 180)),
    ("bridge", 15, 255, "construction", 2, False, True, (150, 100, 100)),
    ("tunnel", 16, 255, "construction", 2, False, True, (150, 120, 90)),
    ("pole", 17, 5, "object", 3, False, False, (153, 153, 153)),
    ("polegroup", 18, 255, "object", 3, False, True, (153, 153, 153)),
    ("traffic light", 19, 6, "object", 3, False, False, (250, 170, 30)),
    ("traffic sign", 20, 7, "object", 3, False, False, (220, 220, 0)),
    ("vegetation", 21, 8, "nature", 4, False, False, (107, 142, 35)),
    ("terrain", 22, 9, "nature", 4, False, False, (152, 251, 152)),
    ("sky", 23, 10, "sky", 5, False, False, (70, 130, 180)),
    ("person", 24, 11, "human", 6, True, False, (220, 20, 60)),
    ("rider", 25, 12, "human", 6, True, False, (255, 0, 0)),
    ("car", 26, 13, "vehicle", 7, True, False, (0, 0, 142)),
    ("truck", 27, 14, "vehicle", 7, True, False, (0, 0, 70)),
    ("bus", 28, 15, "vehicle", 7, True, False, (0, 60, 100)),
    ("caravan", 29, 255, "vehicle", 7, True, True, (0, 0, 90)),
    ("trailer", 30, 255, "vehicle", 7, True, True, (0, 0, 110)),
    ("train", 31, 16, "vehicle", 7, True, False, (0, 80, 100)),
    ("motorcycle", 32, 17, "vehicle", 7, True, False, (0, 0, 230)),
    ("bicycle", 33, 18, "vehicle", 7, True, False, (119, 11, 32)),
    ("license plate", -1, -1, "vehicle", 7, False, True, (0, 0, 142)),
]


class Cityscapes(VisionDataset):
    """Street scenes with labelled pixels. The publisher's zip files, which need an account, must be put in `root`."""

    CityscapesClass = CityscapesClass
    classes: ClassVar = list(map(CityscapesClass._make, _CLASSES))

    def __init__(
        self,
        root: Root,
        split: str = "train",
        mode: str = "fine",
        target_type: str | Sequence[str] = "instance",
        transform: Transform = None,
        target_transform: Transform = None,
        transforms: Transform = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self.mode = f"gt{utils.verify_str_arg(mode, 'mode', _SPLITS).title()}"
        self.split = utils.verify_str_arg(split, f"With mode={mode!r}, split", _SPLITS[mode])
        self.target_type = chosen_targets(target_type, "target_type", list(_ENDINGS))
        images = "leftImg8bit_trainextra.zip" if split == "train_extra" else "leftImg8bit_trainvaltest.zip"
        self.images_dir = self._unpacked("leftImg8bit", images)
        self.targets_dir = self._unpacked(self.mode, "gtFine_trainvaltest.zip" if mode == "fine" else "gtCoarse.zip")
        self.images, self.targets = [], []
        # In the order of the file system, as in torchvision.
        for city in utils.list_dir(self.images_dir):
            for name in os.listdir(os.path.join(self.images_dir, city)):
                scene, found, _ = name.partition("_leftImg8bit")
                if found and not name.startswith("."):
                    self.images.append(os.path.join(self.images_dir, city, name))
                    start = os.path.join(self.targets_dir, city, f"{scene}_{self.mode}_")
                    self.targets.append([start + _ENDINGS[kind] for kind in self.target_type])

    def _unpacked(self, name: str, archive: str) -> str:
        folder = os.path.join(self.root, name, self.split)
        if not os.path.isdir(folder) and Path(self.root, archive).is_file():
            utils.extract_archive(Path(self.root, archive))
        if not os.path.isdir(folder):
            raise RuntimeError(f"Dataset not found: there is no {folder}. Put {archive} in {self.root}")
        return folder

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        parts = [(_reading.json_in if path.endswith(".json") else PIL.Image.open)(path) for path in self.targets[index]]
        return self._joint_sample(pil_loader(self.images[index]), as_target(parts))

    def __len__(self) -> int:
        return len(self.images)

    def extra_repr(self) -> str:
        return f"Split: {self.split}\nMode: {self.mode}\nType: {self.target_type}"
