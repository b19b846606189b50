"""Common Objects in Context (Lin and others, 2014), and other data in its format."""

from __future__ import annotations

import os
from typing import Any

import PIL.Image

from clorch.vision.datasets import _reading
from clorch.vision.datasets.folder import pil_loader
from clorch.vision.datasets.vision import Root, Transform, VisionDataset

__all__ = ["CocoCaptions", "CocoDetection"]


class CocoDetection(VisionDataset):
    """The images in `root`, each with the list of its annotations in the JSON file `annFile`. It needs pycocotools."""

    def __init__(
        self,
        root: Root,
        annFile: Root,
        transform: Transform = None,
        target_transform: Transform = None,
        transforms: Transform = None,
    ) -> None:
        from pycocotools.coco import COCO

        super().__init__(root, transforms, transform, target_transform)
        self.coco = COCO()
        self.coco.dataset = _reading.json_in(annFile)
        with _reading.understanding(annFile):
            if not isinstance(self.coco.dataset, dict) or "images" not in self.coco.dataset:
                raise KeyError("images")
            self.coco.createIndex()
            self.ids = sorted(self.coco.imgs)

    def _load_image(self, id: int) -> PIL.Image.Image:
        return pil_loader(os.path.join(self.root, self.coco.imgs[id]["file_name"]))

    def _load_target(self, id: int) -> list[Any]:
        return list(self.coco.loadAnns(self.coco.getAnnIds([id])))

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._joint_sample(self._load_image(self.ids[index]), self._load_target(self.ids[index]))

    def __len__(self) -> int:
        return len(self.ids)


class CocoCaptions(CocoDetection):
    """The images in `root`, each with the list of its captions."""

    def _load_target(self, id: int) -> list[Any]:
        return [annotation["caption"] for annotation in super()._load_target(id)]
