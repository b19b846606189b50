"""Batches of sequences that differ in length."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, Self

import numpy as np

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._operators.construction import tensor
from clorch._operators.factories import arange, empty_like, full
from clorch._operators.joining import cat, stack
from clorch._runtime.ir import devices
from clorch._runtime.ir.devices import CPU, META, selection
from clorch.nn.utils._ordering import longest_first

__all__ = [
    "PackedSequence",
    "invert_permutation",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class _PackedFields(NamedTuple):
    data: Tensor
    batch_sizes: Tensor
    sorted_indices: Tensor | None
    unsorted_indices: Tensor | None


class PackedSequence(_PackedFields):
    """The steps of sequences, ordered by time and then from longest to shortest. `batch_sizes` counts each time's."""

    def __new__(
        cls,
        data: Tensor,
        batch_sizes: Any = None,
        sorted_indices: Tensor | None = None,
        unsorted_indices: Tensor | None = None,
    ) -> Self:
        if batch_sizes is None:
            if not isinstance(data, tuple | list) or len(data) != 2:
                raise AssertionError("PackedSequence needs both data and batch_sizes")
            data, batch_sizes = data
        if not batch_sizes.is_cpu:
            raise ValueError(f"batch_sizes should always be on the CPU, not {batch_sizes.device}")
        if unsorted_indices is None:
            unsorted_indices = invert_permutation(sorted_indices)
        return super().__new__(cls, data, batch_sizes, sorted_indices, unsorted_indices)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Convert `data`. The indices follow it to its device, and `batch_sizes` stays on the CPU."""
        data = self.data.to(*args, **kwargs)
        if data is self.data:
            return self
        orders = [None if order is None else order.to(data.device) for order in self[2:]]
        return type(self)(data, self.batch_sizes, *orders)

    def cuda(self, *args: Any, **kwargs: Any) -> Self:
        return self.to(self.data.new_empty(0).cuda(*args, **kwargs).device)

    def cpu(self, *args: Any, **kwargs: Any) -> Self:
        return self.to("cpu", *args, **kwargs)

    def pin_memory(self) -> Self:
        orders = [None if order is None else order.pin_memory() for order in self[2:]]
        return type(self)(self.data.pin_memory(), self.batch_sizes, *orders)

    def is_pinned(self) -> bool:
        return self.data.is_pinned()

    @property
    def is_cuda(self) -> bool:
        return self.data.is_cuda


def _add_conversion(name: str) -> None:
    def convert(self: PackedSequence) -> PackedSequence:
        return self.to(getattr(self.data, name)())

    convert.__name__ = name
    setattr(PackedSequence, name, convert)


for _name in ("double", "float", "half", "long", "int", "short", "char", "byte"):
    _add_conversion(_name)


class _Packing:
    """Where the rows of packed data lie in a padded batch of shape (time, batch, ...), sorted longest first."""

    def __init__(self, batch_sizes: Tensor, device: devices.device, steps: int | None = None) -> None:
        sizes = np.array(batch_sizes.tolist())
        live = np.arange(sizes[0]) < sizes[:, None]
        self.grid = len(sizes) if steps is None else steps, int(sizes[0])
        self.lengths = tensor(live.sum(0), device=CPU)
        self.places = tensor(np.flatnonzero(live), device=device)

    def pack(self, padded: Tensor) -> Tensor:
        return padded.flatten(0, 1)[self.places]

    def pad(self, data: Tensor, value: float = 0.0) -> Tensor:
        if len(data) != len(self.places):
            raise RuntimeError(f"batch_sizes add up to {len(self.places)}, but the data has {len(data)} rows")
        blank = data.new_full((self.grid[0] * self.grid[1], *data.shape[1:]), value)
        return blank.index_put((self.places,), data).unflatten(0, self.grid)


def invert_permutation(permutation: Tensor | None) -> Tensor | None:
    if permutation is None:
        return None
    positions = arange(permutation.numel(), device=permutation.device)
    return empty_like(positions).index_put_((permutation,), positions)


def pack_padded_sequence(
    input: Tensor, lengths: Tensor | Sequence[int], batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Drop the padding. With `enforce_sorted` the longest sequence must come first, and without it they get sorted."""
    lengths = lengths if isinstance(lengths, Tensor) else tensor(lengths, device=CPU)
    if lengths.is_meta and selection.only is META:  # `nn.summary` has no values, so it takes the longest case.
        lengths = full(lengths.shape, input.size(int(batch_first)), device=CPU)
    if lengths.ndim != 1 or not lengths.is_cpu:
        raise RuntimeError(f"lengths has to be a vector on the CPU, but it is {lengths.ndim}D and on {lengths.device}")
    padded, counts = input.transpose(0, 1) if batch_first else input, np.array(lengths.tolist(), np.int64)
    _check_lengths(padded, counts)
    order = None
    if not enforce_sorted:
        order = tensor(longest_first(counts.tolist()), device=input.device)
        padded = padded[:, order]
    elif (np.diff(counts) > 0).any():
        raise RuntimeError(
            "lengths does not run from longest to shortest. Sort the batch, or pass enforce_sorted=False"
        )
    batch_sizes = tensor((np.arange(counts.max())[:, None] < counts).sum(1), device=CPU)
    return PackedSequence(_Packing(batch_sizes, input.device).pack(padded), batch_sizes, order)


