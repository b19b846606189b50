"""Caltech 101 (Fei-Fei, Fergus and Perona, 2004) and Caltech 256 (Griffin, Holub and Perona, 2007)."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import PIL.Image

from clorch._runtime.system.drafts import scratch_folder
from clorch.vision.datasets import _reading, utils
from clorch.vision.datasets._sourced import Source, SourcedDataset, as_target, chosen_targets
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["Caltech101", "Caltech256"]

# Where the folder of a class's outlines has another name than that of its images.
_OUTLINES = {
    "Faces": "Faces_2",
    "Faces_easy": "Faces_3",
    "Motorbikes": "Motorbikes_16",
    "airplanes": "Airplanes_Side_2",
}


class _Caltech(SourcedDataset):
    _IMAGES: str

    def _list(self, download: bool) -> None:
        """`index` numbers each class's images from 1, and `y` has their classes."""
        self._obtain(download)
        folder = Path(self.root, self._IMAGES)
        self.categories = sorted(set(utils.list_dir(folder)) - {"BACKGROUND_Google"})
        counts = [len(utils.list_files(folder / name, ".jpg")) for name in self.categories]
        self.index = [number + 1 for count in counts for number in range(count)]
        self.y = [label for label, count in enumerate(counts) for _ in range(count)]

    def _image(self, index: int, prefix: str) -> PIL.Image.Image:
        name = f"{prefix}_{self.index[index]:04d}.jpg"
        return PIL.Image.open(Path(self.root, self._IMAGES, self.categories[self.y[index]], name))

    def __len__(self) -> int:
        return len(self.index)


class Caltech101(_Caltech):
    """Photographs in 101 classes. A target is the "category", or the "annotation" that outlines the object."""

    _URL = "https://data.caltech.edu/records/mzrjq-6wc02/files/caltech-101.zip"
    _MD5 = "3138e1922a9193bfa496528edbbc45d0"
    _IMAGES = "101_ObjectCategories"

    def __init__(
        self,
        root: Root,
        target_type: str | Sequence[str] = "category",
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(os.path.join(root, "caltech101"), transform=transform, target_transform=target_transform)
        self.target_type = chosen_targets(target_type, "target_type", ("category", "annotation"))
        self._list(download)
        self.annotation_categories = [_OUTLINES.get(name, name) for name in self.categories]

    def _sources(self) -> list[Source]:
        return [Source(self._URL, self._MD5, gives=[self._IMAGES])]

    def _unpack(self, archive: Path) -> None:
        with scratch_folder(archive.parent) as scratch:
            utils.extract_archive(archive, scratch)
            for inner in ("Annotations.tar", f"{self._IMAGES}.tar.gz"):
                utils.extract_archive(scratch / "caltech-101" / inner, self.root)

    def _outline(self, index: int) -> Any:
        folder = Path(self.root, "Annotations", self.annotation_categories[self.y[index]])
        return _reading.arrays_in(folder / f"annotation_{self.index[index]:04d}.mat", "obj_contour")[0]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        parts = [self.y[index] if kind == "category" else self._outline(index) for kind in self.target_type]
        return self._sample(self._image(index, "image"), as_target(parts))

    def extra_repr(self) -> str:
        return f"Target type: {self.target_type}"


class Caltech256(_Caltech):
    """Photographs in 256 classes, and one of clutter."""

    _URL = "https://data.caltech.edu/records/nyy15-4j048/files/256_ObjectCategories.tar"
    _MD5 = "67b4f42ca05d46448c6bb8ecd2220f6d"
    _IMAGES = "256_ObjectCategories"

    def __init__(
        self, root: Root, transform: Transform = None, target_transform: Transform = None, download: bool = False
    ) -> None:
        super().__init__(os.path.join(root, "caltech256"), transform=transform, target_transform=target_transform)
        self._list(download)

    def _sources(self) -> list[Source]:
        return [Source(self._URL, self._MD5, gives=[self._IMAGES])]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._sample(self._image(index, f"{self.y[index] + 1:03d}"), self.y[index])
