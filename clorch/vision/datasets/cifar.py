"""CIFAR-10 and CIFAR-100 (Krizhevsky, 2009)."""

from __future__ import annotations

import pickle
import tarfile
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import PIL.Image

from clorch.serialization._bounded import MALFORMED, BoundedUnpickler
from clorch.vision.datasets._download import PublishedDataset, has_checksum, read_bounded, unpack

__all__ = ["CIFAR10", "CIFAR100"]


class _Recorded:
    """Stands in for a NumPy array or dtype, and only keeps the state that the pickle gives it."""

    state: Any = None

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state

    def images(self) -> np.ndarray[Any, Any]:
        _, shape, dtype, column_major, content = self.state
        if dtype.arguments[0] != "u1" or column_major or shape[1:] != (3 * 32 * 32,):
            raise ValueError(f"its data is not rows of 3072 bytes, but {dtype.arguments[0]} of shape {shape}")
        data = content.encode("latin1") if isinstance(content, str) else content
        return np.frombuffer(data, np.uint8).reshape(shape[0], 3, 32, 32).transpose(0, 2, 3, 1)


class _BatchUnpickler(BoundedUnpickler):
    """Builds plain data. It imports nothing, and calls nothing that the file names."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] == "numpy" and name in ("_reconstruct", "ndarray", "dtype"):
            return _Recorded
        if (module, name) == ("_codecs", "encode"):  # Python 3 writes bytes this way in protocol 2.
            return lambda text, encoding: text
        raise pickle.UnpicklingError(f"it asks for {module}.{name}, which no CIFAR file needs")


class CIFAR10(PublishedDataset):
    """32x32 colour photographs of ten kinds of thing: 50,000 for training and 10,000 for testing."""

    base_folder = "cifar-10-batches-py"
    url = "https://www.cs.toronto.edu/~kriz/cifar-10-python.tar.gz"
    filename = "cifar-10-python.tar.gz"
    tgz_md5 = "c58f30108f718f92721af3b95e74349a"
    train_list: ClassVar = [
        ["data_batch_1", "c99cafc152244af753f735de768cd75f"],
        ["data_batch_2", "d4bba439e000b95fd0a9bffe97cbabec"],
        ["data_batch_3", "54ebc095f3ab1f0389bbae665268c751"],
        ["data_batch_4", "634d18415352ddfa80567beed471001a"],
        ["data_batch_5", "482c414d41f54cd18b22e5b47cb7c3cb"],
    ]
    test_list: ClassVar = [["test_batch", "40351d587109b95175f43aff81a1287e"]]
    meta: ClassVar = {"filename": "batches.meta", "key": "label_names", "md5": "5ff9c542aee3614f3951f8cda6e48888"}

    def download(self) -> None:
        lacking = {f"{self.base_folder}/{name}" for name in self._lacking()}
        if not lacking:
            return
        packed = Path(self.root, self.filename)
        self._fetch([self.url], self.tgz_md5, packed)
        # Only plain files with the expected names are taken, so the archive never chooses a path.
        with tarfile.open(packed) as archive:
            for member in archive:
                if member.name in lacking and member.isfile() and (content := archive.extractfile(member)):
                    unpack(content, Path(self.root, member.name))

    def _check_integrity(self) -> bool:
        """Scripts override this, as they do torchvision's, to read batches that they have changed."""
        return not self._unsound([*self.train_list, *self.test_list])

    def _lacking(self) -> list[str]:
        batches = [] if self._check_integrity() else [*self.train_list, *self.test_list]
        return self._unsound([*batches, (self.meta["filename"], self.meta["md5"])])

    def _unsound(self, files: Iterable[Sequence[str]]) -> list[str]:
        """The names of those that are absent, or have another checksum."""
        return [name for name, md5 in files if not has_checksum(Path(self.root, self.base_folder, name), md5)]

    def _unpickled(self, name: str) -> Any:
        path = Path(self.root, self.base_folder, name)
        with path.open("rb") as file:
            return _BatchUnpickler(read_bounded(file, path), encoding="latin1").load()

    def _read(self) -> None:
        if unsound := self._lacking():
            raise RuntimeError(
                f"Dataset not found or corrupted: {Path(self.root, self.base_folder)} has no {', '.join(unsound)} "
                "with the publisher's checksum. Pass download=True"
            )
        images, self.targets = [], []
        name = self.meta["filename"]
        try:
            self.classes = list(self._unpickled(name)[self.meta["key"]])
            for name, _ in self.train_list if self.train else self.test_list:
                batch = self._unpickled(name)
                images.append(batch["data"].images())
                self.targets += batch["labels" if "labels" in batch else "fine_labels"]
                if len(self.targets) != sum(map(len, images)):
                    raise ValueError("it does not have one label for each image")
        except (pickle.UnpicklingError, *MALFORMED) as error:
            raise RuntimeError(f"Cannot read {Path(self.root, self.base_folder, name)}: {error}") from error
        self.data = np.ascontiguousarray(np.concatenate(images))

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._sample(PIL.Image.fromarray(self.data[index]), self.targets[index])


class CIFAR100(CIFAR10):
    """As CIFAR-10, with a hundred classes."""

    base_folder = "cifar-100-python"
    url = "https://www.cs.toronto.edu/~kriz/cifar-100-python.tar.gz"
    filename = "cifar-100-python.tar.gz"
    tgz_md5 = "eb9058c3a382ffc7106e4002c42a8d85"
    train_list: ClassVar = [["train", "16019d7e3df5f24257cddd939b257f8d"]]
    test_list: ClassVar = [["test", "f0ef6b0ae62326f3e7ffdfab6717acfc"]]
    meta: ClassVar = {"filename": "meta", "key": "fine_label_names", "md5": "7973b15100ade9c7d40fb424638fde48"}
