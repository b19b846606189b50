"""Image models, transforms and data sets. Under `python -m clorch` this package is `torchvision`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from clorch._core.support.missing import missing_names as _missing_names

if _TYPE_CHECKING:
    from clorch.vision import datasets, io, models, ops, transforms, tv_tensors, utils

__all__ = ["datasets", "io", "models", "ops", "transforms", "tv_tensors", "utils"]

# The release that goes with the PyTorch that clorch follows.
__version__ = "0.28.0"

__getattr__ = _missing_names(__name__, {name: name for name in __all__})
