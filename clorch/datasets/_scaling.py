"""Feature scaling."""

from __future__ import annotations

from typing import Any

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch.nn import Module


class Scaler(Module):
    """`(features - offset) / scale`. As a module, it can be a model's first layer and be saved with it."""

    __module__ = "clorch.datasets"

    def __init__(self, offset: Tensor, scale: Tensor) -> None:
        super().__init__()
        self.register_buffer("offset", offset)
        self.register_buffer("scale", scale)

    def forward(self, features: Tensor) -> Tensor:
        return (features - self.offset) / self.scale

    def inverse(self, scaled: Tensor) -> Tensor:
        """The features in their original units."""
        return scaled * self.scale + self.offset


def fitted(method: str, features: Tensor) -> Scaler:
    """The scaler for each column of a table, or each channel of images. Missing values are left out of the fit."""
    if method not in ("minmax", "zscore"):
        raise ValueError(f"scale must be 'minmax', 'zscore' or None, but it is {method!r}")
    values = on_host(features)
    figures = np.array([_offset_and_scale(method, values[:, column]) for column in range(values.shape[1])])
    shape = (-1, *[1] * (values.ndim - 2))
    return Scaler(*(features.new_tensor(row).reshape(shape) for row in figures.T))


def _offset_and_scale(method: str, column: np.ndarray[Any, Any]) -> tuple[float, float]:
    known = column[~np.isnan(column)].astype(np.float64)
    low, high = (known.min(), known.max()) if known.size else (0, 0)
    if low == high:  # A constant column becomes zeros.
        return low, 1
    return (low, high - low) if method == "minmax" else (known.mean(), known.std())
