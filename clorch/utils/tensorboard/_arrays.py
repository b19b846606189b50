"""Turns what users log into arrays, and arrays into TensorBoard's tensor summaries."""

from __future__ import annotations

from typing import Any

import numpy as np
from tensorboard.compat.proto.summary_pb2 import Summary, SummaryMetadata
from tensorboard.util.tensor_util import make_tensor_proto

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host

HostArray = np.ndarray[Any, Any]


def as_array(logged: Any) -> HostArray:
    """A tensor is copied. Sharing its memory, as `numpy()` does, would make the next write to it finish at once."""
    if isinstance(logged, Tensor):
        is_unknown_to_numpy = logged.dtype._numpy.type.__module__ != "numpy"
        return np.array(on_host(logged), np.float32 if is_unknown_to_numpy else None)
    if isinstance(logged, np.ndarray) or np.isscalar(logged):
        return np.asarray(logged)
    raise NotImplementedError(f"Only tensors, NumPy arrays and numbers can be logged, not a {type(logged).__name__}")


def tensor_summary(tag: str, array: HostArray, plugin: str, content: bytes = b"") -> Summary:
    metadata = SummaryMetadata(plugin_data={"plugin_name": plugin, "content": content})
    return Summary(value=[Summary.Value(tag=tag, tensor=make_tensor_proto(array), metadata=metadata)])
