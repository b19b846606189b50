"""The data sets that have a name. The small ones lie in `_data`, whose NOTICE gives their credit and licences."""

from __future__ import annotations

import os
import warnings
from pathlib import Path

import numpy as np

from clorch._operators.construction import from_numpy
from clorch._runtime.execute import disk
from clorch._runtime.ir.dtypes import get_default_dtype
from clorch.datasets._csv import from_csv
from clorch.datasets._samples import Samples

# With the names of their classes, if they have any.
_SHIPPED = {
    "airline": None,
    "boston": None,
    "breast_cancer": ["malignant", "benign"],
    "digits": list("0123456789"),
    "iris": ["setosa", "versicolor", "virginica"],
    "wine": ["class_0", "class_1", "class_2"],
}
# With their classes in `clorch.vision.datasets`.
_DOWNLOADED = {"cifar10": "CIFAR10", "fashion_mnist": "FashionMNIST", "mnist": "MNIST"}

_BOSTON_CAVEAT = (
    "The Boston housing data has an ethical problem: its authors built the feature B from each town's share of Black "
    "residents, on the assumption that racial segregation raises house prices. Use it only to study that, or to "
    "reproduce older work"
)


def names() -> list[str]:
    """What `load` accepts."""
    return sorted([*_SHIPPED, *_DOWNLOADED])


def load(name: str, *, root: str | os.PathLike[str] | None = None, mirror: str | None = None) -> Samples:
    """The whole of a data set, which `split()` divides for training and testing.

    Images are downloaded on first use to `root`, by default clorch's cache, from their publishers or from `mirror`.
    """
    if name in _DOWNLOADED:
        return _images(_DOWNLOADED[name], disk.folder() / "datasets" if root is None else root, mirror)
    if name not in _SHIPPED:
        raise ValueError(f"There is no data set called {name!r}. The names are {', '.join(names())}")
    if name == "boston":
        warnings.warn(_BOSTON_CAVEAT, stacklevel=2)
    samples = from_csv(Path(__file__).with_name("_data") / f"{name}.csv", target=-1)
    samples.class_names = list(_SHIPPED[name] or ()) or None
    samples._is_series = name == "airline"
    return samples


def _images(class_name: str, root: str | os.PathLike[str], mirror: str | None) -> Samples:
    from clorch.vision import datasets  # Tables do without it.

    source = getattr(datasets, class_name)
    parts = [source(root, train, download=True, mirror=mirror) for train in (True, False)]
    levels = np.concatenate([np.asarray(part.data) for part in parts])
    planes = levels[:, None] if levels.ndim == 3 else levels.transpose(0, 3, 1, 2)
    features = np.divide(planes, 255, dtype=get_default_dtype()._numpy, order="C")
    targets = np.concatenate([np.asarray(part.targets, np.int64) for part in parts])
    samples = Samples(from_numpy(features), from_numpy(targets), class_names=parts[0].classes)
    samples._standard_test_size = len(parts[1])
    return samples
