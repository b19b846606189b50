"""The classification data of ILSVRC 2012 (Russakovsky and others, 2015)."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

from clorch._runtime.system.drafts import scratch_folder
from clorch.serialization import load, save
from clorch.vision.datasets import _reading, utils
from clorch.vision.datasets.folder import ImageFolder
from clorch.vision.datasets.vision import Root

__all__ = ["ImageNet", "load_meta_file"]

ARCHIVE_META = {
    "train": ("ILSVRC2012_img_train.tar", "1d675b47d978889d74fa0da5fadfb00e"),
    "val": ("ILSVRC2012_img_val.tar", "29b22e2961454d5413ddabcf34fc5622"),
    "devkit": ("ILSVRC2012_devkit_t12.tar.gz", "fa75699e90414af021442c21a62c3abf"),
}
META_FILE = "meta.bin"


def load_meta_file(root: Root, file: str | None = None) -> tuple[dict[str, tuple[str, ...]], list[str]]:
    """The names of each WordNet id, and the id of each validation image."""
    if not (path := Path(root, file or META_FILE)).is_file():
        raise RuntimeError(f"There is no {path}. ImageNet makes it from {ARCHIVE_META['devkit'][0]}")
    names, validation_ids = load(path, weights_only=True)
    return names, validation_ids


def _unpack(root: Root, part: str, folder: Path) -> None:
    name, md5 = ARCHIVE_META[part]
    if not utils.check_integrity(Path(root, name), md5):
        raise RuntimeError(f"{root} has no {name} with the publisher's checksum. Get it from image-net.org")
    utils.extract_archive(Path(root, name), folder)


def _make_meta_file(root: Root, scratch: Path) -> None:
    _unpack(root, "devkit", scratch)
    folder = scratch / "ILSVRC2012_devkit_t12/data"
    [synsets] = _reading.arrays_in(folder / "meta.mat", "synsets", squeeze_me=True)
    # Each has a number, an id, names, a definition and a count of narrower classes.
    classes = {int(row[0]): (str(row[1]), tuple(row[2].split(", "))) for row in synsets if row[4] == 0}
    truth = _reading.entries(folder / "ILSVRC2012_validation_ground_truth.txt", lambda line: classes[int(line)][0])
    save((dict(classes.values()), truth), Path(root, META_FILE))


def _sort_into_classes(root: Root, split: str, folder: Path) -> None:
    _unpack(root, split, folder)
    files = sorted(folder.iterdir())
    if split == "train":
        for archive in files:
            utils.extract_archive(archive, archive.with_suffix(""), remove_finished=True)
        return
    for image, wnid in zip(files, load_meta_file(root)[1], strict=True):
        (folder / wnid).mkdir(exist_ok=True)
        image.rename(folder / wnid / image.name)


class ImageNet(ImageFolder):
    """Photographs in a thousand classes. The publisher's archives, which need an account, must be put in `root`."""

    classes: list[Any]

    def __init__(self, root: Root, split: str = "train", **kwargs: Any) -> None:
        self.root, self.split = os.path.expanduser(root), utils.verify_str_arg(split, "split", ("train", "val"))
        self.parse_archives()
        names = load_meta_file(self.root)[0]
        super().__init__(self.split_folder, **kwargs)
        self.root, self.wnids, self.wnid_to_idx = os.path.expanduser(root), self.classes, self.class_to_idx
        with _reading.understanding(Path(self.root, META_FILE)):
            self.classes = [names[wnid] for wnid in self.wnids]
        self.class_to_idx = {name: index for index, synonyms in enumerate(self.classes) for name in synonyms}

    def parse_archives(self) -> None:
        """Unpack what is not unpacked yet."""
        if not os.path.isdir(self.root):
            raise RuntimeError(f"There is no folder {self.root}. It should hold the archives from image-net.org")
        if not Path(self.root, META_FILE).is_file():
            with scratch_folder() as scratch:
                _make_meta_file(self.root, scratch)
        if not os.path.isdir(self.split_folder):
            with scratch_folder(Path(self.root)) as scratch:
                _sort_into_classes(self.root, self.split, scratch / self.split)
                (scratch / self.split).rename(self.split_folder)

    @property
    def split_folder(self) -> str:
        return os.path.join(self.root, self.split)

    def extra_repr(self) -> str:
        return f"Split: {self.split}"
