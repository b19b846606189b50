"""The DataLoader: a data set, an order, and a way to make batches."""

from __future__ import annotations

import functools
import itertools
import multiprocessing
import multiprocessing.context
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from clorch._core.settings.generator import Generator
from clorch._runtime.observe import callsite
from clorch._runtime.system.thread_count import cores
from clorch.utils.data._utils.collate import default_collate, default_convert
from clorch.utils.data._utils.fetch import _DatasetKind
from clorch.utils.data._utils.iterators import (
    _BaseDataLoaderIter,
    _MultiProcessingDataLoaderIter,
    _SingleProcessDataLoaderIter,
)
from clorch.utils.data._utils.worker import get_worker_info
from clorch.utils.data.dataset import Dataset, IterableDataset
from clorch.utils.data.sampler import BatchSampler, RandomSampler, Sampler, SequentialSampler, _batch_count

__all__ = ["DataLoader", "Dataset", "default_collate", "default_convert", "get_worker_info"]

_T_co = TypeVar("_T_co", covariant=True)

# The samplers are built from these, so a later change would have no effect.
_FIXED = frozenset({"dataset", "batch_size", "sampler", "batch_sampler", "drop_last", "persistent_workers"})


class _InfiniteConstantSampler(Sampler[None]):
    """A stream has no keys, so a batch of these only says how many samples to take."""

    def __iter__(self) -> Iterator[None]:
        return itertools.repeat(None)


class DataLoader(Generic[_T_co]):
    """An iterable over batches of `dataset`, made in this process or by `num_workers` others."""

    __initialized = False
    # The iterator with the persistent workers, the newest iterator, and the progress that a checkpoint restored.
    _iterator: Any = None
    _latest: weakref.ref[_BaseDataLoaderIter] | None = None
    _resumed: dict[str, Any] | None = None
    # What a stream last gave as its length, if it was asked.
    _IterableDataset_len_called: int | None = None

    def __init__(
        self: DataLoader[Any],
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
        sampler: Iterable[Any] | None = None,
        batch_sampler: Iterable[list[Any]] | None = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Generator | None = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
    ) -> None:
        _check_worker_options(num_workers, timeout, prefetch_factor, persistent_workers)
        _check_order_options(dataset, batch_size, shuffle, sampler, batch_sampler, drop_last)
        if isinstance(dataset, IterableDataset):
            sampler = _InfiniteConstantSampler()
        elif sampler is None:
            sampler = RandomSampler(dataset, generator=generator) if shuffle else SequentialSampler(dataset)
        if batch_sampler is not None:
            batch_size = None
        elif batch_size is not None:
            batch_sampler = BatchSampler(sampler, batch_size, drop_last)

        self.dataset, self.sampler, self.batch_sampler = dataset, sampler, batch_sampler
        self.batch_size, self.drop_last, self.generator = batch_size, drop_last, generator
        if collate_fn is None:
            collate_fn = default_convert if batch_sampler is None else default_collate
        self.collate_fn: Callable[[Any], Any] = collate_fn
        self.pin_memory, self.pin_memory_device = pin_memory, pin_memory_device
        self.num_workers, self.worker_init_fn, self.timeout = num_workers, worker_init_fn, timeout
        self.prefetch_factor = 2 if num_workers and prefetch_factor is None else prefetch_factor
        self.persistent_workers, self.in_order = persistent_workers, in_order
        self.multiprocessing_context = multiprocessing_context
        self._iterator = None
        self.__initialized = True
        self.check_worker_number_rationality()

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__initialized and name in _FIXED:
            raise ValueError(f"{name} is fixed once a {type(self).__name__} is made. Make a new one")
        if name == "multiprocessing_context" and value is not None:
            value = _context(value, self.num_workers)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_iterator": None, "_latest": None}

    @functools.cached_property
    def _dataset_kind(self) -> int:
        return _DatasetKind.Iterable if isinstance(self.dataset, IterableDataset) else _DatasetKind.Map

    @property
    def _auto_collation(self) -> bool:
        return self.batch_sampler is not None

    @property
    def _index_sampler(self) -> Any:
        return self.batch_sampler if self._auto_collation else self.sampler

    def _get_iterator(self) -> _BaseDataLoaderIter:
        iterator = _MultiProcessingDataLoaderIter(self) if self.num_workers else _SingleProcessDataLoaderIter(self)
        self._latest, self._resumed = weakref.ref(iterator), None
        return iterator

    def __iter__(self) -> Iterator[Any]:
        if not (self.persistent_workers and self.num_workers):
            return self._get_iterator()
        pool = getattr(self._iterator, "_pool", None)  # A subclass may have wrapped the iterator.
        if self._iterator is not None and (pool is None or pool.is_open) and self._resumed is None:
            self._iterator._reset(self)
        else:
            self._iterator = self._get_iterator()
        iterator: Iterator[Any] = self._iterator
        return iterator

    def __len__(self) -> int:
        if isinstance(self.sampler, _InfiniteConstantSampler):
            self._IterableDataset_len_called = len(self.dataset)
            return _batch_count(self._IterableDataset_len_called, self.batch_size or 1, self.drop_last)
        return len(self._index_sampler)

    def check_worker_number_rationality(self) -> None:
        if self.num_workers > cores():
            callsite.warn(
                f"This DataLoader starts {self.num_workers} workers, but the process may use only {cores()} cores. "
                "Fewer workers may be faster"
            )


def _check_worker_options(num_workers: int, timeout: float, prefetch_factor: int | None, persistent: bool) -> None:
    for name, value in {"num_workers": num_workers, "timeout": timeout, "prefetch_factor": prefetch_factor}.items():
        if value is not None and value < 0:
            raise ValueError(f"{name} option should be non-negative, but it is {value}")
    if num_workers == 0 and (persistent or prefetch_factor is not None):
        raise ValueError(f"{'persistent_workers' if persistent else 'prefetch_factor'} option needs num_workers > 0")


def _check_order_options(
    dataset: Any, batch_size: int | None, shuffle: bool | None, sampler: Any, batch_sampler: Any, drop_last: bool
) -> None:
    given = {
        "batch_size": batch_size != 1,
        "shuffle": bool(shuffle),
        "sampler": sampler is not None,
        "batch_sampler": batch_sampler is not None,
        "drop_last": bool(drop_last),
    }
    exclusions = [
        ("An IterableDataset", isinstance(dataset, IterableDataset), ("shuffle", "sampler", "batch_sampler")),
        ("sampler option", given["sampler"], ("shuffle",)),
        ("batch_sampler option", given["batch_sampler"], ("batch_size", "shuffle", "sampler", "drop_last")),
        ("batch_size=None option", batch_size is None, ("drop_last",)),
    ]
    for subject, applies, excluded in exclusions:
        clashes = [name for name in excluded if given[name]]
        if applies and clashes:
            raise ValueError(f"{subject} is mutually exclusive with {' and '.join(clashes)}")


def _context(given: Any, num_workers: int) -> Any:
    if num_workers == 0:
        raise ValueError("multiprocessing_context option needs num_workers > 0")
    if isinstance(given, str):
        methods = multiprocessing.get_all_start_methods()
        if given not in methods:
            raise ValueError(f"multiprocessing_context option should be a start method in {methods}, not {given!r}")
        return multiprocessing.get_context(given)
    if not isinstance(given, multiprocessing.context.BaseContext):
        raise TypeError(f"multiprocessing_context option should be a context or a start method, not {given!r}")
    return given
