"""Data sets that are described by a table of the files that they come in."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from clorch.vision.datasets import utils
from clorch.vision.datasets._download import Downloading
from clorch.vision.datasets.folder import default_loader
from clorch.vision.datasets.vision import Root, Transform


@dataclasses.dataclass(frozen=True)
class Source:
    """A published file, which is saved in `folder` under the root.

    An archive is unpacked there, and is not needed once what it `gives` exists. Any other file must keep its checksum.
    """

    url: str
    md5: str | None
    folder: str = ""
    gives: Sequence[str] = ()
    # If the address does not end in it.
    filename: str = ""

    @property
    def name(self) -> str:
        return self.filename or self.url.rpartition("/")[2]

    def is_in(self, root: Root) -> bool:
        if self.gives:
            return all(Path(root, self.folder, name).exists() for name in self.gives)
        return utils.check_integrity(Path(root, self.folder, self.name), self.md5)


class SourcedDataset(Downloading):
    """A subclass lists its sources, and calls `_obtain` before it reads them."""

    _largest_download = utils.LARGEST_DOWNLOAD_BYTES

    def _sources(self) -> list[Source]:
        raise NotImplementedError

    def _published_name(self) -> str:
        return next(cls.__name__ for cls in reversed(type(self).__mro__) if _lists_sources(cls))

    def _check_integrity(self) -> bool:
        """Scripts override this, as they do torchvision's, to read files that they have changed."""
        return all(source.is_in(self.root) for source in self._sources())

    def _unpack(self, archive: Path) -> None:
        utils.extract_archive(archive)

    def download(self) -> None:
        """Fetch and unpack whatever is not in `root` yet."""
        for source in [] if self._check_integrity() else self._sources():
            if not source.is_in(self.root):
                self._fetch([source.url], source.md5, path := Path(self.root, source.folder, source.name))
                if source.gives:
                    self._unpack(path)

    def _obtain(self, download: bool) -> None:
        if download:
            self.download()
        if not self._check_integrity():
            lacking = [
                Path(self.root, source.folder, name)
                for source in self._sources()
                if not source.is_in(self.root)
                for name in source.gives or [source.name]
            ]
            raise RuntimeError(
                f"Dataset not found or corrupted: it needs {', '.join(map(str, lacking))} as published. "
                "Pass download=True"
            )


def _lists_sources(cls: type) -> bool:
    return cls is not SourcedDataset and "_sources" in vars(cls)


class LabelledFiles(SourcedDataset):
    """One file and one class for each sample."""

    classes: list[Any]
    _image_files: list[Any]
    _labels: list[int]

    def __init__(
        self,
        root: Root,
        split: str,
        splits: Sequence[str],
        transform: Transform,
        target_transform: Transform,
        loader: Callable[[Any], Any] = default_loader,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self._split, self.loader = utils.verify_str_arg(split, "split", splits), loader

    def _list(self, files_and_classes: Sequence[tuple[Any, str]], classes: Sequence[str]) -> None:
        self.classes = sorted(classes)
        self.class_to_idx = {name: index for index, name in enumerate(self.classes)}
        self._image_files = [file for file, _ in files_and_classes]
        self._labels = [self.class_to_idx[name] for _, name in files_and_classes]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._sample(self.loader(self._image_files[index]), self._labels[index])

    def __len__(self) -> int:
        return len(self._image_files)

    def extra_repr(self) -> str:
        return f"Split: {self._split}"


def chosen_targets(given: str | Sequence[str], name: str, known: Sequence[str]) -> list[str]:
    return [utils.verify_str_arg(each, name, known) for each in ([given] if isinstance(given, str) else given)]


def as_target(parts: list[Any]) -> Any:
    """None for no part, the part for one, and a tuple for several."""
    return tuple(parts) if len(parts) > 1 else next(iter(parts), None)
