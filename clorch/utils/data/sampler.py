"""The order in which samples are visited. Each sampler draws from the random stream when and as PyTorch's does."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence, Sized
from typing import Any, Generic, TypeVar

from clorch._core.settings.generator import Generator
from clorch._operators.construction import as_tensor
from clorch._operators.factories import empty
from clorch._operators.sampling import randint, randperm
from clorch._runtime.ir import dtypes

__all__ = [
    "BatchSampler",
    "RandomSampler",
    "Sampler",
    "SequentialSampler",
    "SubsetRandomSampler",
    "WeightedRandomSampler",
]

_T_co = TypeVar("_T_co", covariant=True)

_DRAWS_AT_ONCE = 32


class Sampler(Generic[_T_co]):
    """An iterable of keys into a data set."""

    def __iter__(self) -> Iterator[_T_co]:
        raise NotImplementedError(f"{type(self).__name__} is a Sampler, so it must define __iter__")


class SequentialSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self.data_source)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` random indices. Without replacement they come from one permutation after another."""

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Generator | None = None,
    ) -> None:
        self.data_source, self.generator, self._num_samples = data_source, generator, num_samples
        self.replacement = _flag("replacement", replacement, TypeError)
        _positive("num_samples", self.num_samples)

    @property
    def num_samples(self) -> int:
        return len(self.data_source) if self._num_samples is None else self._num_samples

    def __iter__(self) -> Iterator[int]:
        size = len(self.data_source)
        generator = Generator().manual_seed(_draw_seed(None)) if self.generator is None else self.generator
        run = _DRAWS_AT_ONCE if self.replacement else size
        whole, rest = divmod(self.num_samples, run)
        # The last run is drawn even when it is empty, which advances a generator that the caller holds.
        for length in itertools.chain(itertools.repeat(run, whole), [rest]):
            if self.replacement:
                yield from randint(size, (length,), generator=generator, device="cpu").tolist()
            else:
                yield from randperm(size, generator=generator, device="cpu")[:length].tolist()

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """The given indices, shuffled."""

    def __init__(self, indices: Sequence[int], generator: Generator | None = None) -> None:
        self.indices, self.generator = indices, generator

    def __iter__(self) -> Iterator[int]:
        for position in randperm(len(self.indices), generator=self.generator).tolist():
            yield self.indices[position]

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, drawn in proportion to `weights`."""

    def __init__(
        self, weights: Sequence[float], num_samples: int, replacement: bool = True, generator: Generator | None = None
    ) -> None:
        self.num_samples, self.replacement = _positive("num_samples", num_samples), _flag("replacement", replacement)
        self.weights, self.generator = as_tensor(weights, dtype=dtypes.float64), generator
        if self.weights.ndim != 1:
            raise ValueError(f"weights has to be 1D, but it has shape {tuple(self.weights.shape)}")

    def __iter__(self) -> Iterator[int]:
        yield from self.weights.multinomial(self.num_samples, self.replacement, generator=self.generator).tolist()

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """The keys of `sampler`, in lists of `batch_size`."""

    def __init__(self, sampler: Iterable[Any], batch_size: int, drop_last: bool) -> None:
        self.sampler: Any = sampler
        self.batch_size, self.drop_last = _positive("batch_size", batch_size), _flag("drop_last", drop_last)

    def __iter__(self) -> Iterator[list[int]]:
        keys = iter(self.sampler)
        while batch := list(map(next, itertools.repeat(keys, self.batch_size))):  # `islice` may start it over.
            if self.drop_last and len(batch) < self.batch_size:
                return
            yield batch

    def __len__(self) -> int:
        return _batch_count(len(self.sampler), self.batch_size, self.drop_last)


def _batch_count(samples: int, batch_size: int, drop_last: bool) -> int:
    return samples // batch_size if drop_last else -(-samples // batch_size)


def _draw_seed(generator: Generator | None) -> int:
    device = "cpu" if generator is None else generator.device
    return int(empty((), dtype=dtypes.int64, device=device).random_(generator=generator))


def _positive(name: str, value: Any) -> int:
    if not isinstance(value, int) or isinstance(value, bool) or value <= 0:
        raise ValueError(f"{name} takes a positive integer, not {value!r}")
    return value


def _flag(name: str, value: Any, error: type[Exception] = ValueError) -> bool:
    if not isinstance(value, bool):
        raise error(f"{name} takes a bool, not {value!r}")
    return value
