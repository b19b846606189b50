"""The German Traffic Sign Recognition Benchmark (Stallkamp, Schlipsing, Salmen and Igel, 2012)."""

from __future__ import annotations

import csv
from pathlib import Path
from typing import Any

from clorch.vision.datasets import _reading, utils
from clorch.vision.datasets._sourced import Source, SourcedDataset
from clorch.vision.datasets.folder import make_dataset, pil_loader
from clorch.vision.datasets.vision import Root, Transform

__all__ = ["GTSRB"]

_SITE = "https://sid.erda.dk/public/archives/daaeac0d7ce1152aea9b61d9f1e19370"
_SOURCES = {
    "train": [
        Source(f"{_SITE}/GTSRB-Training_fixed.zip", "513f3c79a4c5141765e10e952eaa2478", "gtsrb", ["GTSRB/Training"])
    ],
    "test": [
        Source(
            f"{_SITE}/GTSRB_Final_Test_Images.zip", "c7e4e6327067d32654124b0fe9e82185", "gtsrb", ["GTSRB/Final_Test"]
        ),
        Source(f"{_SITE}/GTSRB_Final_Test_GT.zip", "fe31e9c9270bbcd7b84b7f21a9d9d9e5", "gtsrb", ["GT-final_test.csv"]),
    ],
}


def _cells(line: str) -> list[str]:
    return [cell.strip() for cell in next(csv.reader([line], delimiter=";", skipinitialspace=True))]


def _test_samples(folder: Path) -> list[tuple[str, int]]:
    header, *rows = _reading.entries(path := folder / "GT-final_test.csv", _cells)
    with _reading.understanding(path):
        if not {"Filename", "ClassId"} <= set(header):
            raise ValueError("its first line should name the columns Filename and ClassId, with ; between columns")
        records = [dict(zip(header, row, strict=False)) for row in rows if any(row)]
        return [(str(folder / "GTSRB/Final_Test/Images" / row["Filename"]), int(row["ClassId"])) for row in records]


class GTSRB(SourcedDataset):
    """Photographs of 43 kinds of traffic sign."""

    def __init__(
        self,
        root: Root,
        split: str = "train",
        transform: Transform = None,
        target_transform: Transform = None,
        download: bool = False,
    ) -> None:
        super().__init__(root, transform=transform, target_transform=target_transform)
        self._split = utils.verify_str_arg(split, "split", _SOURCES)
        self._obtain(download)
        if split == "train":
            self._samples = make_dataset(Path(self.root, "gtsrb/GTSRB/Training"), extensions=(".ppm",))
        else:
            self._samples = _test_samples(Path(self.root, "gtsrb"))

    def _sources(self) -> list[Source]:
        return _SOURCES[self._split]

    def __getitem__(self, index: Any) -> tuple[Any, Any]:
        path, label = self._samples[index]
        return self._sample(pil_loader(path), label)

    def __len__(self) -> int:
        return len(self._samples)
