"""Random draws. They follow the same distributions as the module's, from the runtime's own generator."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch._runtime.random import distributions
from clorch.onnx._calls import Call, rule
from clorch.onnx._graph import Value, cast, compare, expand

_NORMAL = (distributions.standard_normal, distributions.normal, distributions.strided_normal)
_UNIFORM = (distributions.unit_uniform, distributions.uniform, distributions.bernoulli)


@rule("keyed", floats_only=False)
def _drawn(call: Call, parameters: Sequence[Value], distribution: Any) -> Value | None:
    if distribution not in (*_NORMAL, *_UNIFORM):
        return None
    dtype = np.float64 if call.dtype == np.float64 else np.float32
    like = expand(call.graph.constant(0, dtype), call.shape)
    samples = call.graph.op("RandomNormalLike" if distribution in _NORMAL else "RandomUniformLike", [like], call.shape)
    given = [cast(each, dtype) for each in parameters]
    if distribution is distributions.bernoulli:
        return compare("Less", samples, *given)
    if not given:
        return samples
    return samples * (given[1] if distribution in _NORMAL else given[1] - given[0]) + given[0]
