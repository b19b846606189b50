"""STL-10 (Coates, Lee and Ng, 2011)."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
import PIL.Image

from clorch.vision.datasets import _reading, utils
from clorch.vision.datasets._sourced import Source, SourcedDataset
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["STL10"]


class STL10(SourcedDataset):
    """96x96 colour photographs of ten kinds of thing. Those without a label have -1."""

    base_folder = "stl10_binary"
    url = "http://ai.stanford.edu/~acoates/stl10/stl10_binary.tar.gz"
    filename = "stl10_binary.tar.gz"
    tgz_md5 = "91f7769df0f17e558f3565bffb0c7dfb"
    splits = ("train", "train+unlabeled", "unlabeled", "test")

    def __init__(
        self,
        root: Root,
        split: str = "train",
        folds: int | None = None,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        if folds is not None and (not isinstance(folds, int) or folds not in range(10)):
            raise ValueError(f"folds should be None or a number from 0 to 9, but it is {folds!r}")
        self.split, self.folds = utils.verify_str_arg(split, "split", self.splits), folds
        self._obtain(download)
        images, labels = zip(*map(self._part, split.split("+")), strict=True)
        self.data, self.labels = (np.concatenate(parts) if len(parts) > 1 else parts[0] for parts in (images, labels))
        if (names := Path(self.root, self.base_folder, "class_names.txt")).is_file():
            self.classes = _reading.entries(names)

    def _sources(self) -> list[Source]:
        files = [f"{self.base_folder}/{part}_X.bin" for part in self.split.split("+")]
        return [Source(self.url, self.tgz_md5, gives=files, filename=self.filename)]

    def _part(self, name: str) -> tuple[Any, Any]:
        folder = Path(self.root, self.base_folder)
        with _reading.understanding(path := folder / f"{name}_X.bin"):
            images = np.fromfile(_reading.within_limit(path), np.uint8).reshape(-1, 3, 96, 96).swapaxes(2, 3)
        if name == "unlabeled":
            return images, np.full(len(images), -1)
        labels = np.fromfile(_reading.within_limit(folder / f"{name}_y.bin"), np.uint8) - 1
        if len(labels) != len(images):
            raise RuntimeError(f"{path} has {len(images)} images, for {len(labels)} labels")
        if name != "train" or self.folds is None:
            return images, labels
        with _reading.understanding(path := folder / "fold_indices.txt"):
            chosen = _reading.entries(path, lambda line: list(map(int, line.split())))[self.folds]
            return images[chosen], labels[chosen]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        label = None if self.labels is None else int(self.labels[index])
        return self._sample(PIL.Image.fromarray(self.data[index].transpose(1, 2, 0)), label)

    def __len__(self) -> int:
        return len(self.data)

    def extra_repr(self) -> str:
        return f"Split: {self.split}"
