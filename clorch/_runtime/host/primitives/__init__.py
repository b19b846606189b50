"""NumPy rules for JAX's primitives, one module for each family."""

from clorch._runtime.host.primitives import (
    control,
    convolution,
    elementwise,
    indexing,
    linalg,
    ordering,
    pooling,
    products,
    reductions,
    shapes,
    special,
)
from clorch._runtime.host.primitives.registry import rule_for

__all__ = ["rule_for"]
