"""Makes one batch from its keys, in the main process or in a worker."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host, wrap
from clorch._runtime.memory.value import from_host_as
from clorch._runtime.record import segment
from clorch.utils.data._utils.collate import collate_tensor_fn, default_collate, default_collate_fn_map
from clorch.utils.data.dataset import Subset, TensorDataset, _samples


class _DatasetKind:
    Map, Iterable = range(2)


class Exhausted(Exception):
    """An iterable data set has no more batches."""


@dataclasses.dataclass
class Fetcher:
    dataset: Any
    is_stream: bool
    collate: Callable[[Any], Any]
    batched: bool
    drop_last: bool
    stream: Iterator[Any] | None = None

    def begin_epoch(self) -> None:
        if self.is_stream:
            self.stream = iter(())  # In case the next line raises.
            with segment.eagerly():
                self.stream = iter(self.dataset)

    def fetch(self, keys: Any) -> Any:
        with segment.eagerly():
            if self.stream is not None:
                return self.collate(self._take(self.stream, len(keys) if self.batched else 1))
            if not self.batched:
                return self.collate(self.dataset[keys])
            gathered = _gather(self.dataset, keys) if self.collate is default_collate else None
            return gathered or self.collate(_samples(self.dataset, keys))

    def _take(self, stream: Iterator[Any], count: int) -> Any:
        # `islice` would call `__iter__` again, which starts over a data set that is its own iterator.
        samples = list(map(next, itertools.repeat(stream, count)))
        if len(samples) < count:
            self.stream = iter(())  # Some iterators start again when asked after their end.
            if self.drop_last or not samples:
                raise Exhausted
        return samples if self.batched else samples[0]


def _gather(dataset: Any, keys: Any) -> list[Tensor] | None:
    """The batch with one lookup for each tensor, if `dataset` is a TensorDataset or a subset of one."""
    subsets = []
    while _behaves_as(dataset, Subset):
        subsets.append(dataset.indices)
        dataset = dataset.dataset
    if not _behaves_as(dataset, TensorDataset) or default_collate_fn_map.get(Tensor) is not collate_tensor_fn:
        return None
    if type(keys) is not list or any(type(tensor) is not Tensor for tensor in dataset.tensors):
        return None
    for indices in subsets:
        keys = [indices[key] for key in keys]
    if not keys or not all(kind is int or issubclass(kind, np.signedinteger) for kind in set(map(type, keys))):
        return None
    rows = np.array(keys, np.int64)
    return [_rows(tensor, rows) for tensor in dataset.tensors]


def _behaves_as(dataset: Any, base: type) -> bool:
    return isinstance(dataset, base) and all(
        getattr(type(dataset), name, None) is getattr(base, name, None) for name in ("__getitem__", "__getitems__")
    )


def _rows(tensor: Tensor, rows: np.ndarray[Any, Any]) -> Any:
    if tensor.is_cpu and not tensor.requires_grad:
        return wrap(from_host_as(np.ascontiguousarray(on_host(tensor)[rows]), tensor.dtype))
    return tensor[rows].contiguous()
