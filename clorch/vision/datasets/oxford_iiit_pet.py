"""The Oxford-IIIT Pet data set (Parkhi, Vedaldi, Zisserman and Jawahar, 2012)."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import PIL.Image

from clorch.vision.datasets import _reading, utils
from clorch.vision.datasets._sourced import Source, SourcedDataset, as_target, chosen_targets
from clorch.vision.datasets.folder import pil_loader
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["OxfordIIITPet"]

_FOLDER = "oxford-iiit-pet"


class OxfordIIITPet(SourcedDataset):
    """Cats and dogs of 37 breeds. A target is the breed, the species, or a map of the animal and its outline."""

    _RESOURCES = (
        ("https://www.robots.ox.ac.uk/~vgg/data/pets/data/images.tar.gz", "5c4f3ee8e5d25df40f4fd59a7f44e54c"),
        ("https://www.robots.ox.ac.uk/~vgg/data/pets/data/annotations.tar.gz", "95a8c909bbe2e81eed6a22bccdf3f68f"),
    )

    def __init__(
        self,
        root: Root,
        split: str = "trainval",
        target_types: str | Sequence[str] = "category",
        transforms: Transform = None,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self._split = utils.verify_str_arg(split, "split", ("trainval", "test"))
        self._target_types = chosen_targets(
            target_types, "target_types", ("category", "binary-category", "segmentation")
        )
        self._obtain(download)
        folder = Path(self.root, _FOLDER)
        rows = _reading.entries(
            folder / f"annotations/{split}.txt", lambda line: _reading.fields(line, str, int, int, str)
        )
        self._images = [folder / f"images/{row[0]}.jpg" for row in rows]
        self._segs = [folder / f"annotations/trimaps/{row[0]}.png" for row in rows]
        self._labels, self._bin_labels = [row[1] - 1 for row in rows], [row[2] - 1 for row in rows]
        breeds = sorted({(row[1], row[0].rpartition("_")[0]) for row in rows})
        self.classes, self.bin_classes = [name.replace("_", " ").title() for _, name in breeds], ["Cat", "Dog"]
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}
        self.bin_class_to_idx = {name: index for index, name in enumerate(self.bin_classes)}

    def _sources(self) -> list[Source]:
        parts = zip(self._RESOURCES, ("images", "annotations"), strict=True)
        return [Source(url, md5, _FOLDER, [folder]) for (url, md5), folder in parts]

    def _target(self, kind: str, index: int) -> Any:
        if kind == "segmentation":
            return PIL.Image.open(self._segs[index])
        return (self._labels if kind == "category" else self._bin_labels)[index]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        target = as_target([self._target(kind, index) for kind in self._target_types])
        return self._joint_sample(pil_loader(self._images[index]), target)

    def __len__(self) -> int:
        return len(self._images)
