"""Where pickles from clorch 0.1.0 look for the type of what `ToImage` makes."""

from clorch.vision.tv_tensors import Image

__all__ = ["Image"]
