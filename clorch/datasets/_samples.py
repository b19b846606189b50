"""A data set that is held in memory, and its division into a training part and a test part."""

from __future__ import annotations

import numbers
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np

from clorch._core.settings.generator import Generator
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._operators.sampling import randperm
from clorch.datasets._scaling import Scaler, fitted
from clorch.utils.data import TensorDataset

_Rows = np.ndarray[Any, Any]


class Samples(TensorDataset):
    """Sample `i` is `(features[i], targets[i])`.

    With `class_names`, a target is an index into them. `scaler` is what has been applied to the features, if anything.
    """

    __module__ = "clorch.datasets"

    def __init__(
        self,
        features: Tensor,
        targets: Tensor,
        feature_names: Sequence[str] | None = None,
        class_names: Sequence[str] | None = None,
    ) -> None:
        if not isinstance(features, Tensor) or not isinstance(targets, Tensor):
            raise TypeError(f"Expected two tensors, but got {type(features).__name__} and {type(targets).__name__}")
        if features.ndim < 2 or not features.is_floating_point():
            raise ValueError(
                f"features must be floats with a row for each sample, not {features.dtype} {features.shape}"
            )
        if len(features) != len(targets):
            raise ValueError(f"There are {len(features)} rows of features but {len(targets)} targets")
        if feature_names is not None and len(feature_names) != features.shape[1]:
            raise ValueError(f"There are {features.shape[1]} features but {len(feature_names)} names")
        self.features, self.targets = features, targets
        self.feature_names = None if feature_names is None else list(feature_names)
        self.class_names = None if class_names is None else list(class_names)
        self.scaler: Scaler | None = None
        self._is_series = False
        self._standard_test_size: int | None = None

    @property
    def tensors(self) -> tuple[Tensor, ...]:  # type: ignore[override]
        """The features and the targets."""
        return self.features, self.targets

    def __repr__(self) -> str:
        kind = "numeric targets" if self.class_names is None else f"{len(self.class_names)} classes"
        return f"Samples({len(self)} samples, features of shape {tuple(self.features.shape[1:])}, {kind})"

    def split(
        self,
        test_size: float | None = None,
        *,
        seed: int = 0,
        shuffle: bool | None = None,
        stratify: bool = False,
        scale: Literal["minmax", "zscore"] | None = None,
    ) -> tuple[Samples, Samples]:
        """A training part and a test part.

        `test_size` is a share or a count: by default the data set's standard test part, or else a fifth. Rows are
        shuffled by `seed` alone, except by default in a standard split or a time series, where the last ones are the
        test part. `stratify` keeps each class's share in both parts. `scale` is fitted on the training part only.
        """
        is_standard = test_size is None and self._standard_test_size is not None
        count = self._test_count((self._standard_test_size or 0.2) if test_size is None else test_size)
        if shuffle is None:
            shuffle = stratify or not (is_standard or self._is_series)
        if stratify and (self.class_names is None or not shuffle):
            raise ValueError("stratify needs shuffling, and a data set with class_names")
        if shuffle:
            generator = Generator().manual_seed(seed)
            order = randperm(len(self), generator=generator, device="cpu").numpy()
            in_test = _stratified(on_host(self.targets)[order], count) if stratify else np.arange(len(self)) < count
            train, test = self._part(order[~in_test]), self._part(order[in_test])
        else:
            train, test = self._part(slice(-count)), self._part(slice(-count, None))
            train._is_series = test._is_series = self._is_series
        if scale is not None:
            scaler = fitted(scale, train.features)
            train._rescale(scaler)
            test._rescale(scaler)
        return train, test

    def _test_count(self, size: float) -> int:
        if isinstance(size, bool) or not isinstance(size, numbers.Real):
            raise TypeError(f"test_size must be a share or a count, but it is {size!r}")
        count = int(size) if isinstance(size, numbers.Integral) else round(size * len(self)) if 0 < size < 1 else 0
        if not 0 < count < len(self):
            raise ValueError(f"test_size={size} must leave some of the {len(self)} samples in each part")
        return count

    def _part(self, rows: _Rows | slice) -> Samples:
        part = Samples(self.features[rows], self.targets[rows], self.feature_names, self.class_names)
        part.scaler = self.scaler
        return part

    def _rescale(self, scaler: Scaler) -> None:
        self.features, earlier = scaler(self.features), self.scaler
        # `self.scaler` always starts from the original units.
        self.scaler = (
            scaler if earlier is None else Scaler(earlier.inverse(scaler.offset), earlier.scale * scaler.scale)
        )


def _stratified(labels: _Rows, count: int) -> _Rows:
    """A mask of `count` rows: the first of each class, in proportion. Odd places go to the largest remainders."""
    _, classes, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    quotas, remainders = np.divmod(sizes * count, len(labels))
    quotas[np.argsort(-remainders, kind="stable")[: count - quotas.sum()]] += 1
    by_class = np.argsort(classes, kind="stable")
    ranks = np.empty_like(by_class)
    ranks[by_class] = np.arange(len(labels)) - np.repeat(sizes.cumsum() - sizes, sizes)
    mask: _Rows = ranks < quotas[classes]
    return mask
