"""EfficientNet (Tan and Le, 2019) and EfficientNet V2 (Tan and Le, 2021)."""

from __future__ import annotations

import copy
import dataclasses
import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models._family import Family, Variant
from clorch.vision.models._initialization import by_fan_out, initialize, reset_norms
from clorch.vision.models._utils import _make_divisible, require_settings
from clorch.vision.ops.misc import Conv2dNormActivation, Layer, SqueezeExcitation
from clorch.vision.ops.stochastic_depth import StochasticDepth


@dataclasses.dataclass
class _MBConvConfig:
    expand_ratio: float
    kernel: int
    stride: int
    input_channels: int
    out_channels: int
    num_layers: int
    block: Layer

    @staticmethod
    def adjust_channels(channels: int, width_mult: float, min_value: int | None = None) -> int:
        return _make_divisible(channels * width_mult, 8, min_value)


class MBConvConfig(_MBConvConfig):
    """A stage of `MBConv` blocks, scaled in width and depth."""

    def __init__(
        self,
        expand_ratio: float,
        kernel: int,
        stride: int,
        input_channels: int,
        out_channels: int,
        num_layers: int,
        width_mult: float = 1.0,
        depth_mult: float = 1.0,
        block: Layer | None = None,
    ) -> None:
        inputs, outputs = (self.adjust_channels(channels, width_mult) for channels in (input_channels, out_channels))
        depth = self.adjust_depth(num_layers, depth_mult)
        super().__init__(expand_ratio, kernel, stride, inputs, outputs, depth, block or MBConv)

    @staticmethod
    def adjust_depth(num_layers: int, depth_mult: float) -> int:
        return math.ceil(num_layers * depth_mult)


class FusedMBConvConfig(_MBConvConfig):
    """A stage of `FusedMBConv` blocks."""

    def __init__(
        self,
        expand_ratio: float,
        kernel: int,
        stride: int,
        input_channels: int,
        out_channels: int,
        num_layers: int,
        block: Layer | None = None,
    ) -> None:
        super().__init__(expand_ratio, kernel, stride, input_channels, out_channels, num_layers, block or FusedMBConv)


def _unit(norm_layer: Layer) -> Layer:
    return partial(Conv2dNormActivation, norm_layer=norm_layer, activation_layer=nn.SiLU)


class _Block(nn.Module):
    """Layers whose result, if it has their input's shape, is added to that or dropped."""

    def __init__(self, cnf: _MBConvConfig, stochastic_depth_prob: float, layers: Sequence[nn.Module]) -> None:
        super().__init__()
        if cnf.stride not in (1, 2):
            raise ValueError(f"stride must be 1 or 2, but got {cnf.stride}")
        self.block, self.stochastic_depth = nn.Sequential(*layers), StochasticDepth(stochastic_depth_prob, "row")
        self.out_channels = cnf.out_channels
        self.use_res_connect = cnf.stride == 1 and cnf.input_channels == cnf.out_channels

    def forward(self, input: Tensor) -> Tensor:
        return self.stochastic_depth(self.block(input)) + input if self.use_res_connect else self.block(input)


