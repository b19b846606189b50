import collections
import itertools

import numpy as np
import pytest

import clorch
from tests.oracle import agree, fail_alike, sample

Pair = collections.namedtuple("Pair", "left right")


def seeded(lib):
    return lib.Generator().manual_seed(5)


def stream(lib, length):
    class Stream(lib.utils.data.IterableDataset):
        def __iter__(self):
            return iter(range(length))

        def __len__(self):
            return length

    return Stream()


@pytest.mark.parametrize("own_generator", [False, True])
def test_samplers_use_the_stream_as_pytorch_does(own_generator):
    def body(lib):
        data, generator = lib.utils.data, seeded(lib) if own_generator else None
        samplers = [
            data.SequentialSampler(range(3)),
            data.RandomSampler(range(7), generator=generator),
            data.RandomSampler(range(5), num_samples=12, generator=generator),
            data.RandomSampler(range(5), True, 70, generator),
            data.SubsetRandomSampler([4, 8, 15, 16], generator),
            data.WeightedRandomSampler([1, 5, 2], 9, generator=generator),
            data.WeightedRandomSampler([1, 5, 2, 2], 3, False, generator),
            *(data.BatchSampler(range(7), 3, drop) for drop in (False, True)),
            *(data.DistributedSampler(range(n), 3, 1, seed=4, drop_last=d) for n in (1, 8) for d in (False, True)),
        ]
        return [(len(each), list(each), list(each), lib.rand(1, generator=generator)) for each in samplers]

    agree(body, executors=["cold"])


@pytest.mark.parametrize("own_generator", [False, True])
@pytest.mark.parametrize(
    "options", [{"batch_size": 3}, {"batch_size": 5}, {"batch_size": 4, "drop_last": True}, {"batch_size": None}]
)
def test_epochs_interleave_with_other_draws(options, own_generator):
    def body(lib):
        dataset = lib.utils.data.TensorDataset(sample(lib, 3, 10).t(), lib.arange(10))
        loader = lib.utils.data.DataLoader(
            dataset, shuffle=True, generator=seeded(lib) if own_generator else None, **options
        )
        early = next(iter(loader))
        return len(loader), early, [(batch, lib.rand(1)) for _ in range(2) for batch in loader]

    agree(body, executors=["cold"])


def test_tensor_datasets_and_their_subsets():
    def body(lib):
        data = lib.utils.data

        class Doubled(data.TensorDataset):
            def __getitem__(self, index):
                return self.tensors[0][index] * 2

        weight, array = sample(lib, 6, 2, grad=True), np.arange(6.0)
        dataset = data.TensorDataset(weight * 2, lib.from_numpy(array), sample(lib, 2, 3, 6).permute(2, 1, 0))
        nested = data.Subset(data.Subset(dataset, np.array([5, 3, -2, 0])), range(1, 4))
        by_tensor = data.Subset(dataset, lib.tensor([2, 1]))
        batches = [list(data.DataLoader(each, 2)) for each in (dataset, nested, by_tensor, Doubled(weight))]
        array += 1
        batches[1][0][0].sum().backward()
        return batches, weight.grad

    agree(body, strides=True)


def test_a_tensor_dataset_is_not_read_row_by_row(monkeypatch):
    monkeypatch.delattr(clorch.Tensor, "__getitem__")
    dataset = clorch.utils.data.Subset(clorch.utils.data.TensorDataset(clorch.arange(4)), [3, 1])
    assert [batch.tolist() for (batch,) in clorch.utils.data.DataLoader(dataset, 2)] == [[3, 1]]


def test_combined_datasets():
    def body(lib):
        data = lib.utils.data
        joined = data.Subset(range(9), [1, 2]) + data.ConcatDataset([[], [7], range(2)])
        splits = data.random_split(range(11), [0.3, 0.3, 0.4]) + data.random_split(range(5), [2, 3], seeded(lib))
        loaders = [
            data.DataLoader(data.StackDataset(range(3), "abc"), 2),
            data.DataLoader(data.StackDataset(a=range(3), b=data.Subset(range(9), [4, 5, 6])), 2),
            data.DataLoader(joined, batch_sampler=[[0, -1], [2]], collate_fn=sum),
            *(data.DataLoader(stream(lib, 3) + stream(lib, 2), 2, drop_last=drop) for drop in (False, True)),
            data.DataLoader(stream(lib, 2), None),
        ]
        return list(joined), [each.indices for each in splits], [(len(each), list(each)) for each in loaders]

    agree(body, executors=["cold"])


