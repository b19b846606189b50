"""The PASCAL Visual Object Classes challenges (Everingham and others, 2010)."""

from __future__ import annotations

import collections
import os
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element

import PIL.Image

from clorch.vision.datasets import _reading, utils
from clorch.vision.datasets._sourced import Source, SourcedDataset
from clorch.vision.datasets.folder import pil_loader
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["VOCDetection", "VOCSegmentation"]

_ARCHIVES = {
    "2007": ("VOCtrainval_06-Nov-2007.tar", "c52e279531787c972589f7e41ab4ae64"),
    "2007-test": ("VOCtest_06-Nov-2007.tar", "b6e924de25625d8de591ea690078ad9f"),
    "2008": ("VOCtrainval_14-Jul-2008.tar", "2629fa636546599198acfcfbfcf1904a"),
    "2009": ("VOCtrainval_11-May-2009.tar", "a3e00b113cfcfebf17e343f59da3caa1"),
    "2010": ("VOCtrainval_03-May-2010.tar", "da459979d0c395079b5c75ee67908abb"),
    "2011": ("VOCtrainval_25-May-2011.tar", "6c3384ef61512963050cb5d687e5bf1e"),
    "2012": ("VOCtrainval_11-May-2012.tar", "6cd6e144f989b92b3379bac3b3de84fd"),
}
DATASET_YEAR_DICT = {
    key: {
        "url": f"https://thor.robots.ox.ac.uk/pascal/VOC/voc{key[:4]}/{name}",
        "filename": name,
        "md5": md5,
        "base_dir": f"{'TrainVal/' if key == '2011' else ''}VOCdevkit/VOC{key[:4]}",
    }
    for key, (name, md5) in _ARCHIVES.items()
}


class _VOCBase(SourcedDataset):
    _SPLITS_DIR: str
    _TARGET_DIR: str
    _TARGET_FILE_EXT: str

    def __init__(
        self,
        root: Root,
        year: str = "2012",
        image_set: str = "train",
        download: bool = False,
        transform: Transform = None,
        target_transform: Transform = None,
        transforms: Transform = None,
    ) -> None:
        super().__init__(root, transforms, transform, target_transform)
        self.year = utils.verify_str_arg(year, "year", [key for key in DATASET_YEAR_DICT if key.isdecimal()])
        sets = ["train", "trainval", "val", *(["test"] if year == "2007" else [])]
        self.image_set = utils.verify_str_arg(image_set, "image_set", sets)
        facts = DATASET_YEAR_DICT[f"{year}-test" if image_set == "test" else year]
        self.url, self.filename, self.md5 = facts["url"], facts["filename"], facts["md5"]
        self._listing = f"{facts['base_dir']}/ImageSets/{self._SPLITS_DIR}/{image_set}.txt"
        self._obtain(download)
        folder, names = os.path.join(self.root, facts["base_dir"]), _reading.entries(Path(self.root, self._listing))
        self.images = [os.path.join(folder, "JPEGImages", f"{name}.jpg") for name in names]
        self.targets = [os.path.join(folder, self._TARGET_DIR, name + self._TARGET_FILE_EXT) for name in names]

    def _sources(self) -> list[Source]:
        return [Source(self.url, self.md5, gives=[self._listing], filename=self.filename)]

    def _published_name(self) -> str:
        return "VOC"

    def __len__(self) -> int:
        return len(self.images)


class VOCSegmentation(_VOCBase):
    """Photographs, each with an image of its pixels' classes."""

    _SPLITS_DIR, _TARGET_DIR, _TARGET_FILE_EXT = "Segmentation", "SegmentationClass", ".png"

    @property
    def masks(self) -> list[str]:
        return self.targets

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        return self._joint_sample(pil_loader(self.images[index]), PIL.Image.open(self.masks[index]))


class VOCDetection(_VOCBase):
    """Photographs, each with its XML annotation as a nest of dicts."""

    _SPLITS_DIR, _TARGET_DIR, _TARGET_FILE_EXT = "Main", "Annotations", ".xml"

    @property
    def annotations(self) -> list[str]:
        return self.targets

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        with _reading.understanding(path := self.annotations[index]):
            target = self.parse_voc_xml(_reading.xml_in(path))
        return self._joint_sample(pil_loader(self.images[index]), target)

    @staticmethod
    def parse_voc_xml(node: Element) -> dict[str, Any]:
        """A tag that repeats gives a list, as "object" always does. An empty one is left out."""
        if not len(node):
            return {node.tag: node.text.strip()} if node.text else {}
        found = collections.defaultdict(list)
        for child in node:
            for tag, content in VOCDetection.parse_voc_xml(child).items():
                found[tag].append(content)
        contents = {tag: each[0] if len(each) == 1 else each for tag, each in found.items()}
        return {node.tag: contents | {"object": found["object"]} if node.tag == "annotation" else contents}
