"""Libraries drive and wrap the loader's private iterators, and collate as PyTorch's own code does."""

import importlib
import itertools

import pytest

from tests.oracle import agree


class StandIn:
    _IterableDataset_len_called = generator = worker_init_fn = multiprocessing_context = None
    _auto_collation = drop_last = pin_memory = persistent_workers = False
    timeout, prefetch_factor, in_order, pin_memory_device = 0, 2, True, ""
    collate_fn = str

    def __init__(self, kind, workers):
        self.dataset, self._dataset_kind, self.num_workers, self._index_sampler = self, kind, workers, itertools.count()

    def __iter__(self):
        return iter(range(3))


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stand_in_says_which_kind_its_data_set_is(workers):
    def body(lib):
        module = importlib.import_module(f"{lib.__name__}.utils.data.dataloader")
        iterator = module._MultiProcessingDataLoaderIter if workers else module._SingleProcessDataLoaderIter
        batches = list(iterator(StandIn(module._DatasetKind.Iterable, workers)))
        return batches, module.DataLoader([1])._dataset_kind == module._DatasetKind.Map

    agree(body, executors=["cold"])


def test_a_subclass_may_wrap_the_iterator_of_persistent_workers():
    def body(lib):
        class Doubling:
            def __init__(self, inner):
                self.inner, self._reset = inner, inner._reset

            def __next__(self):
                return next(self.inner) * 2

        class Loader(lib.utils.data.DataLoader):
            def _get_iterator(self):
                return Doubling(super()._get_iterator())

        loader = Loader(range(6), 2, shuffle=True, num_workers=1, persistent_workers=True)
        epochs = [list(loader), list(loader)]
        workers = loader._iterator.inner._workers
        loader._iterator.inner.__del__()
        return epochs, [worker.is_alive() for worker in workers]

    agree(body, executors=["cold"])


def test_a_collate_function_may_stack_into_shared_memory():
    def body(lib):
        rows = list(lib.randn(4, 3))
        storages = [rows[0]._typed_storage()._new_shared(12), rows[0].untyped_storage()._new_shared(48, device="cpu")]
        batches = [lib.stack(rows, out=rows[0].new(storage).resize_(4, 3)) for storage in storages]
        return batches, [batch.is_shared() for batch in batches]

    agree(body)
