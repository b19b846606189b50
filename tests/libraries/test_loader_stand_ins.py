"""fastai drives PyTorch's loader iterators with an object of its own in place of a DataLoader."""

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
