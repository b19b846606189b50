"""MobileNet V3 (Howard et al., 2019)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models._family import Family, Variant
from clorch.vision.models._initialization import by_fan_out, initialize, reset_norms, small_normal
from clorch.vision.models._utils import _make_divisible, require_settings
from clorch.vision.ops.misc import Conv2dNormActivation, Layer, SqueezeExcitation

# The classifier's width, and each block's kernel, inner width, width, gate, activation and stride.
_ARCHITECTURES = {
    "mobilenet_v3_large": (
        1280,
        [
            (3, 16, 16, False, "RE", 1),
            (3, 64, 24, False, "RE", 2),
            (3, 72, 24, False, "RE", 1),
            (5, 72, 40, True, "RE", 2),
            *[(5, 120, 40, True, "RE", 1)] * 2,
            (3, 240, 80, False, "HS", 2),
            (3, 200, 80, False, "HS", 1),
            *[(3, 184, 80, False, "HS", 1)] * 2,
            (3, 480, 112, True, "HS", 1),
            (3, 672, 112, True, "HS", 1),
            (5, 672, 160, True, "HS", 2),
            *[(5, 960, 160, True, "HS", 1)] * 2,
        ],
    ),
    "mobilenet_v3_small": (
        1024,
        [
            (3, 16, 16, True, "RE", 2),
            (3, 72, 24, False, "RE", 2),
            (3, 88, 24, False, "RE", 1),
            (5, 96, 40, True, "HS", 2),
            *[(5, 240, 40, True, "HS", 1)] * 2,
            (5, 120, 48, True, "HS", 1),
            (5, 144, 48, True, "HS", 1),
            (5, 288, 96, True, "HS", 2),
            *[(5, 576, 96, True, "HS", 1)] * 2,
        ],
    ),
}
_TAIL_BLOCKS = 3
_HARD_GATE = partial(SqueezeExcitation, scale_activation=nn.Hardsigmoid)


class InvertedResidualConfig:
    """One block's settings. `activation` is "HS" for hard swish, or "RE"."""

    def __init__(
        self,
        input_channels: int,
        kernel: int,
        expanded_channels: int,
        out_channels: int,
        use_se: bool,
        activation: str,
        stride: int,
        dilation: int,
        width_mult: float,
    ) -> None:
        self.input_channels, self.expanded_channels, self.out_channels = (
            self.adjust_channels(channels, width_mult) for channels in (input_channels, expanded_channels, out_channels)
        )
        self.kernel, self.stride, self.dilation = kernel, stride, dilation
        self.use_se, self.use_hs = use_se, activation == "HS"

    @staticmethod
    def adjust_channels(channels: int, width_mult: float) -> int:
        return _make_divisible(channels * width_mult, 8)


class InvertedResidual(nn.Module):
    """Widens the channels, filters each on its own, perhaps gates them, and narrows them again."""

    def __init__(self, cnf: InvertedResidualConfig, norm_layer: Layer, se_layer: Layer = _HARD_GATE) -> None:
        super().__init__()
        if cnf.stride not in (1, 2):
            raise ValueError(f"stride must be 1 or 2, but got {cnf.stride}")
        unit = partial(
            Conv2dNormActivation, norm_layer=norm_layer, activation_layer=nn.Hardswish if cnf.use_hs else nn.ReLU
        )
        wide, stride = cnf.expanded_channels, 1 if cnf.dilation > 1 else cnf.stride
        self.block = nn.Sequential(*([] if wide == cnf.input_channels else [unit(cnf.input_channels, wide, 1)]))
        self.block.append(unit(wide, wide, cnf.kernel, stride, groups=wide, dilation=cnf.dilation))
        if cnf.use_se:
            self.block.append(se_layer(wide, _make_divisible(wide // 4, 8)))
        self.block.append(unit(wide, cnf.out_channels, 1, activation_layer=None))
        self.out_channels, self._is_cn = cnf.out_channels, cnf.stride > 1
        self.use_res_connect = cnf.stride == 1 and cnf.input_channels == cnf.out_channels

    def forward(self, input: Tensor) -> Tensor:
        return self.block(input) + input if self.use_res_connect else self.block(input)


class MobileNetV3(nn.Module):
    """A stem, a block for each setting, and a classifier with `last_channel` hidden units."""

    def __init__(
        self,
        inverted_residual_setting: Sequence[InvertedResidualConfig],
        last_channel: int,
        num_classes: int = 1000,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        settings = inverted_residual_setting
        require_settings(settings, InvertedResidualConfig)
        block, norm = block or InvertedResidual, norm_layer or partial(nn.BatchNorm2d, eps=0.001, momentum=0.01)
        unit = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.Hardswish)
        channels = settings[-1].out_channels
        stem = unit(3, settings[0].input_channels, 3, 2)
        self.features = nn.Sequential(stem, *(block(each, norm) for each in settings), unit(channels, 6 * channels, 1))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(
            nn.Linear(6 * channels, last_channel),
            nn.Hardswish(inplace=True),
            nn.Dropout(dropout, inplace=True),
            nn.Linear(last_channel, num_classes),
        )
        initialize(self, by_fan_out, small_normal)
        reset_norms(self)

    def _forward_impl(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)


def _mobilenet_v3_conf(
    arch: str, width_mult: float = 1.0, reduced_tail: bool = False, dilated: bool = False, **kwargs: Any
) -> tuple[list[InvertedResidualConfig], int]:
    """The settings and the classifier's width. The last stage may be half as wide, or dilated in place of striding."""
    if arch not in _ARCHITECTURES:
        raise ValueError(f"Unsupported model type {arch!r}: it must be among {list(_ARCHITECTURES)}")
    last_channel, rows = _ARCHITECTURES[arch]
    settings, inputs, divisor = [], 16, 1
    for number, (kernel, wide, outputs, is_gated, activation, stride) in enumerate(rows):
        is_in_tail = number >= len(rows) - _TAIL_BLOCKS
        wide //= divisor  # The tail's first block still widens an input of full width.
        divisor = 2 if is_in_tail and reduced_tail else 1
        options = is_gated, activation, stride, 2 if is_in_tail and dilated else 1, width_mult
        settings.append(InvertedResidualConfig(inputs, kernel, wide, outputs // divisor, *options))
        inputs = outputs // divisor
    return settings, InvertedResidualConfig.adjust_channels(last_channel // divisor, width_mult)


_FAMILY = Family(__name__)


def _variant(title: str) -> Variant[MobileNetV3]:
    def make(**options: Any) -> MobileNetV3:
        return MobileNetV3(*_mobilenet_v3_conf(title.lower(), **options), **options)

    return _FAMILY.classifier(title, make)


MobileNet_V3_Large_Weights, mobilenet_v3_large = _variant("MobileNet_V3_Large")
MobileNet_V3_Small_Weights, mobilenet_v3_small = _variant("MobileNet_V3_Small")

__all__ = ["MobileNetV3"]
__all__ += _FAMILY.names
