"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from clorch._core.tensor import Tensor
from clorch.nn import functional as F
from clorch.nn import init
from clorch.nn.modules.module import Module
from clorch.nn.modules.utils import Device, Dtype, Sizes, _ntuple, _settings, _unset_parameter

__all__ = ["Conv1d", "Conv2d", "Conv3d"]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _check_settings(channels: tuple[int, int], groups: int, padding: Any, stride: Sequence[int], mode: str) -> None:
    if groups <= 0:
        raise ValueError(f"groups must be a positive integer, not {groups}")
    for name, count in zip(("in_channels", "out_channels"), channels, strict=True):
        if count % groups:
            raise ValueError(f"{name} must be divisible by groups, but they are {count} and {groups}")
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(f"Invalid padding string {padding!r}, should be 'same' or 'valid'")
    if padding == "same" and any(step != 1 for step in stride):
        raise ValueError("padding='same' is not supported for strided convolutions")
    if mode not in _PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, not {mode!r}")


def _margins(padding: Any, kernel_size: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    """`padding` as `F.pad` takes it: before and after, last dimension first."""
    if padding == "same":
        totals = [spacing * (size - 1) for size, spacing in zip(kernel_size, dilation, strict=False)]
    else:
        totals = [0] * len(kernel_size) if padding == "valid" else [2 * side for side in padding]
    return tuple(side for total in reversed(totals) for side in (total // 2, total - total // 2))


class _ConvNd(Module):
    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: tuple[int, ...],
        stride: tuple[int, ...],
        padding: str | tuple[int, ...],
        dilation: tuple[int, ...],
        transposed: bool,
        output_padding: tuple[int, ...],
        groups: int,
        bias: bool,
        padding_mode: str,
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__()
        _check_settings((in_channels, out_channels), groups, padding, stride, padding_mode)
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.dilation = kernel_size, stride, dilation
        self.padding, self.padding_mode = padding, padding_mode
        self.transposed, self.output_padding = transposed, output_padding
        self._reversed_padding_repeated_twice = _margins(padding, kernel_size, dilation)
        rows, columns = (in_channels, out_channels) if transposed else (out_channels, in_channels)
        self.register_parameter("weight", _unset_parameter((rows, columns // groups, *kernel_size), device, dtype))
        self.register_parameter("bias", _unset_parameter(out_channels, device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_affine_map(self.weight, self.bias)

    def extra_repr(self) -> str:
        rank = len(self.kernel_size)
        defaults = {"padding": (0,) * rank, "dilation": (1,) * rank, "output_padding": (0,) * rank, "groups": 1}
        changed = [name for name, default in defaults.items() if getattr(self, name) != default]
        text = f"{self.in_channels}, {self.out_channels}, {_settings(self, 'kernel_size', 'stride', *changed)}"
        if self.bias is None:
            text += ", bias=False"
        return text if self.padding_mode == "zeros" else f"{text}, padding_mode={self.padding_mode}"


class _Conv(_ConvNd):
    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: str | Sizes = 0,
        dilation: Sizes = 1,
        groups: int = 1,
        bias: bool = True,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        each = _ntuple(self._rank)
        super().__init__(
            in_channels,
            out_channels,
            each(kernel_size),
            each(stride),
            padding if isinstance(padding, str) else each(padding),
            each(dilation),
            False,
            each(0),
            groups,
            bias,
            padding_mode,
            device,
            dtype,
        )

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        padding = self.padding
        if self.padding_mode != "zeros":
            input, padding = F.pad(input, self._reversed_padding_repeated_twice, self.padding_mode), (0,) * self._rank
        convolve = (F.conv1d, F.conv2d, F.conv3d)[self._rank - 1]
        return convolve(input, weight, bias, self.stride, padding, self.dilation, self.groups)

    def forward(self, input: Tensor) -> Tensor:
        return self._conv_forward(input, self.weight, self.bias)


class Conv1d(_Conv):
    """Cross-correlation over `([N,] C, L)`."""

    _rank = 1


class Conv2d(_Conv):
    """Cross-correlation over `([N,] C, H, W)`."""

    _rank = 2


class Conv3d(_Conv):
    """Cross-correlation over `([N,] C, D, H, W)`."""

    _rank = 3
