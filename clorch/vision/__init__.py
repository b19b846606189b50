"""Image models, transforms and data sets. Under `python -m clorch` this package is `torchvision`."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from clorch._core.support.missing import missing_names as _missing_names

if _TYPE_CHECKING:
    from clorch.vision import datasets, io, models, ops, transforms, tv_tensors, utils

__all__ = ["datasets", "io", "models", "ops", "transforms", "tv_tensors", "utils"]

# The release that goes with the PyTorch that clorch follows.
__version__ = "0.28.0"


def get_image_backend() -> str:
    return "PIL"


def set_image_backend(backend: str) -> None:
    """Images are read with Pillow, so this accepts only "PIL"."""
    if backend != "PIL":
        raise ValueError(f"clorch reads images with 'PIL', and has no backend {backend!r}")


def disable_beta_transforms_warning() -> None:
    """Older scripts call this. There is no such warning any more."""


__getattr__ = _missing_names(__name__, {name: name for name in __all__})