def _check_lengths(padded: Tensor, lengths: np.ndarray[Any, Any]) -> None:
    steps, batch = padded.size(0), padded.size(1)
    if not padded.numel():
        raise RuntimeError("Cannot pack empty tensors.")
    if len(lengths) != batch:
        raise RuntimeError(f"There are {len(lengths)} lengths for a batch of {batch} sequences")
    if lengths.min() <= 0 or lengths.max() > steps:
        raise RuntimeError(f"Each length has to be greater than 0 and at most {steps}, but got {lengths.tolist()}")


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded batch and the lengths, in the order that they had before packing."""
    data, batch_sizes, _, order = sequence
    if total_length is not None and total_length < len(batch_sizes):
        raise ValueError(f"total_length is {total_length}, but the longest sequence has {len(batch_sizes)} steps")
    packing = _Packing(batch_sizes, data.device, total_length)
    padded = packing.pad(data, padding_value)
    if order is None:
        return padded.transpose(0, 1) if batch_first else padded, packing.lengths
    padded = padded.transpose(0, 1)[order] if batch_first else padded[:, order]
    order = order.cpu()
    return padded.contiguous(), packing.lengths.to(order.device)[order]


def pad_sequence(
    sequences: Iterable[Tensor], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stack sequences, padding each to the length of the longest."""
    if not isinstance(sequences, Iterable):
        raise RuntimeError(f"Expected an iterable of sequences, but got {type(sequences).__name__}")
    if padding_side not in ("left", "right"):
        raise RuntimeError(f"padding_side takes 'left' or 'right', not {padding_side}.")
    sequences = list(sequences)
    if not sequences:
        raise RuntimeError("There are no sequences to pad")
    first, steps = sequences[0], max(sequence.size(0) for sequence in sequences)
    rows = []
    for sequence in sequences:
        parts = [sequence.to(first), first.new_full((steps - len(sequence), *first.shape[1:]), padding_value)]
        rows.append(cat(parts if padding_side == "right" else parts[::-1]))
    return stack(rows, 0 if batch_first else 1)


def unpad_sequence(padded_sequences: Tensor, lengths: Tensor, batch_first: bool = False) -> list[Tensor]:
    rows = padded_sequences.unbind(0 if batch_first else 1)
    return [row[: int(length)].clone() for row, length in zip(rows, lengths, strict=True)]


def pack_sequence(sequences: Sequence[Tensor], enforce_sorted: bool = True) -> PackedSequence:
    lengths = [sequence.size(0) for sequence in sequences]
    return pack_padded_sequence(pad_sequence(sequences), lengths, enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    return unpad_sequence(*pad_packed_sequence(packed_sequences))


__getattr__ = missing_names(__name__)
