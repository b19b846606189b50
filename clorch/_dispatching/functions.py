"""Which of clorch's functions stands behind each of PyTorch's operators, and how their arguments correspond."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Mapping
from typing import Any

import clorch
from clorch._core.tensor.base import Tensor
from clorch.nn import functional

Function = Callable[..., Any]

# Ops add their methods to the class as they are defined, which mypy cannot see.
methods: Any = Tensor

REDUCTIONS = ("none", "mean", "sum")
# Operators whose function in `nn.functional` has another name.
IN_FUNCTIONAL = {
    "_adaptive_avg_pool2d": "adaptive_avg_pool2d",
    "_adaptive_avg_pool3d": "adaptive_avg_pool3d",
    "col2im": "fold",
    "cross_entropy_loss": "cross_entropy",
    "im2col": "unfold",
    "log_sigmoid": "logsigmoid",
    "nll_loss_nd": "nll_loss",
}
# Functions that share an operator's name, and take or give something else.
_NAMESAKES = """
    adaptive_max_pool2d adaptive_max_pool3d cdist fractional_max_pool2d fractional_max_pool3d istft max_unpool2d
    max_unpool3d meshgrid norm stft tensordot unique_consecutive
"""
_SYNONYMS = {"self": "input", "train": "training", "indices": "input"}


@functools.cache
def natives(name: str) -> list[Function]:
    """The function and the method that take the operator's arguments in its order."""
    package, _, rest = name.partition("_")
    if package in ("linalg", "special", "fft") and rest:
        found = [getattr(getattr(clorch, package), rest, None)]
    else:
        found = [getattr(clorch, name, None), getattr(Tensor, name, None)]
    usable: list[Function] = [each for each in found if inspect.isfunction(each) and name not in _NAMESAKES.split()]
    return usable[::-1] if name.endswith("_") else usable


def in_functional(name: str) -> Function | None:
    return None if name in _NAMESAKES.split() else getattr(functional, IN_FUNCTIONAL.get(name, name), None)


@functools.cache
def parameters(function: Function) -> Mapping[str, inspect.Parameter]:
    return inspect.signature(function).parameters


def parameter_for(function: Function, argument: str) -> str | None:
    """The function's name for an argument of the schema."""
    return next((name for name in (argument, _SYNONYMS.get(argument)) if name in parameters(function)), None)
