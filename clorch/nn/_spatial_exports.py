"""The convolution, pooling and sampling functions that PyTorch also offers at the top level."""

from clorch.nn.functional import conv1d, conv2d, conv3d

__all__ = ["conv1d", "conv2d", "conv3d"]
