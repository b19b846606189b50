"""Parameters as one flat vector, and back."""

from __future__ import annotations

from collections.abc import Iterable

from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def _on_one_device(parameters: Iterable[Tensor]) -> list[Tensor]:
    listed = list(parameters)
    if any(parameter.device is not listed[0].device for parameter in listed):
        raise TypeError("The parameters span several devices, which one vector cannot hold")
    return listed


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The parameters' elements, end to end."""
    vector: Tensor = cat([parameter.view(-1) for parameter in _on_one_device(parameters)])
    return vector


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Make each parameter a window onto its part of `vec`."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"expected torch.Tensor, but got: {type(vec).__name__}")
    listed, windows, start = _on_one_device(parameters), [], 0
    for parameter in listed:
        windows.append(vec[start : start + parameter.numel()].view(parameter.shape))
        start += parameter.numel()
    for parameter, window in zip(listed, windows, strict=True):
        parameter.data = window
