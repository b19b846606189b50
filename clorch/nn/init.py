"""Initial values for weights. Each function fills a tensor in place, outside the tape, and returns it."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._core.tensor.making import on_host
from clorch._operators import construction, factories
from clorch._operators.comparison import where
from clorch._operators.sampling import randperm
from clorch._runtime.ir import dtypes
from clorch.autograd.grad_mode import no_grad

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_LINEAR_MAPS = ["linear", *(f"{kind}{rank}d" for kind in ("conv", "conv_transpose") for rank in (1, 2, 3))]
_GAINS = {**dict.fromkeys(_LINEAR_MAPS, 1), "sigmoid": 1, "tanh": 5 / 3, "relu": math.sqrt(2), "selu": 0.75}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that makes up for the variance lost in `nonlinearity`. `param` is a leaky ReLU's slope."""
    if nonlinearity in _GAINS:
        return _GAINS[nonlinearity]
    if nonlinearity != "leaky_relu":
        raise ValueError(f"Unsupported nonlinearity {nonlinearity}")
    slope = 0.01 if param is None else param
    if isinstance(slope, bool) or not isinstance(slope, int | float):
        raise ValueError(f"negative_slope {param} not a valid number")
    return math.sqrt(2 / (1 + slope**2))


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(f"A {tensor.ndim}D tensor has no fan in and fan out. They need 2D or more")
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _calculate_correct_fan(tensor: Tensor, mode: str) -> int:
    modes = ("fan_in", "fan_out")
    if mode.lower() not in modes:
        raise ValueError(f"Mode {mode} not supported, please use fan_in or fan_out")
    return _calculate_fan_in_and_fan_out(tensor)[modes.index(mode.lower())]


def uniform_(tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Any = None) -> Tensor:
    with no_grad():
        return tensor.uniform_(a, b, generator=generator)


def normal_(tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Any = None) -> Tensor:
    with no_grad():
        return tensor.normal_(mean, std, generator=generator)


def trunc_normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, a: float = -2.0, b: float = 2.0, generator: Any = None
) -> Tensor:
    """Normal values within `[a, b]`, by rejection: each round redraws everything, and keeps what was still missing."""
    if tensor.is_meta:
        return tensor
    if not a - 2 * std <= mean <= b + 2 * std:
        warnings.warn(
            "trunc_normal_: the mean lies over two standard deviations outside [a, b], "
            "so the values may be badly distributed",
            stacklevel=2,
        )
    mass = (math.erf((b - mean) / std / math.sqrt(2)) - math.erf((a - mean) / std / math.sqrt(2))) / 2
    nearest = min(max(mean, a), b)

    def from_normal() -> tuple[Tensor, Tensor]:
        values = factories.empty_like(tensor).normal_(mean, std, generator=generator)
        return values, (values < a) | (values > b)

    def from_uniform() -> tuple[Tensor, Tensor]:
        values = factories.empty_like(tensor).uniform_(a, b, generator=generator)
        log_density = (((nearest - mean) / std) ** 2 - ((values - mean) / std) ** 2) / 2
        return values, factories.empty_like(tensor).uniform_(generator=generator).log() > log_density

    # Normal proposals would mostly miss a narrow interval. The threshold is PyTorch's, so that seeds agree.
    propose = from_normal if mass > 0.3 else from_uniform
    accepted, missing = propose()
    while missing.any():
        values, rejected = propose()
        accepted, missing = where(missing, values, accepted), missing & rejected
    with no_grad():
        return tensor.copy_(accepted)


def constant_(tensor: Tensor, val: float) -> Tensor:
    with no_grad():
        return tensor.fill_(val)


def ones_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 1)


def zeros_(tensor: Tensor) -> Tensor:
    return constant_(tensor, 0)


