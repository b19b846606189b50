"""EuroSAT (Helber, Bischke, Dengel and Borth, 2019)."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any

from clorch.vision.datasets._sourced import Source, SourcedDataset
from clorch.vision.datasets.folder import ImageFolder, default_loader
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["EuroSAT"]

_COMMIT = "c877bcd43f099cd0196738f714544e355477f3fd"


class EuroSAT(SourcedDataset, ImageFolder):
    """64x64 satellite images of ten uses of land."""

    _URL = f"https://huggingface.co/datasets/torchgeo/eurosat/resolve/{_COMMIT}/EuroSAT.zip"
    _MD5 = "c8fa014336c82ac7804f0398fcb19387"

    def __init__(
        self,
        root: Root,
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
        loader: Callable[[Any], Any] = default_loader,
    ) -> None:
        self.root = os.path.expanduser(root)
        self._obtain(download)
        ImageFolder.__init__(self, os.path.join(self.root, "eurosat", "2750"), transform, target_transform, loader)
        self.root = os.path.expanduser(root)

    def _sources(self) -> list[Source]:
        return [Source(self._URL, self._MD5, "eurosat", ["2750"])]
