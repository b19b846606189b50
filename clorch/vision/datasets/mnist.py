"""MNIST (LeCun, Cortes and Burges) and Fashion-MNIST (Xiao, Rasul and Vollgraf)."""

from __future__ import annotations

import gzip
import math
import os
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._operators.construction import tensor
from clorch.vision.datasets._download import PublishedDataset, read_bounded, unpack

__all__ = ["MNIST", "FashionMNIST"]

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_UINT8_TYPE_CODE = 8


def _read_idx(path: Path, ndim: int) -> Tensor:
    """An IDX file has two zero bytes, a type code, the rank, the sizes in big-endian words, and the elements."""
    with path.open("rb") as file:
        content = read_bounded(file, path)
    start = 4 + 4 * ndim
    shape = [int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4)]
    if content[:4] != bytes([0, 0, _UINT8_TYPE_CODE, ndim]) or len(content) != start + math.prod(shape):
        raise RuntimeError(f"{path} is not a whole IDX file of {ndim}D bytes. Delete it and pass download=True")
    return tensor(np.frombuffer(content, np.uint8, offset=start).reshape(shape))


class MNIST(PublishedDataset):
    """Handwritten digits in 28x28 grays: 60,000 for training and 10,000 for testing."""

    mirrors: ClassVar = [
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ]
    resources: ClassVar = [
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
    classes = [f"{digit} - {word}" for digit, word in enumerate(_DIGITS)]  # noqa: RUF012

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    def download(self) -> None:
        for name, md5 in self.resources:
            packed = Path(self.raw_folder, name)
            if not packed.with_suffix("").is_file():
                self._fetch([base + name for base in self.mirrors], md5, packed)
                with gzip.open(packed) as content:
                    unpack(content, packed.with_suffix(""))

    def _read(self) -> None:
        part = "train" if self.train else "t10k"
        self.data = _read_idx(Path(self.raw_folder, f"{part}-images-idx3-ubyte"), 3)
        self.targets = _read_idx(Path(self.raw_folder, f"{part}-labels-idx1-ubyte"), 1).long()
        if len(self.data) != len(self.targets):
            raise RuntimeError(f"{self.raw_folder} has {len(self.data)} images but {len(self.targets)} labels")

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        # Scripts replace `data` and `targets` to take a subset, so both are read anew.
        image = PIL.Image.fromarray(on_host(self.data)[int(index)].copy())
        return self._sample(image, int(self.targets[index]))

    # Older scripts use these names.
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)


class FashionMNIST(MNIST):
    """Ten kinds of clothing, in MNIST's sizes and format."""

    mirrors: ClassVar = [
        "https://raw.githubusercontent.com/zalandoresearch/fashion-mnist/master/data/fashion/",
        "http://fashion-mnist.s3-website.eu-central-1.amazonaws.com/",
    ]
    resources: ClassVar = [
        ("train-images-idx3-ubyte.gz", "8d4fb7e6c68d591d4c3dfef9ec88bf0d"),
        ("train-labels-idx1-ubyte.gz", "25c81989df183df01b3e8a0aad5dffbe"),
        ("t10k-images-idx3-ubyte.gz", "bef4ecab320f06d8554ea6380940ec79"),
        ("t10k-labels-idx1-ubyte.gz", "bb300cfdad3c16e7a12a480ee83cd310"),
    ]
    classes = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]  # noqa: RUF012