def test_collating_and_converting():
    def outline(value):
        if isinstance(value, dict):
            return type(value).__name__, {key: outline(item) for key, item in value.items()}
        return (type(value).__name__, [outline(item) for item in value]) if isinstance(value, list | tuple) else value

    def body(lib):
        numbers = (1, 2.5, True, np.float32(1), np.int16(2), np.bool_(True), np.ones((2, 3), np.uint8).T, lib.ones(2))
        item = (*numbers, "a", b"b", Pair(1, np.ones(1)), range(2), [1], collections.OrderedDict(a=(1, "x")))
        collate = lib.utils.data.default_collate
        return outline(
            [collate([item, item]), lib.utils.data.default_convert(item), collate([np.ones(1, "i"), np.ones(1)])]
        )

    agree(body, executors=["cold"])


def test_samples_stay_out_of_the_pending_program():
    class Large(clorch.utils.data.Dataset):
        def __getitem__(self, index):
            return clorch.ones(300, 300) * index + 1

    batch = next(iter(clorch.utils.data.DataLoader(Large(), 2, sampler=itertools.count())))
    assert batch._storage.value.data is not None


@pytest.mark.parametrize(
    "body",
    [
        lambda data, lib: data.DataLoader([1], 0),
        lambda data, lib: data.DataLoader([], shuffle=True),
        lambda data, lib: data.DataLoader([1], shuffle=True, sampler=[0]),
        lambda data, lib: data.DataLoader([1], 2, batch_sampler=[[0]]),
        lambda data, lib: data.DataLoader([1], None, drop_last=True),
        lambda data, lib: data.DataLoader([1], num_workers=-1),
        lambda data, lib: data.DataLoader([1], prefetch_factor=2),
        lambda data, lib: data.DataLoader([1], persistent_workers=True),
        lambda data, lib: data.DataLoader([1], num_workers=1, multiprocessing_context="thread"),
        lambda data, lib: data.DataLoader([1], num_workers=1, multiprocessing_context=3),
        lambda data, lib: data.DataLoader(stream(lib, 1), shuffle=True),
        lambda data, lib: iter(data.DataLoader([1], timeout=1)),
        lambda data, lib: setattr(data.DataLoader([1]), "batch_size", 2),
        lambda data, lib: list(data.DataLoader(data.TensorDataset(lib.ones(2)), sampler=[2])),
        lambda data, lib: data.TensorDataset(lib.ones(1), lib.ones(2)),
        lambda data, lib: data.ConcatDataset([[1]])[-2],
        lambda data, lib: data.StackDataset([1], [1, 2]),
        lambda data, lib: data.random_split(range(5), [1, 1]),
        lambda data, lib: data.random_split(range(5), [1.5, -0.5]),
        lambda data, lib: data.WeightedRandomSampler([[1]], 1),
        lambda data, lib: data.default_collate([None]),
        lambda data, lib: data.default_collate([[1], [1, 2]]),
        lambda data, lib: data.default_collate([np.ones(1), np.ones(2)]),
        lambda data, lib: data.default_collate([np.array(["a"])]),
    ],
)
def test_errors(body):
    fail_alike(lambda lib: body(lib.utils.data, lib))


@pytest.mark.parametrize("batch_size", [None, 2])
def test_a_stream_that_is_its_own_iterator_starts_once_an_epoch(batch_size):
    def body(lib):
        class Counting(lib.utils.data.IterableDataset):
            def __iter__(self):
                self.numbers = iter(range(5))
                return self

            def __next__(self):
                return next(self.numbers)

        loader = lib.utils.data.DataLoader(Counting(), batch_size)
        sampler = lib.utils.data.BatchSampler(Counting(), 2, drop_last=True)
        return [list(itertools.islice(each, 9)) for each in (loader, loader, sampler)]

    agree(body)