class MBConv(_Block):
    """Widens the channels, filters each on its own, gates them, and narrows them again."""

    def __init__(
        self, cnf: MBConvConfig, stochastic_depth_prob: float, norm_layer: Layer, se_layer: Layer = SqueezeExcitation
    ) -> None:
        unit, inputs = _unit(norm_layer), cnf.input_channels
        wide = cnf.adjust_channels(inputs, cnf.expand_ratio)
        layers = [
            *([] if wide == inputs else [unit(inputs, wide, 1)]),
            unit(wide, wide, cnf.kernel, cnf.stride, groups=wide),
            se_layer(wide, max(1, inputs // 4), activation=partial(nn.SiLU, inplace=True)),
            unit(wide, cnf.out_channels, 1, activation_layer=None),
        ]
        super().__init__(cnf, stochastic_depth_prob, layers)


class FusedMBConv(_Block):
    """Widens and filters in one full convolution, and narrows again."""

    def __init__(self, cnf: FusedMBConvConfig, stochastic_depth_prob: float, norm_layer: Layer) -> None:
        unit, inputs = _unit(norm_layer), cnf.input_channels
        wide = cnf.adjust_channels(inputs, cnf.expand_ratio)
        layers = [unit(inputs, cnf.out_channels if wide == inputs else wide, cnf.kernel, cnf.stride)]
        if wide != inputs:
            layers.append(unit(wide, cnf.out_channels, 1, activation_layer=None))
        super().__init__(cnf, stochastic_depth_prob, layers)


def _by_outputs(weight: Tensor) -> None:
    bound = 1 / math.sqrt(len(weight))
    nn.init.uniform_(weight, -bound, bound)


class EfficientNet(nn.Module):
    """A stem and a stage for each setting. A block is the likelier to be dropped the later it comes."""

    def __init__(
        self,
        inverted_residual_setting: Sequence[_MBConvConfig],
        dropout: float,
        stochastic_depth_prob: float = 0.2,
        num_classes: int = 1000,
        norm_layer: Layer | None = None,
        last_channel: int | None = None,
    ) -> None:
        super().__init__()
        stages, norm = inverted_residual_setting, norm_layer or nn.BatchNorm2d
        require_settings(stages, _MBConvConfig)
        self.features = nn.Sequential(_unit(norm)(3, stages[0].input_channels, 3, 2))
        total = sum(stage.num_layers for stage in stages)
        chances = (stochastic_depth_prob * number / total for number in range(total))
        for stage in stages:
            settings = [copy.copy(stage) for _ in range(stage.num_layers)]
            for later in settings[1:]:
                later.input_channels, later.stride = stage.out_channels, 1
            self.features.append(nn.Sequential(*(stage.block(each, next(chances), norm) for each in settings)))
        width = 4 * stages[-1].out_channels if last_channel is None else last_channel
        self.features.append(_unit(norm)(stages[-1].out_channels, width, 1))
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(nn.Dropout(dropout, inplace=True), nn.Linear(width, num_classes))
        initialize(self, by_fan_out, _by_outputs)
        reset_norms(self)

    def _forward_impl(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)


_FAMILY = Family(__name__)
# Each stage's expansion, kernel and stride. V2's first three stages are fused.
_V1_STAGES = (1, 3, 1), (6, 3, 2), (6, 5, 2), (6, 3, 2), (6, 5, 1), (6, 5, 2), (6, 3, 1)
_V2_STAGES = (1, 3, 1), (4, 3, 2), (4, 3, 2), (4, 3, 2), (6, 3, 1), (6, 3, 2), (6, 3, 1)
_B0_WIDTHS, _B0_DEPTHS = (32, 16, 24, 40, 80, 112, 192, 320), (1, 2, 2, 3, 3, 4, 1)
_SLOW_NORM = partial(nn.BatchNorm2d, eps=0.001, momentum=0.01)


def _v1(title: str, width: float, depth: float, dropout: float, norm: Layer | None = None) -> Variant[EfficientNet]:
    rows = zip(_V1_STAGES, _B0_WIDTHS, _B0_WIDTHS[1:], _B0_DEPTHS, strict=False)
    stages = [MBConvConfig(*stage, inputs, outputs, count, width, depth) for stage, inputs, outputs, count in rows]
    return _FAMILY.classifier(title, partial(EfficientNet, stages, dropout=dropout, norm_layer=norm))


def _v2(title: str, widths: Sequence[int], depths: Sequence[int], dropout: float) -> Variant[EfficientNet]:
    kinds: list[Any] = [FusedMBConvConfig] * 3 + [MBConvConfig] * 4
    rows = zip(kinds, _V2_STAGES, [widths[0], *widths], widths, depths, strict=False)
    stages = [kind(*stage, *sizes) for kind, stage, *sizes in rows]
    norm = partial(nn.BatchNorm2d, eps=0.001)
    return _FAMILY.classifier(title, partial(EfficientNet, stages, dropout=dropout, norm_layer=norm, last_channel=1280))


EfficientNet_B0_Weights, efficientnet_b0 = _v1("EfficientNet_B0", 1.0, 1.0, 0.2)
EfficientNet_B1_Weights, efficientnet_b1 = _v1("EfficientNet_B1", 1.0, 1.1, 0.2)
EfficientNet_B2_Weights, efficientnet_b2 = _v1("EfficientNet_B2", 1.1, 1.2, 0.3)
EfficientNet_B3_Weights, efficientnet_b3 = _v1("EfficientNet_B3", 1.2, 1.4, 0.3)
EfficientNet_B4_Weights, efficientnet_b4 = _v1("EfficientNet_B4", 1.4, 1.8, 0.4)
EfficientNet_B5_Weights, efficientnet_b5 = _v1("EfficientNet_B5", 1.6, 2.2, 0.4, _SLOW_NORM)
EfficientNet_B6_Weights, efficientnet_b6 = _v1("EfficientNet_B6", 1.8, 2.6, 0.5, _SLOW_NORM)
EfficientNet_B7_Weights, efficientnet_b7 = _v1("EfficientNet_B7", 2.0, 3.1, 0.5, _SLOW_NORM)
EfficientNet_V2_S_Weights, efficientnet_v2_s = _v2(
    "EfficientNet_V2_S", (24, 48, 64, 128, 160, 256), (2, 4, 4, 6, 9, 15), 0.2
)
EfficientNet_V2_M_Weights, efficientnet_v2_m = _v2(
    "EfficientNet_V2_M", (24, 48, 80, 160, 176, 304, 512), (3, 5, 5, 7, 14, 18, 5), 0.3
)
EfficientNet_V2_L_Weights, efficientnet_v2_l = _v2(
    "EfficientNet_V2_L", (32, 64, 96, 192, 224, 384, 640), (4, 7, 7, 10, 19, 25, 7), 0.4
)

__all__ = ["EfficientNet"]
__all__ += _FAMILY.names
