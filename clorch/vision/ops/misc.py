"""Small layers that many image models share."""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import ones, zeros
from clorch.nn.functional import interpolate as interpolate

Layer = Callable[..., nn.Module]
_Sizes = int | Sequence[int]


class FrozenBatchNorm2d(nn.Module):
    """A batch norm whose statistics, scale and shift are all buffers, so that training changes none of them."""

    def __init__(self, num_features: int, eps: float = 1e-5) -> None:
        super().__init__()
        self.eps = eps
        for name, filled in {"weight": ones, "bias": zeros, "running_mean": zeros, "running_var": ones}.items():
            self.register_buffer(name, filled(num_features))

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        state_dict.pop(f"{prefix}num_batches_tracked", None)
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def forward(self, x: Tensor) -> Tensor:
        scale = self.weight * (self.running_var + self.eps).rsqrt()
        shift = self.bias - self.running_mean * scale
        return x * scale.reshape(1, -1, 1, 1) + shift.reshape(1, -1, 1, 1)

    def extra_repr(self) -> str:
        return f"{len(self.weight)}, eps={self.eps}"


def _same_padding(kernel_size: _Sizes, dilation: _Sizes) -> _Sizes:
    if isinstance(kernel_size, int) and isinstance(dilation, int):
        return (kernel_size - 1) // 2 * dilation
    kernels, steps = (itertools.repeat(each) if isinstance(each, int) else each for each in (kernel_size, dilation))
    return tuple((kernel - 1) // 2 * step for kernel, step in zip(kernels, steps, strict=False))


def _in_place(inplace: bool | None) -> dict[str, bool]:
    """None is for layers that have no such option."""
    return {} if inplace is None else {"inplace": inplace}


class ConvNormActivation(nn.Sequential):
    """A convolution, a norm and an activation. By default it keeps the size, and has a bias only without a norm."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes = 3,
        stride: _Sizes = 1,
        padding: _Sizes | str | None = None,
        groups: int = 1,
        norm_layer: Layer | None = nn.BatchNorm2d,
        activation_layer: Layer | None = nn.ReLU,
        dilation: _Sizes = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
        conv_layer: Layer = nn.Conv2d,
    ) -> None:
        padding = _same_padding(kernel_size, dilation) if padding is None else padding
        options = {"dilation": dilation, "groups": groups, "bias": norm_layer is None if bias is None else bias}
        super().__init__(conv_layer(in_channels, out_channels, kernel_size, stride, padding, **options))
        if norm_layer is not None:
            self.append(norm_layer(out_channels))
        if activation_layer is not None:
            self.append(activation_layer(**_in_place(inplace)))
        self.out_channels = out_channels
        if type(self) is ConvNormActivation:
            warnings.warn("Use Conv2dNormActivation or Conv3dNormActivation, not ConvNormActivation", stacklevel=2)


class Conv2dNormActivation(ConvNormActivation):
    """`ConvNormActivation` for images."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes = 3,
        stride: _Sizes = 1,
        padding: _Sizes | str | None = None,
        groups: int = 1,
        norm_layer: Layer | None = nn.BatchNorm2d,
        activation_layer: Layer | None = nn.ReLU,
        dilation: _Sizes = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, padding, groups
        super().__init__(*geometry, norm_layer, activation_layer, dilation, inplace, bias, nn.Conv2d)


class Conv3dNormActivation(ConvNormActivation):
    """`ConvNormActivation` for volumes."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: _Sizes = 3,
        stride: _Sizes = 1,
        padding: _Sizes | str | None = None,
        groups: int = 1,
        norm_layer: Layer | None = nn.BatchNorm3d,
        activation_layer: Layer | None = nn.ReLU,
        dilation: _Sizes = 1,
        inplace: bool | None = True,
        bias: bool | None = None,
    ) -> None:
        geometry = in_channels, out_channels, kernel_size, stride, padding, groups
        super().__init__(*geometry, norm_layer, activation_layer, dilation, inplace, bias, nn.Conv3d)


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate that is computed from all the channels' means (Hu et al., 2017)."""

    def __init__(
        self,
        input_channels: int,
        squeeze_channels: int,
        activation: Layer = nn.ReLU,
        scale_activation: Layer = nn.Sigmoid,
    ) -> None:
        super().__init__()
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.fc1 = nn.Conv2d(input_channels, squeeze_channels, 1)
        self.fc2 = nn.Conv2d(squeeze_channels, input_channels, 1)
        self.activation, self.scale_activation = activation(), scale_activation()

    def _scale(self, input: Tensor) -> Tensor:
        return self.scale_activation(self.fc2(self.activation(self.fc1(self.avgpool(input)))))

    def forward(self, input: Tensor) -> Tensor:
        return self._scale(input) * input


class MLP(nn.Sequential):
    """Linear layers with dropout after each, and a norm and an activation after all but the last."""

    def __init__(
        self,
        in_channels: int,
        hidden_channels: Sequence[int],
        norm_layer: Layer | None = None,
        activation_layer: Layer = nn.ReLU,
        inplace: bool | None = None,
        bias: bool = True,
        dropout: float = 0.0,
    ) -> None:
        super().__init__()
        if not hidden_channels:
            raise IndexError("MLP needs at least one size in hidden_channels")
        for number, (inputs, outputs) in enumerate(itertools.pairwise([in_channels, *hidden_channels]), start=1):
            self.append(nn.Linear(inputs, outputs, bias=bias))
            if number < len(hidden_channels):
                self.extend([] if norm_layer is None else [norm_layer(outputs)])
                self.append(activation_layer(**_in_place(inplace)))
            self.append(nn.Dropout(dropout, **_in_place(inplace)))


class Permute(nn.Module):
    """A view of the input with its dimensions in the order `dims`."""

    def __init__(self, dims: Sequence[int]) -> None:
        super().__init__()
        self.dims = dims

    def forward(self, x: Tensor) -> Tensor:
        return x.permute(self.dims)
