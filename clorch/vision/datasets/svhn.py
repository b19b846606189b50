"""Street View House Numbers (Netzer and others, 2011)."""

from __future__ import annotations

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image

from clorch.vision.datasets import _reading, utils
from clorch.vision.datasets._sourced import Source, SourcedDataset
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["SVHN"]

_SITE = "http://ufldl.stanford.edu/housenumbers"
_CHECKSUMS = {
    "train": "e26dedcc434d2e4c54c9b2d4a06d8373",
    "test": "eb5a983be6a315427106f1b164d9cef3",
    "extra": "a93ce644f1a588dc4d68dda5feec44a7",
}


class SVHN(SourcedDataset):
    """Digits in 32x32 colour photographs. The files call zero 10, and here it is 0."""

    split_list: ClassVar = {
        split: [f"{_SITE}/{split}_32x32.mat", f"{split}_32x32.mat", md5] for split, md5 in _CHECKSUMS.items()
    }

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.split = utils.verify_str_arg(split, "split", self.split_list)
        self.url, self.filename, self.file_md5 = self.split_list[split]
        self._obtain(download)
        images, labels = _reading.arrays_in(Path(self.root, self.filename), "X", "y")
        self.data, self.labels = images.transpose(3, 2, 0, 1), labels.astype(np.int64).ravel() % 10

    def _sources(self) -> list[Source]:
        return [Source(self.url, self.file_md5, filename=self.filename)]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._sample(PIL.Image.fromarray(self.data[index].transpose(1, 2, 0)), int(self.labels[index]))

    def __len__(self) -> int:
        return len(self.data)

    def extra_repr(self) -> str:
        return f"Split: {self.split}"
