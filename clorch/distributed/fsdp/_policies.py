"""The dtypes in which a sharded module works, and where it keeps its parts."""

from __future__ import annotations

import dataclasses

from clorch._runtime.ir import dtypes


@dataclasses.dataclass(frozen=True)
class MixedPrecisionPolicy:
    """Parameters are gathered as `param_dtype`, and gradients are summed as `reduce_dtype`, by default the same."""

    param_dtype: dtypes.dtype | None = None
    reduce_dtype: dtypes.dtype | None = None
    output_dtype: dtypes.dtype | None = None
    cast_forward_inputs: bool = True


@dataclasses.dataclass
class OffloadPolicy:
    """The parts stay on the mesh's devices."""


@dataclasses.dataclass
class CPUOffloadPolicy(OffloadPolicy):
    """The parts of parameters and gradients are kept on the CPU, where the optimizer then runs too."""

    pin_memory: bool = True
