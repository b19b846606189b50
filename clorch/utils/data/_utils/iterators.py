"""One pass over a DataLoader, in this process or spread over workers."""

from __future__ import annotations

import collections
import contextlib
import itertools
import pickle
import warnings
from typing import TYPE_CHECKING, Any

from clorch._core.support.failures import ExceptionWrapper
from clorch._runtime.ir import devices
from clorch._runtime.observe import callsite
from clorch._runtime.record import segment
from clorch._runtime.system.naming import shown_in
from clorch.utils.data._utils import channel, randomness, shares
from clorch.utils.data._utils.collate import pin_memory
from clorch.utils.data._utils.cursor import Cursor
from clorch.utils.data._utils.fetch import Exhausted, Fetcher, _DatasetKind
from clorch.utils.data._utils.pool import Pool, default_context
from clorch.utils.data.sampler import _draw_seed

if TYPE_CHECKING:
    from clorch.utils.data.dataloader import DataLoader

_Saved = dict[str, Any] | None


@shown_in("torch.utils.data.dataloader")
class _BaseDataLoaderIter:
    """Libraries pass stand-ins for a loader, which have only the attributes that PyTorch's iterators read."""

    _cursor: Cursor

    def __init__(self, loader: DataLoader[Any]) -> None:
        self._dataset, self._index_sampler = loader.dataset, loader._index_sampler
        self._is_stream = loader._dataset_kind == _DatasetKind.Iterable
        self._stated_length = loader._IterableDataset_len_called
        self._fetcher = Fetcher(
            loader.dataset, self._is_stream, loader.collate_fn, loader._auto_collation, loader.drop_last
        )
        self._pin_memory = loader.pin_memory and devices.gpu_count() > 0
        if loader.pin_memory and not self._pin_memory:
            warnings.warn("pin_memory=True has no effect, as there is no accelerator", stacklevel=4)
        self._sources = {**randomness.GLOBAL_SOURCES, **randomness.sources_in(loader)}
        resumed = getattr(loader, "_resumed", None) or {"epoch": None, "workers": None}
        # The saved run had made these draws already, so going over them again must leave no trace.
        with contextlib.nullcontext() if resumed["epoch"] is None else randomness.preserving(self._sources):
            self._start(loader, resumed["epoch"], resumed["workers"])

    def _start(self, loader: DataLoader[Any], epoch: _Saved, workers: _Saved) -> None:
        raise NotImplementedError

    def _open_cursor(self, epoch: _Saved) -> None:
        # After a restore on another number of ranks, the rest of that epoch is a list of keys.
        self._share = None if epoch is None else epoch.get("share")
        sampler = self._index_sampler if self._share is None else shares.sampler_for(self._share, self._index_sampler)
        self._cursor = Cursor(sampler, self._sources, epoch)
        self._num_yielded, self._is_over = 0, False

    def _catch_up(self, epoch: dict[str, Any]) -> None:
        randomness.set_states(self._sources, epoch["at_first_key"] or {})
        if not self._is_stream:
            self._cursor.advance_to(epoch)
            self._num_yielded = epoch["yielded"]
        elif sum(1 for _ in itertools.islice(self, epoch["yielded"])) < epoch["yielded"]:
            raise RuntimeError(f"The data set ended before batch {epoch['yielded']}, where the checkpoint was saved")

    def _saved_epoch(self) -> dict[str, Any]:
        share = {} if self._share is None else {"share": self._share}
        return self._cursor.state(self._undelivered()) | {"yielded": self._num_yielded} | share

    def _undelivered(self) -> list[int]:
        return []

    def _saved_workers(self) -> _Saved:
        return None

    def __iter__(self) -> _BaseDataLoaderIter:
        return self

    def __next__(self) -> Any:
        with segment.eagerly():
            try:
                batch = self._next_data()
            except StopIteration:
                self._is_over = True
                raise
            self._num_yielded += 1
            if self._stated_length is not None and self._num_yielded > self._stated_length:
                callsite.warn(
                    f"The IterableDataset gave its length as {self._stated_length}, but has made {self._num_yielded} "
                    "batches. Each worker reads a whole copy of it, unless it divides the work by get_worker_info()"
                )
            return pin_memory(batch) if self._pin_memory else batch

    def _next_data(self) -> Any:
        raise NotImplementedError

    def __len__(self) -> int:
        return len(self._index_sampler)

    def __getstate__(self) -> None:
        raise NotImplementedError(f"{type(self).__name__} cannot be pickled. Pickle the DataLoader instead")


