"""Gives a program each input in the buffer that it was compiled for: of the true shape, or padded."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._runtime.execute import hot
from clorch._runtime.ir.layout import Spec, spec_of
from clorch._runtime.ir.program import single
from clorch._runtime.memory import padded
from clorch._runtime.memory.padded import Padded
from clorch._runtime.memory.value import Value, copied_to

# Up to this size, a trip through the host is over before a program for one shape could be compiled.
_MOST_BYTES_THROUGH_HOST = 64 << 20
# A larger array is worth keeping in the form that was last needed.
_FEW_BYTES = 1 << 12


def for_launch(value: Value, wanted: Spec) -> Any:
    data, spec = value.data, value.spec
    is_padded = type(data) is Padded
    if wanted is spec and not is_padded:
        return value.for_launch()
    buffer = data.buffer if is_padded else data
    if buffer.shape == wanted.shape:
        return buffer
    is_between_capacities = is_padded and wanted is not spec
    if type(data) is not np.ndarray and (is_between_capacities or spec.nbytes > _MOST_BYTES_THROUGH_HOST):
        from clorch._runtime.padding.kernels import resizer

        (array,) = hot.run(single(resizer(spec_of(buffer.shape, spec.dtype, spec.device), wanted)), [buffer], ())
    else:
        array = padded.on_host(value.numpy(), wanted.shape)
        # What is on the host stays there, for checks.
        if wanted.nbytes <= _FEW_BYTES or type(data) is np.ndarray:
            return array
        array = copied_to(spec.device, array)
    if not (value.lent or value.is_spread):
        value.hold(array)
    return array
