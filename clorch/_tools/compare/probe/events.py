"""What a run writes down, one line for each tensor.

A tensor of any size takes at most 512 numbers. A larger one's elements get fixed random signs and are summed into 512
buckets. That is linear and keeps lengths, so the distance between two digests is that between the tensors to within
about a tenth, and no element is left out.
"""

from __future__ import annotations

import base64
import dataclasses
import functools
import json
import math
import zlib
from typing import Any

import numpy as np

BUCKETS = 512
_CHUNK = BUCKETS * 512

INPUT, OUTPUT, LOSS, GRADIENT, PARAMETER = "input", "output", "loss", "gradient", "parameter"
FLOW = "flow"
"""The gradient of a module's output."""


@dataclasses.dataclass
class Digest:
    dtype: str
    shape: list[int]
    values: np.ndarray[Any, Any]
    non_finite: int
    """How many elements are NaN or infinite. They count as zero in `values`."""
    non_finite_places: int
    """A checksum of where and what those are."""

    @property
    def is_whole(self) -> bool:
        return self.values.size == math.prod(self.shape)

    def magnitude(self, values: np.ndarray[Any, Any] | None = None) -> float:
        """The root mean square of the tensor, or of another of its shape that has these `values`."""
        return math.hypot(*(self.values if values is None else values).tolist()) / math.sqrt(math.prod(self.shape) or 1)


@dataclasses.dataclass
class Event:
    step: int
    kind: str
    name: str
    file: str
    line: int
    is_optional: bool
    """The other run need not have it, as with a call inside a library's layer."""
    digest: Digest

    def to_line(self) -> str:
        values = base64.b64encode(self.digest.values.tobytes()).decode()
        return json.dumps(vars(self) | {"digest": vars(self.digest) | {"values": values}}) + "\n"

    @classmethod
    def from_fields(cls, fields: dict[str, Any]) -> Event:
        digest = fields.pop("digest")
        values = np.frombuffer(base64.b64decode(digest.pop("values")))
        return cls(**fields, digest=Digest(**digest, values=values))


@functools.cache
def _signs() -> np.ndarray[Any, Any]:
    # The legacy generator, since its stream is the same in every version of NumPy.
    return np.random.RandomState(0).randint(2, size=2 * _CHUNK) * 2.0 - 1


def digest_of(tensor: Any) -> Digest | None:
    """None for a tensor whose elements cannot be read, such as a lazy parameter or one inside `vmap`."""
    try:
        plain = tensor.detach().cpu()
        plain = plain.to_dense() if plain.is_sparse else plain.resolve_conj()
        widened = plain.float() if plain.is_floating_point() and plain.element_size() < 4 else plain
        # A copy, since a NumPy view of a live tensor changes how clorch treats it.
        flat = widened.clone().numpy().reshape(-1)
    except (RuntimeError, TypeError, ValueError):
        return None
    return _digest(str(tensor.dtype), list(tensor.shape), flat.view(flat.real.dtype))


def _digest(dtype: str, shape: list[int], flat: np.ndarray[Any, Any]) -> Digest:
    values, non_finite, places = np.zeros(min(flat.size, BUCKETS)), 0, 0
    for number, start in enumerate(range(0, flat.size, _CHUNK)):
        chunk = flat[start : start + _CHUNK].astype(np.float64)
        if (odd := np.flatnonzero(~np.isfinite(chunk))).size:
            kinds = np.nan_to_num(chunk[odd], nan=0, posinf=1, neginf=2).astype(np.int64)
            non_finite, places = non_finite + odd.size, zlib.crc32(((odd + start) * 3 + kinds).tobytes(), places)
            chunk[odd] = 0
        if flat.size > BUCKETS:
            shift = number * 7919 % _CHUNK
            signed = np.pad(chunk * _signs()[shift : shift + chunk.size], (0, -chunk.size % BUCKETS))
            chunk = signed.reshape(-1, BUCKETS).sum(0)
        values += chunk
    return Digest(dtype, shape, values, non_finite, places)
