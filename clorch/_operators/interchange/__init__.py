"""Tensors to and from other array libraries, and JAX functions as ops."""

from clorch._operators.interchange.calling import call_jax
from clorch._operators.interchange.dlpack import from_dlpack, to_dlpack
from clorch._operators.interchange.jax_arrays import from_jax

__all__ = ["call_jax", "from_dlpack", "from_jax", "to_dlpack"]
