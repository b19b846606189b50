"""Imagenette, ten easy classes of ImageNet (Howard, 2019)."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any, ClassVar

from clorch.vision.datasets import utils
from clorch.vision.datasets._sourced import LabelledFiles, Source
from clorch.vision.datasets.folder import default_loader, find_classes, make_dataset
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["Imagenette"]

_SITE = "https://s3.amazonaws.com/fast-ai-imageclas"
_NAMES = {
    "n01440764": ("tench", "Tinca tinca"),
    "n02102040": ("English springer", "English springer spaniel"),
    "n02979186": ("cassette player",),
    "n03000684": ("chain saw", "chainsaw"),
    "n03028079": ("church", "church building"),
    "n03394916": ("French horn", "horn"),
    "n03417042": ("garbage truck", "dustcart"),
    "n03425413": ("gas pump", "gasoline pump", "petrol pump", "island dispenser"),
    "n03445777": ("golf ball",),
    "n03888257": ("parachute", "chute"),
}


class Imagenette(LabelledFiles):
    """Photographs at their full `size`, or with a shorter side of "320px" or "160px"."""

    _ARCHIVES: ClassVar = {
        "full": (f"{_SITE}/imagenette2.tgz", "fe2fc210e6bb7c5664d602c3cd71e612"),
        "320px": (f"{_SITE}/imagenette2-320.tgz", "3df6f0d01a2c9592104656642f5e78a3"),
        "160px": (f"{_SITE}/imagenette2-160.tgz", "e793b78cc4c9e9a4ccc0c1155377a412"),
    }

    def __init__(
        self,
        root: Root,
        split: str = "train",
        size: str = "full",
        download: bool = False,
        transform: Transform = None,
        target_transform: Transform = None,
        loader: Callable[[Any], Any] = default_loader,
    ) -> None:
        super().__init__(root, split, ("train", "val"), transform, target_transform, loader)
        self._url, self._md5 = self._ARCHIVES[utils.verify_str_arg(size, "size", self._ARCHIVES)]
        self._obtain(download)
        folder = Path(self.root, Path(self._url).stem, split)
        self.wnids, self.wnid_to_idx = find_classes(folder)
        self.classes = [_NAMES[wnid] for wnid in self.wnids]
        self.class_to_idx = {name: index for index, synonyms in enumerate(self.classes) for name in synonyms}
        self._samples = make_dataset(folder, self.wnid_to_idx, ".jpeg")
        self._image_files, self._labels = [file for file, _ in self._samples], [label for _, label in self._samples]

    def _sources(self) -> list[Source]:
        return [Source(self._url, self._md5, gives=[Path(self._url).stem])]
