"""MobileNet V2 (Sandler et al., 2018)."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.nn import functional as F
from clorch.vision.models._family import Family
from clorch.vision.models._initialization import by_fan_out, initialize, reset_norms, small_normal
from clorch.vision.models._utils import _make_divisible
from clorch.vision.ops.misc import Conv2dNormActivation, Layer

# Each stage's expansion, width, depth and stride.
_STAGES = (1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)


class InvertedResidual(nn.Module):
    """Widens the channels, filters each on its own, and narrows them again."""

    def __init__(self, inp: int, oup: int, stride: int, expand_ratio: float, norm_layer: Layer | None = None) -> None:
        super().__init__()
        if stride not in (1, 2):
            raise ValueError(f"stride must be 1 or 2, but got {stride}")
        norm, wide = norm_layer or nn.BatchNorm2d, round(inp * expand_ratio)
        unit = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.ReLU6)
        self.conv = nn.Sequential(*([] if expand_ratio == 1 else [unit(inp, wide, 1)]))
        self.conv.extend([unit(wide, wide, stride=stride, groups=wide), nn.Conv2d(wide, oup, 1, bias=False), norm(oup)])
        self.stride, self.out_channels, self._is_cn = stride, oup, stride > 1
        self.use_res_connect = stride == 1 and inp == oup

    def forward(self, x: Tensor) -> Tensor:
        return x + self.conv(x) if self.use_res_connect else self.conv(x)


class MobileNetV2(nn.Module):
    """Each row of `inverted_residual_setting` gives a stage's expansion, width, depth and stride."""

    def __init__(
        self,
        num_classes: int = 1000,
        width_mult: float = 1.0,
        inverted_residual_setting: Sequence[Sequence[int]] | None = None,
        round_nearest: int = 8,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        stages = _STAGES if inverted_residual_setting is None else inverted_residual_setting
        if not stages or len(stages[0]) != 4:
            raise ValueError(f"inverted_residual_setting needs rows of 4 numbers, but got {stages}")
        block, norm = block or InvertedResidual, norm_layer or nn.BatchNorm2d
        unit = partial(Conv2dNormActivation, norm_layer=norm, activation_layer=nn.ReLU6)
        channels = _make_divisible(32 * width_mult, round_nearest)
        self.last_channel = _make_divisible(1280 * max(1.0, width_mult), round_nearest)
        self.features = nn.Sequential(unit(3, channels, stride=2))
        for expansion, width, depth, stride in stages:
            for done in range(depth):
                inputs, channels = channels, _make_divisible(width * width_mult, round_nearest)
                self.features.append(
                    block(inputs, channels, 1 if done else stride, expand_ratio=expansion, norm_layer=norm)
                )
        self.features.append(unit(channels, self.last_channel, 1))
        self.classifier = nn.Sequential(nn.Dropout(dropout), nn.Linear(self.last_channel, num_classes))
        initialize(self, by_fan_out, small_normal)
        reset_norms(self)

    def _forward_impl(self, x: Tensor) -> Tensor:
        return self.classifier(F.adaptive_avg_pool2d(self.features(x), (1, 1)).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)


MobileNet_V2_Weights, mobilenet_v2 = Family(__name__).classifier("MobileNet_V2", MobileNetV2)

__all__ = ["MobileNetV2", "MobileNet_V2_Weights", "mobilenet_v2"]
