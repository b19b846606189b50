"""Food-101 (Bossard, Guillaumin and Van Gool, 2014)."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

from clorch.vision.datasets import _reading
from clorch.vision.datasets._sourced import LabelledFiles, Source
from clorch.vision.datasets.folder import default_loader
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["Food101"]


class Food101(LabelledFiles):
    """Photographs of 101 dishes."""

    _URL = "http://data.vision.ee.ethz.ch/cvl/food-101.tar.gz"
    _MD5 = "85eeb15f3717b99a5da872d97d918f87"

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
        loader: Callable[[Any], Any] = default_loader,
    ) -> None:
        super().__init__(root, split, ("train", "test"), transform, target_transform, loader)
        self._obtain(download)
        folder = Path(self.root, "food-101")
        with _reading.understanding(path := folder / f"meta/{split}.json"):
            dishes = dict(_reading.json_in(path))
            self._list(
                [(folder / f"images/{name}.jpg", dish) for dish in dishes for name in dishes[dish]], list(dishes)
            )

    def _sources(self) -> list[Source]:
        return [Source(self._URL, self._MD5, gives=["food-101/images", "food-101/meta"])]
