"""The Describable Textures data set (Cimpoi and others, 2014)."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from clorch.vision.datasets import _reading
from clorch.vision.datasets._sourced import LabelledFiles, Source
from clorch.vision.datasets.folder import default_loader
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["DTD"]


def _class_and_name(line: str) -> list[str]:
    if line.count("/") != 1:
        raise ValueError(f"it should be class/image.jpg, but is {line[:80]!r}")
    return line.split("/")


class DTD(LabelledFiles):
    """Textures in 47 classes. Each `partition` from 1 to 10 divides them between the splits in another way."""

    _URL = "https://www.robots.ox.ac.uk/~vgg/data/dtd/download/dtd-r1.0.1.tar.gz"
    _MD5 = "fff73e5086ae6bdbea199a49dfb8a4c1"

    def __init__(
        self,
        root: Root,
        split: str = "train",
        partition: int = 1,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
        loader: Callable[[Any], Any] = default_loader,
    ) -> None:
        super().__init__(root, split, ("train", "val", "test"), transform, target_transform, loader)
        if not isinstance(partition, int) or not 1 <= partition <= 10:
            raise ValueError(f"partition should be a number from 1 to 10, but it is {partition!r}")
        self._partition = partition
        self._obtain(download)
        folder = Path(self.root, "dtd/dtd")
        rows = _reading.entries(folder / f"labels/{split}{partition}.txt", _class_and_name)
        self._list([(folder / "images" / kind / name, kind) for kind, name in rows], list({kind for kind, _ in rows}))

    def _sources(self) -> list[Source]:
        return [Source(self._URL, self._MD5, "dtd", ["dtd"])]
