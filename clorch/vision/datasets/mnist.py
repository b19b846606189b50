"""MNIST (LeCun, Cortes and Burges), and the data sets in its format."""

from __future__ import annotations

import gzip
import math
import os
import string
import zipfile
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._operators.construction import tensor
from clorch.vision.datasets._download import PublishedDataset, read_bounded, unpack
from clorch.vision.datasets._unpacking import DECOMPRESSORS
from clorch.vision.datasets.utils import verify_str_arg
from clorch.vision.datasets.vision import Root

__all__ = ["EMNIST", "KMNIST", "MNIST", "QMNIST", "FashionMNIST"]

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TYPE_CODES = {"u1": 8, ">i4": 12}


def _read_idx(path: Path, ndim: int, kind: str = "u1") -> Tensor:
    """An IDX file has two zero bytes, a type code, the rank, the sizes in big-endian words, and the elements."""
    with path.open("rb") as file:
        content = read_bounded(file, path)
    start = 4 + 4 * ndim
    shape = [int.from_bytes(content[at : at + 4], "big") for at in range(4, start, 4)]
    dtype = np.dtype(kind)
    if (
        content[:4] != bytes([0, 0, _TYPE_CODES[kind], ndim])
        or len(content) != start + math.prod(shape) * dtype.itemsize
    ):
        raise RuntimeError(f"{path} is not a whole IDX file of {ndim}D {dtype.name}. Delete it and pass download=True")
    return tensor(np.frombuffer(content, dtype, offset=start).astype(dtype.name, copy=False).reshape(shape))


class MNIST(PublishedDataset):
    """Handwritten digits in 28x28 grays: 60,000 for training and 10,000 for testing."""

    mirrors: ClassVar = [
        "https://ossci-datasets.s3.amazonaws.com/mnist/",
        "https://storage.googleapis.com/cvdf-datasets/mnist/",
    ]
    resources: ClassVar[Any] = [
        ("train-images-idx3-ubyte.gz", "f68b3c2dcbeaaa9fbdd348bbdeb94873"),
        ("train-labels-idx1-ubyte.gz", "d53e105ee54ea40749a09fcbcd1e9432"),
        ("t10k-images-idx3-ubyte.gz", "9fb629c4189551a2d022fa330f9573f3"),
        ("t10k-labels-idx1-ubyte.gz", "ec29112dd5afa0611ce80d1b7f02629c"),
    ]
    classes = [f"{digit} - {word}" for digit, word in enumerate(_DIGITS)]  # noqa: RUF012

    @property
    def raw_folder(self) -> str:
        return os.path.join(self.root, type(self).__name__, "raw")

    def _get(self, name: str, urls: list[str], md5: str | None) -> None:
        packed = Path(self.raw_folder, name)
        if not packed.with_suffix("").is_file():
            self._fetch(urls, md5, packed)
            with DECOMPRESSORS[packed.suffix](packed) as content:
                unpack(content, packed.with_suffix(""))

    def download(self) -> None:
        for name, md5 in self.resources:
            self._get(name, [base + name for base in self.mirrors], md5)

    def _prefix(self) -> str:
        return "train" if self.train else "t10k"

    def _load_data(self) -> tuple[Tensor, Tensor]:
        images = _read_idx(Path(self.raw_folder, f"{self._prefix()}-images-idx3-ubyte"), 3)
        return images, _read_idx(Path(self.raw_folder, f"{self._prefix()}-labels-idx1-ubyte"), 1).long()

    def _read(self) -> None:
        self.data, self.targets = self._load_data()
        if len(self.data) != len(self.targets):
            raise RuntimeError(f"{self.raw_folder} has {len(self.data)} images but {len(self.targets)} labels")

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        # Scripts replace `data` and `targets` to take a subset, so both are read anew.
        image = PIL.Image.fromarray(on_host(self.data)[int(index)].copy())
        return self._sample(image, self._label(index))

    def _label(self, index: Any) -> Any:
        return int(self.targets[index])

    # Older scripts use these names.
    train_data = test_data = property(lambda self: self.data)
    train_labels = test_labels = property(lambda self: self.targets)


class FashionMNIST(MNIST):
    """Ten kinds of clothing (Xiao, Rasul and Vollgraf, 2017)."""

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


class KMNIST(MNIST):
    """Ten characters of cursive Japanese (Clanuwat and others, 2018)."""

    mirrors: ClassVar = ["http://codh.rois.ac.jp/kmnist/dataset/kmnist/"]
    resources: ClassVar = [
        ("train-images-idx3-ubyte.gz", "bdb82020997e1d708af4cf47b453dcf7"),
        ("train-labels-idx1-ubyte.gz", "e144d726b3acfaa3e44228e80efcd344"),
        ("t10k-images-idx3-ubyte.gz", "5c965bf0a639b31b8f53240b1b52f4d7"),
        ("t10k-labels-idx1-ubyte.gz", "7320c461ea6c1c855c0b718fb2a4b134"),
    ]
    classes = ["o", "ki", "su", "tsu", "na", "ha", "ma", "ya", "re", "wo"]  # noqa: RUF012


