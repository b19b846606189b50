"""A value that is not a dense tensor, as JSON and arrays. Only what JSON cannot describe is pickled."""

from __future__ import annotations

import contextlib
import io
import pickle
from collections.abc import Sequence
from typing import Any

import numpy as np

from clorch import serialization
from clorch._checkpointing.tree import Array, Decoder, Encoder
from clorch._core.tensor.base import Tensor
from clorch.distributed.checkpoint._parts import is_dense
from clorch.distributed.tensor import DTensor

# Longer bytes stay out of the metadata, which every rank reads.
_MOST_INLINE_BYTES = 1024


def _refuse_sharded(value: Any) -> None:
    if isinstance(value, DTensor):
        raise ValueError(
            "A DTensor inside a tuple, an object or a dict that is not flattened would lose the other ranks' parts. "
            "Keep it in dicts and lists"
        )


class _Encoder(Encoder):
    def _tensor(self, tensor: Tensor, path: str) -> dict[str, Any]:
        _refuse_sharded(tensor)
        if not is_dense(tensor):
            raise TypeError(f"{path} is not dense")
        return super()._tensor(tensor, path)


class _ShardSearch(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        _refuse_sharded(value)
        return (tuple, ()) if isinstance(value, Tensor) else NotImplemented


def encoded(value: Any, key: str) -> tuple[str, Any, list[Array]]:
    """Its kind, its tree and its arrays. They share nothing with it."""
    if type(value) is io.BytesIO:
        return "BytesIO", None, [np.frombuffer(value.getvalue(), np.uint8)]
    if type(value) is bytes and len(value) > _MOST_INLINE_BYTES:
        return "bytes", None, [np.frombuffer(value, np.uint8)]
    encoder = _Encoder(copying=True, is_replica=True)
    with contextlib.suppress(TypeError):
        return "tree", encoder.encode(value, key), encoder.arrays
    _ShardSearch(io.BytesIO()).dump(value)
    serialization.save(value, file := io.BytesIO())
    return "pickle", None, [np.frombuffer(file.getvalue(), np.uint8)]


def decoded(kind: str, tree: Any, arrays: Sequence[Array], key: str) -> Any:
    if kind == "tree":
        return Decoder(arrays).decode(tree)
    data = arrays[0].tobytes()
    return unpickled(data, key) if kind == "pickle" else {"bytes": bytes, "BytesIO": io.BytesIO}[kind](data)


def unpickled(data: bytes, key: str) -> Any:
    try:
        return serialization.load(io.BytesIO(data), map_location="cpu")
    except pickle.UnpicklingError as error:
        error.add_note(
            f"This is the checkpoint's value {key!r}. Here, the way to turn weights_only off is the environment "
            "variable TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD=1"
        )
        raise