@shown_in("torch.utils.data.dataloader")
class _SingleProcessDataLoaderIter(_BaseDataLoaderIter):
    def _start(self, loader: DataLoader[Any], epoch: _Saved, workers: _Saved) -> None:
        if loader.timeout:
            raise AssertionError("A DataLoader with num_workers=0 requires timeout == 0")
        self._open_cursor(epoch)
        # It is drawn with or without workers, so that their number does not change what the script draws next.
        self._base_seed = _draw_seed(loader.generator)
        self._fetcher.begin_epoch()
        if epoch is not None:
            self._catch_up(epoch)

    def _next_data(self) -> Any:
        try:
            return self._fetcher.fetch(next(self._cursor)[1])
        except Exhausted:
            raise StopIteration from None


@shown_in("torch.utils.data.dataloader")
class _MultiProcessingDataLoaderIter(_BaseDataLoaderIter):
    """Requests go to the workers in turn, and each worker answers its own in order."""

    def _start(self, loader: DataLoader[Any], epoch: _Saved, workers: _Saved) -> None:
        if not loader.prefetch_factor:
            raise AssertionError("A DataLoader with workers needs a positive prefetch_factor")
        self._num_workers, self._depth = loader.num_workers, loader.prefetch_factor * loader.num_workers
        self._timeout, self._in_order, self._persistent = loader.timeout, loader.in_order, loader.persistent_workers
        if workers is None or len(workers["random"]) != self._num_workers:
            iter(self._index_sampler)  # PyTorch makes this iterator too, and a sampler may draw for it.
            workers = {"seed": _draw_seed(loader.generator), "random": [{}] * self._num_workers}
        self._base_seed = workers["seed"]
        # Each worker's random state after its last answer that was received. It stays pickled until it is needed.
        self._worker_states: list[Any] = [pickle.dumps(state) for state in workers["random"]]
        # The worker that owes each batch, by the batch's number, oldest request first.
        self._owing: dict[int, int] = {}
        context = loader.multiprocessing_context or default_context()
        self._pool = Pool(context, self._fetcher, self._base_seed, loader.worker_init_fn, workers["random"])
        self._begin_epoch(epoch)

    def _begin_epoch(self, saved: _Saved = None) -> None:
        self._drain()
        self._open_cursor(saved)
        self._states_at_start = list(self._worker_states)
        self._turns = collections.deque(range(self._num_workers))
        self._unstarted = set(self._turns)
        if saved is not None and not self._is_stream:
            self._catch_up(saved)
            self._turns.rotate(len(saved["undelivered"]) - saved["drawn"])
        for _ in range(self._depth):
            self._request()
        if saved is not None and self._is_stream:
            self._catch_up(saved)

    def _reset(self, loader: DataLoader[Any], first_iter: bool = False) -> None:
        self._stated_length = loader._IterableDataset_len_called
        self._begin_epoch()

    def _drain(self) -> None:
        """Drop the batches of an epoch that was left early."""
        while self._owing:
            self._receive()

    def _request(self) -> None:
        if not self._turns:
            return
        try:
            number, keys = next(self._cursor)
        except StopIteration:
            return
        worker = self._turns[0] if self._in_order else min(self._turns, key=list(self._owing.values()).count)
        self._pool.send(worker, (worker in self._unstarted, keys))
        self._turns.rotate(-1)
        self._unstarted.discard(worker)
        self._owing[number] = worker

    def _receive(self) -> tuple[int, list[Any]]:
        if not self._pool.is_open:
            raise RuntimeError("The workers of this DataLoader iterator have stopped. Iterate over the loader again")
        awaited = list(self._owing.values())
        worker, message = self._pool.receive(awaited[:1] if self._in_order else awaited, self._timeout)
        del self._owing[list(self._owing)[awaited.index(worker)]]
        self._worker_states[worker] = message.pop()
        return worker, message

    def _next_data(self) -> Any:
        while self._owing:
            worker, message = self._receive()
            self._request()
            answer = channel.decode(message)
            if isinstance(answer, ExceptionWrapper):
                answer.reraise()
            if answer is not Exhausted:
                return answer
            if worker in self._turns:
                self._turns.remove(worker)
        if not self._persistent:
            self._shutdown_workers()
        raise StopIteration

    @property
    def _workers(self) -> list[Any]:
        return list(self._pool.processes)

    def _shutdown_workers(self) -> None:
        self._pool.close()

    def __del__(self) -> None:
        """The pool closes itself when dropped, but libraries call this to close it sooner."""
        if hasattr(self, "_pool"):
            self._shutdown_workers()

    def _undelivered(self) -> list[int]:
        return list(self._owing)

    def _saved_workers(self) -> _Saved:
        """A stream is read again from its start, so its workers must be as they were then."""
        return self._workers_with(self._states_at_start if self._is_stream else self._worker_states)

    def _idle_workers(self) -> _Saved:
        """The persistent workers as the next epoch will find them, or None if it will start new ones."""
        with contextlib.suppress(RuntimeError):
            self._drain()
        return self._workers_with(self._worker_states) if self._pool.is_open else None

    def _workers_with(self, states: list[Any]) -> dict[str, Any]:
        return {"seed": self._base_seed, "random": [pickle.loads(state) for state in states]}