class EMNIST(MNIST):
    """Handwritten letters and digits (Cohen and others, 2017). The files hold each image transposed."""

    url = "https://biometrics.nist.gov/cs_links/EMNIST/gzip.zip"
    md5 = "58c8d27c78d21e728a6bc7b3cc06412e"
    splits = ("byclass", "bymerge", "balanced", "letters", "digits", "mnist")
    classes_split_dict: ClassVar = {
        "byclass": list(string.digits + string.ascii_uppercase + string.ascii_lowercase),
        # The other small letters look like their capitals.
        **{split: list(string.digits + string.ascii_uppercase + "abdefghnqrt") for split in ("bymerge", "balanced")},
        "letters": ["N/A", *string.ascii_lowercase],
        **{split: list(string.digits) for split in ("digits", "mnist")},
    }

    def __init__(self, root: Root, split: str, **kwargs: Any) -> None:
        self.split = verify_str_arg(split, "split", self.splits)
        self.classes = self.classes_split_dict[split]
        super().__init__(root, **kwargs)

    def _prefix(self) -> str:
        return f"emnist-{self.split}-{'train' if self.train else 'test'}"

    def download(self) -> None:
        """One archive holds every split. Only the two files that are needed are unpacked."""
        names = (f"{self._prefix()}-{ending}" for ending in ("images-idx3-ubyte", "labels-idx1-ubyte"))
        if lacking := [name for name in names if not Path(self.raw_folder, name).is_file()]:
            self._fetch([self.url], self.md5, packed := Path(self.raw_folder, "gzip.zip"))
            with zipfile.ZipFile(packed) as archive:
                for name in lacking:
                    with archive.open(f"gzip/{name}.gz") as member, gzip.open(member) as content:
                        unpack(content, Path(self.raw_folder, name))


_QMNIST = "https://raw.githubusercontent.com/facebookresearch/qmnist/master"


class QMNIST(MNIST):
    """MNIST rebuilt, with 50,000 more test digits (Yadav and Bottou, 2019).

    `what` names the part, and otherwise `train` does. Without `compat`, a label has all eight published numbers.
    """

    subsets: ClassVar = {"train": "train", "test": "test", "test10k": "test", "test50k": "test", "nist": "nist"}
    resources: ClassVar = {
        "train": [
            (f"{_QMNIST}/qmnist-train-images-idx3-ubyte.gz", "ed72d4157d28c017586c42bc6afe6370"),
            (f"{_QMNIST}/qmnist-train-labels-idx2-int.gz", "0058f8dd561b90ffdd0f734c6a30e5e4"),
        ],
        "test": [
            (f"{_QMNIST}/qmnist-test-images-idx3-ubyte.gz", "1394631089c404de565df7b7aeaf9412"),
            (f"{_QMNIST}/qmnist-test-labels-idx2-int.gz", "5b5b05890a5e13444e108efe57b788aa"),
        ],
        "nist": [
            (f"{_QMNIST}/xnist-images-idx3-ubyte.xz", "7f124b3b8ab81486c9d8c2749c17f834"),
            (f"{_QMNIST}/xnist-labels-idx2-int.xz", "5ed0e788978e45d4a8bd4b7caec3d79d"),
        ],
    }

    def __init__(
        self, root: Root, what: str | None = None, compat: bool = True, train: bool = True, **kwargs: Any
    ) -> None:
        self.what = verify_str_arg(("train" if train else "test") if what is None else what, "what", self.subsets)
        self.compat = compat
        super().__init__(root, train, **kwargs)

    def download(self) -> None:
        for url, md5 in self.resources[self.subsets[self.what]]:
            self._get(Path(url).name, [url], md5)

    def _load_data(self) -> tuple[Tensor, Tensor]:
        images, labels = (Path(self.raw_folder, Path(url).stem) for url, _ in self.resources[self.subsets[self.what]])
        rows = {"test10k": slice(10_000), "test50k": slice(10_000, None)}.get(self.what, slice(None))
        return _read_idx(images, 3)[rows], _read_idx(labels, 2, ">i4")[rows].long()

    def _label(self, index: Any) -> Any:
        return int(self.targets[index][0]) if self.compat else self.targets[index]

    def extra_repr(self) -> str:
        return f"Split: {self.what}"
