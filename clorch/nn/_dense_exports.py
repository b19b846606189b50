"""The activations, norms and losses that PyTorch also offers at the top level."""

from clorch.nn.functional import relu, relu_

__all__ = ["relu", "relu_"]
