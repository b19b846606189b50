"""CelebFaces Attributes (Liu, Luo, Wang and Tang, 2015)."""

from __future__ import annotations

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image

from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch.vision.datasets import _reading, utils
from clorch.vision.datasets._sourced import Source, SourcedDataset, as_target, chosen_targets
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["CelebA"]

_PARTS = {"train": 0, "valid": 1, "test": 2, "all": None}
# For each kind of target: its attribute, its file, and how many lines come before the rows.
_TARGETS = {
    "attr": ("attr", "list_attr_celeba.txt", 2),
    "identity": ("identity", "identity_CelebA.txt", 0),
    "bbox": ("bbox", "list_bbox_celeba.txt", 2),
    "landmarks": ("landmarks_align", "list_landmarks_align_celeba.txt", 2),
}


def _table(path: Path, skip: int) -> tuple[list[str], Any]:
    """The names of the images, and a row of numbers for each."""
    rows = _reading.parsed(path, _reading.lines(path), str.split, skip)
    with _reading.understanding(path):
        if len(widths := set(map(len, rows))) != 1 or widths == {1}:
            raise ValueError("each row should have a name and equally many numbers, with spaces between them")
        return [row[0] for row in rows], np.array([row[1:] for row in rows], np.int64)


class CelebA(SourcedDataset):
    """Faces, with 40 attributes, the person, a box and five landmarks. A download needs the package gdown."""

    base_folder = "celeba"
    # Each file's name on Google Drive, its checksum, and its name here.
    file_list: ClassVar = [
        ("0B7EVK8r0v71pZjFTYXZWM3FlRnM", "00d2c5bc6d35e252742224ab0c1e8fcb", "img_align_celeba.zip"),
        ("0B7EVK8r0v71pblRyaVFSWGxPY0U", "75e246fa4810816ffd6ee81facbd244c", "list_attr_celeba.txt"),
        ("1_ee_0u7vcNLOfNLegJRHmolfH5ICW-XS", "32bd1bd63d3c78cd57e08160ec5ed1e2", "identity_CelebA.txt"),
        ("0B7EVK8r0v71pbThiMVRxWXZ4dU0", "00566efa6fedff7a56946cd1c10f1c16", "list_bbox_celeba.txt"),
        ("0B7EVK8r0v71pd0FJY3Blby1HUTQ", "cc24ecafdb5b50baae59b03474781f8c", "list_landmarks_align_celeba.txt"),
        ("0B7EVK8r0v71pY0NSMzRuSXJEVkk", "d32c9cbf5e040fd4025c592c306e6668", "list_eval_partition.txt"),
    ]
    attr: Tensor

    def __init__(
        self,
        root: Root,
        split: str = "train",
        target_type: str | Sequence[str] = "attr",
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self.split, self.target_type = split, chosen_targets(target_type, "target_type", list(_TARGETS))
        if not self.target_type and target_transform is not None:
            raise RuntimeError("There is a target_transform, but target_type asks for no target")
        part = _PARTS[utils.verify_str_arg(utils.verify_str_arg(split, "split").lower(), "split", _PARTS)]
        self._obtain(download)
        folder = Path(self.root, self.base_folder)
        names, parts = _table(folder / "list_eval_partition.txt", 0)
        chosen = np.flatnonzero((parts[:, 0] == part) | (part is None))
        self.filename = [names[index] for index in chosen]
        for attribute, file, skip in _TARGETS.values():
            described, numbers = _table(folder / file, skip)
            if len(described) != len(names):
                raise RuntimeError(f"{folder / file} has {len(described)} rows, for {len(names)} images")
            setattr(self, attribute, tensor((numbers[chosen] + 1) // 2 if attribute == "attr" else numbers[chosen]))
        # The published line ends in a space. That gives torchvision an empty last name, which scripts slice off.
        self.attr_names = re.split(r"\s+", _reading.lines(folder / _TARGETS["attr"][1])[1].lstrip())

    def _sources(self) -> list[Source]:
        return [
            Source(
                f"https://drive.google.com/file/d/{key}",
                md5,
                self.base_folder,
                [name[:-4]] if name.endswith(".zip") else (),
                name,
            )
            for key, md5, name in self.file_list
        ]

    def _fetch_from(self, url: str, md5: str | None, path: Path) -> None:
        utils.download_url(url, path.parent, path.name, md5)

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        image = PIL.Image.open(Path(self.root, self.base_folder, "img_align_celeba", self.filename[index]))
        rows = {kind: getattr(self, _TARGETS[kind][0])[index] for kind in self.target_type}
        return self._sample(
            image, as_target([rows[kind][0] if kind == "identity" else rows[kind] for kind in self.target_type])
        )

    def __len__(self) -> int:
        return len(self.attr)

    def extra_repr(self) -> str:
        return f"Target type: {self.target_type}\nSplit: {self.split}"
