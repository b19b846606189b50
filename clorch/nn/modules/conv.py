"""Convolutions."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, ClassVar

from clorch._core.tensor.base import Tensor
from clorch._operators.neural.transposed_convolution import output_padding_for
from clorch.nn import functional as F
from clorch.nn import init
from clorch.nn.modules.lazy import LazyModuleMixin
from clorch.nn.modules.module import Module
from clorch.nn.modules.utils import Device, Dtype, Sizes, _changed_settings, _ntuple, _settings, _unset_parameter
from clorch.nn.parameter import UninitializedParameter

__all__ = [
    "Conv1d",
    "Conv2d",
    "Conv3d",
    "ConvTranspose1d",
    "ConvTranspose2d",
    "ConvTranspose3d",
    "LazyConv1d",
    "LazyConv2d",
    "LazyConv3d",
    "LazyConvTranspose1d",
    "LazyConvTranspose2d",
    "LazyConvTranspose3d",
]

_PADDING_MODES = ("zeros", "reflect", "replicate", "circular")


def _require_divisible(name: str, count: int, groups: int) -> None:
    if count % groups:
        raise ValueError(f"{name} must be divisible by groups, but they are {count} and {groups}")


def _check_settings(channels: tuple[int, int], groups: int, padding: Any, stride: Sequence[int], mode: str) -> None:
    if groups <= 0:
        raise ValueError(f"groups takes a positive int, not {groups}")
    for name, count in zip(("in_channels", "out_channels"), channels, strict=True):
        _require_divisible(name, count, groups)
    if isinstance(padding, str) and padding not in ("same", "valid"):
        raise ValueError(f"Invalid padding string {padding!r}, should be 'same' or 'valid'")
    if padding == "same" and any(step != 1 for step in stride):
        raise ValueError("padding='same' needs a stride of 1")
    if mode not in _PADDING_MODES:
        raise ValueError(f"padding_mode must be one of {_PADDING_MODES}, not {mode!r}")


def _margins(padding: Any, kernel_size: Sequence[int], dilation: Sequence[int]) -> tuple[int, ...]:
    """`padding` as `F.pad` takes it: before and after, last dimension first."""
    if padding == "same":
        totals = [spacing * (size - 1) for size, spacing in zip(kernel_size, dilation, strict=False)]
    else:
        totals = [0] * len(kernel_size) if padding == "valid" else [2 * side for side in padding]
    return tuple(side for total in reversed(totals) for side in (total // 2, total - total // 2))


def _weight_shape(layer: _ConvNd) -> tuple[int, ...]:
    channels = layer.out_channels, layer.in_channels
    rows, columns = channels[::-1] if layer.transposed else channels
    return rows, columns // layer.groups, *layer.kernel_size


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
        self.register_parameter("weight", _unset_parameter(_weight_shape(self), device, dtype))
        self.register_parameter("bias", _unset_parameter(out_channels, device, dtype, bias))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        init._reset_affine_map(self.weight, self.bias)

    def extra_repr(self) -> str:
        rank = len(self.kernel_size)
        changed = _changed_settings(
            self, padding=(0,) * rank, dilation=(1,) * rank, output_padding=(0,) * rank, groups=1
        )
        text = ", ".join(
            [f"{self.in_channels}, {self.out_channels}", _settings(self, "kernel_size", "stride"), *changed]
        )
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


class _ConvTransposeNd(_ConvNd):
    def _output_padding(
        self,
        input: Tensor,
        output_size: Sequence[int] | None,
        stride: Sequence[int],
        padding: Sequence[int],
        kernel_size: Sequence[int],
        num_spatial_dims: int,
        dilation: Sequence[int] | None = None,
    ) -> Sequence[int]:
        if output_size is None:
            return self.output_padding
        if len(output_size) not in (num_spatial_dims, input.ndim):
            raise ValueError(
                f"output_size lists {len(output_size)} sizes, but a {input.ndim}D input "
                f"takes {num_spatial_dims} or {input.ndim}"
            )
        sizes = input.shape[-num_spatial_dims:], output_size[-num_spatial_dims:]
        return output_padding_for(*sizes, kernel_size, stride, padding, dilation or (1,) * num_spatial_dims)


class _ConvTranspose(_ConvTransposeNd):
    """The gradient of a convolution with respect to its input."""

    _rank: ClassVar[int]

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        if padding_mode != "zeros":
            raise ValueError(f"{type(self).__name__} takes only padding_mode='zeros', not {padding_mode!r}")
        if isinstance(padding, str):
            raise TypeError(f"{type(self).__name__} takes padding as one int or a tuple of them, not {padding!r}")
        each = _ntuple(self._rank)
        window = each(kernel_size), each(stride), each(padding), each(dilation)
        super().__init__(
            in_channels, out_channels, *window, True, each(output_padding), groups, bias, padding_mode, device, dtype
        )

    def forward(self, input: Tensor, output_size: Sequence[int] | None = None) -> Tensor:
        """A stride maps several sizes to one. `output_size` says which of them to restore."""
        padding: Any = self.padding
        extra = self._output_padding(
            input, output_size, self.stride, padding, self.kernel_size, self._rank, self.dilation
        )
        convolve = (F.conv_transpose1d, F.conv_transpose2d, F.conv_transpose3d)[self._rank - 1]
        return convolve(input, self.weight, self.bias, self.stride, padding, extra, self.groups, self.dilation)


class ConvTranspose1d(_ConvTranspose):
    _rank = 1


class ConvTranspose2d(_ConvTranspose):
    _rank = 2


class ConvTranspose3d(_ConvTranspose):
    _rank = 3


class _LazyConvXdMixin(LazyModuleMixin, _ConvNd):
    """Takes `in_channels` from the first input."""

    def _defer_parameters(self, bias: bool, device: Device, dtype: Dtype) -> None:
        self.weight = UninitializedParameter(device=device, dtype=dtype)
        self.register_parameter("bias", UninitializedParameter(device=device, dtype=dtype) if bias else None)

    def reset_parameters(self) -> None:
        if self.in_channels and not self.has_uninitialized_params():
            super().reset_parameters()

    def initialize_parameters(self, input: Tensor, *args: Any, **kwargs: Any) -> None:
        if not self.has_uninitialized_params():
            return
        rank = len(self.kernel_size)
        if input.ndim not in (rank + 1, rank + 2):
            raise RuntimeError(
                f"{type(self).__name__} takes a {rank + 1}D input or a {rank + 2}D batch, not shape {list(input.shape)}"
            )
        channels = input.shape[-rank - 1]
        _require_divisible("in_channels", channels, self.groups)
        self.in_channels = channels
        self.weight.materialize(_weight_shape(self))
        if self.bias is not None:
            self.bias.materialize((self.out_channels,))
        self.reset_parameters()


class _LazyConv(_LazyConvXdMixin):
    def __init__(
        self,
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
        super().__init__(0, out_channels, kernel_size, stride, padding, dilation, groups, False, padding_mode)
        self._defer_parameters(bias, device, dtype)


class LazyConv1d(_LazyConv, Conv1d):
    cls_to_become = Conv1d


class LazyConv2d(_LazyConv, Conv2d):
    cls_to_become = Conv2d


class LazyConv3d(_LazyConv, Conv3d):
    cls_to_become = Conv3d


class _LazyConvTranspose(_LazyConvXdMixin):
    def __init__(
        self,
        out_channels: int,
        kernel_size: Sizes,
        stride: Sizes = 1,
        padding: Sizes = 0,
        output_padding: Sizes = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Sizes = 1,
        padding_mode: str = "zeros",
        device: Device = None,
        dtype: Dtype = None,
    ) -> None:
        super().__init__(
            0, out_channels, kernel_size, stride, padding, output_padding, groups, False, dilation, padding_mode
        )
        self._defer_parameters(bias, device, dtype)


class LazyConvTranspose1d(_LazyConvTranspose, ConvTranspose1d):
    cls_to_become = ConvTranspose1d


class LazyConvTranspose2d(_LazyConvTranspose, ConvTranspose2d):
    cls_to_become = ConvTranspose2d


class LazyConvTranspose3d(_LazyConvTranspose, ConvTranspose3d):
    cls_to_become = ConvTranspose3d
