"""Divides a long list of tensors among kernels, so that a deep model's are few and alike."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch._core.tensor.base import Tensor

_MOST_MIXED, _MOST_ALIKE = 128, 16


def like_batches(tensors: Sequence[Tensor]) -> list[Sequence[int]]:
    """The places of each kernel's tensors. Kernels for equally many tensors of one shape share a compiled program."""
    if len(tensors) <= _MOST_MIXED:
        return [range(len(tensors))]
    by_spec: dict[Any, list[int]] = {}
    for place, tensor in enumerate(tensors):
        by_spec.setdefault(tensor._layout.spec, []).append(place)
    return [own[start : start + _MOST_ALIKE] for own in by_spec.values() for start in range(0, len(own), _MOST_ALIKE)]