def eye_(tensor: Tensor) -> Tensor:
    if tensor.ndim != 2:
        raise ValueError(f"eye_ needs a tensor with 2 dimensions, not {tensor.ndim}")
    with no_grad():
        return tensor.copy_(factories.eye(*tensor.shape, dtype=tensor.dtype, device=tensor.device))


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """The convolution weight that passes each group's input channels through unchanged."""
    if tensor.ndim not in (3, 4, 5):
        raise ValueError(f"dirac_ needs a tensor with 3, 4 or 5 dimensions, not {tensor.ndim}")
    outputs, _, *window = tensor.shape
    if outputs % groups:
        raise ValueError(f"dirac_: {outputs} output channels do not split into {groups} equal groups")
    centre = zeros_(tensor).detach()[(..., *(size // 2 for size in window))]
    for group in centre.chunk(groups):
        eye_(group)
    return tensor


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / sum(_calculate_fan_in_and_fan_out(tensor)))


def xavier_uniform_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Uniform values with variance `2 * gain**2 / (fan_in + fan_out)`."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Any = None) -> Tensor:
    """Normal values with variance `2 * gain**2 / (fan_in + fan_out)`."""
    return normal_(tensor, 0.0, _xavier_std(tensor, gain), generator)


def _warns_if_empty(tensor: Tensor) -> bool:
    if not tensor.numel():
        warnings.warn("Initializing zero-element tensors does nothing", stacklevel=3)
    return not tensor.numel()


def _kaiming_std(tensor: Tensor, slope: float, mode: str, nonlinearity: str) -> float:
    return calculate_gain(nonlinearity, slope) / math.sqrt(_calculate_correct_fan(tensor, mode))


def kaiming_uniform_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    """Uniform values with variance `gain**2 / fan`."""
    if _warns_if_empty(tensor):
        return tensor
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor, a: float = 0, mode: str = "fan_in", nonlinearity: str = "leaky_relu", generator: Any = None
) -> Tensor:
    """Normal values with variance `gain**2 / fan`."""
    if _warns_if_empty(tensor):
        return tensor
    return normal_(tensor, 0.0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Any = None) -> Tensor:
    """Orthonormal rows or columns, whichever are fewer, times `gain`. Dimensions after the first count as one."""
    if tensor.ndim < 2:
        raise ValueError(f"orthogonal_: the tensor must be 2D or more, but it is {tensor.ndim}D")
    if not tensor.numel() or tensor.is_meta:
        return tensor
    drawn = tensor.new_empty(tensor.flatten(1).shape).normal_(generator=generator)
    noise = on_host(drawn.to(dtypes.widened(drawn.dtype)))
    is_wide = noise.shape[0] < noise.shape[1]
    basis, triangle = np.linalg.qr(noise.T if is_wide else noise)
    basis *= np.sign(triangle.diagonal())  # Without this, the distribution would not be uniform.
    with no_grad():
        return tensor.copy_(construction.tensor(basis.T if is_wide else basis).reshape(tensor.shape)).mul_(gain)


def sparse_(tensor: Tensor, sparsity: float, std: float = 0.01, generator: Any = None) -> Tensor:
    """Normal values, with a random fraction `sparsity` of each column set to zero."""
    if tensor.ndim != 2:
        raise ValueError(f"sparse_ needs a tensor with 2 dimensions, not {tensor.ndim}")
    if tensor.is_meta:
        return tensor
    normal_(tensor, 0.0, std, generator)
    rows, columns = tensor.shape
    dropped = np.zeros((columns, rows), bool)
    for column in dropped:
        # As in PyTorch, the positions come from the default generator.
        column[on_host(randperm(rows))[: math.ceil(sparsity * rows)]] = True
    with no_grad():
        return tensor.masked_fill_(construction.tensor(dropped.T, device=tensor.device), 0)


def _reset_affine_map(weight: Tensor, bias: Tensor | None) -> None:
    """The default for linear and convolution layers: both uniform within `1 / sqrt(fan_in)`."""
    kaiming_uniform_(weight, a=math.sqrt(5))
    if bias is not None:
        fan_in = _calculate_correct_fan(weight, "fan_in")
        bound = 1 / math.sqrt(fan_in) if fan_in else 0
        uniform_(bias, -bound, bound)


def _reset_to_identity(weight: Tensor | None, bias: Tensor | None) -> None:
    """The default for the scale and shift that follow a normalization."""
    if weight is not None:
        ones_(weight)
    if bias is not None:
        zeros_(bias)


def _old_spelling(function: Any) -> Callable[..., Tensor]:
    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        name = function.__name__
        warnings.warn(f"nn.init.{name[:-1]} is deprecated: use nn.init.{name}", FutureWarning, stacklevel=2)
        return function(*args, **kwargs)

    return call


uniform, normal, constant, eye, dirac = map(_old_spelling, (uniform_, normal_, constant_, eye_, dirac_))
xavier_uniform, xavier_normal = map(_old_spelling, (xavier_uniform_, xavier_normal_))
kaiming_uniform, kaiming_normal = map(_old_spelling, (kaiming_uniform_, kaiming_normal_))
orthogonal, sparse = map(_old_spelling, (orthogonal_, sparse_))

__getattr__ = missing_names(__name__)
