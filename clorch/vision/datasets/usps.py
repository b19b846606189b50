"""Digits from the envelopes of the US Postal Service (Hull, 1994)."""

from __future__ import annotations

import bz2
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image

from clorch.vision.datasets import _reading
from clorch.vision.datasets._download import read_bounded
from clorch.vision.datasets._sourced import Source, SourcedDataset
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["USPS"]

_SITE = "https://www.csie.ntu.edu.tw/~cjlin/libsvmtools/datasets/multiclass"


def _digit(line: str) -> tuple[int, Any]:
    """A label from 1, and then `place:level` for places from 1 and levels from -1 to 1."""
    label, *pairs = line.split()
    levels = np.zeros(256, np.float32)
    for place, level in (pair.split(":") for pair in pairs):
        levels[int(place) - 1] = float(level)
    return int(label) - 1, ((levels + 1) / 2 * 255).astype(np.uint8)


class USPS(SourcedDataset):
    """Handwritten digits in 16x16 grays."""

    split_list: ClassVar = {
        "train": [f"{_SITE}/usps.bz2", "usps.bz2", "ec16c51db3855ca6c91edd34d0e9b197"],
        "test": [f"{_SITE}/usps.t.bz2", "usps.t.bz2", "8ea070ee2aca1ac39742fdd1ef5ed118"],
    }

    def __init__(
        self,
        root: Root,
        train: bool = True,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.train = train
        self._obtain(download)
        path = Path(self.root, self._sources()[0].name)
        with _reading.understanding(path), bz2.open(path) as file:
            digits = _reading.parsed(path, read_bounded(file, path).decode("utf-8-sig").split("\n"), _digit)
        self.data = np.array([levels for _, levels in digits], np.uint8).reshape(-1, 16, 16)
        self.targets = [label for label, _ in digits]

    def _sources(self) -> list[Source]:
        url, filename, md5 = self.split_list["train" if self.train else "test"]
        return [Source(url, md5, filename=filename)]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._sample(PIL.Image.fromarray(self.data[index]), int(self.targets[index]))

    def __len__(self) -> int:
        return len(self.data)
