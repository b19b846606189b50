"""ConvNeXt (Liu et al., 2022)."""

from __future__ import annotations

import dataclasses
from collections.abc import Sequence
from functools import partial
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import ones
from clorch.vision.models._family import Family, Variant
from clorch.vision.models._initialization import initialize
from clorch.vision.models._utils import require_settings
from clorch.vision.ops.misc import Conv2dNormActivation, Layer, Permute
from clorch.vision.ops.stochastic_depth import StochasticDepth


class LayerNorm2d(nn.LayerNorm):
    """Normalizes each pixel of [N, C, H, W] over its channels."""

    def forward(self, x: Tensor) -> Tensor:
        return super().forward(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class CNBlock(nn.Module):
    """A 7x7 filter for each channel and then an MLP for each pixel, scaled and added to the input."""

    def __init__(
        self, dim: int, layer_scale: float, stochastic_depth_prob: float, norm_layer: Layer | None = None
    ) -> None:
        super().__init__()
        self.block = nn.Sequential(
            nn.Conv2d(dim, dim, 7, padding=3, groups=dim),
            Permute([0, 2, 3, 1]),
            nn.LayerNorm(dim, eps=1e-6) if norm_layer is None else norm_layer(dim),
            nn.Linear(dim, 4 * dim),
            nn.GELU(),
            nn.Linear(4 * dim, dim),
            Permute([0, 3, 1, 2]),
        )
        self.layer_scale = nn.Parameter(ones(dim, 1, 1) * layer_scale)
        self.stochastic_depth = StochasticDepth(stochastic_depth_prob, "row")

    def forward(self, input: Tensor) -> Tensor:
        return self.stochastic_depth(self.layer_scale * self.block(input)) + input


@dataclasses.dataclass(eq=False)
class CNBlockConfig:
    """A stage. Unless `out_channels` is None, it ends by halving the size."""

    input_channels: int
    out_channels: int | None
    num_layers: int


class ConvNeXt(nn.Module):
    """Patches of 4x4, and a stage for each setting. A block is the likelier to be dropped the later it comes."""

    def __init__(
        self,
        block_setting: Sequence[CNBlockConfig],
        stochastic_depth_prob: float = 0.0,
        layer_scale: float = 1e-6,
        num_classes: int = 1000,
        block: Layer | None = None,
        norm_layer: Layer | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__()
        require_settings(block_setting, CNBlockConfig)
        block, norm = block or CNBlock, norm_layer or partial(LayerNorm2d, eps=1e-6)
        width = block_setting[0].input_channels
        stem = Conv2dNormActivation(3, width, 4, 4, 0, norm_layer=norm, activation_layer=None, bias=True)
        self.features = nn.Sequential(stem)
        total = sum(stage.num_layers for stage in block_setting)
        chances = (stochastic_depth_prob * number / max(total - 1, 1) for number in range(total))
        for stage in block_setting:
            width = stage.input_channels
            self.features.append(
                nn.Sequential(*(block(width, layer_scale, next(chances)) for _ in range(stage.num_layers)))
            )
            if stage.out_channels is not None:
                self.features.append(nn.Sequential(norm(width), nn.Conv2d(width, stage.out_channels, 2, stride=2)))
                width = stage.out_channels
        self.avgpool = nn.AdaptiveAvgPool2d(1)
        self.classifier = nn.Sequential(norm(width), nn.Flatten(1), nn.Linear(width, num_classes))
        draw = partial(nn.init.trunc_normal_, std=0.02)
        initialize(self, draw, draw)

    def _forward_impl(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)


_FAMILY = Family(__name__)


def _variant(title: str, width: int, third_depth: int, stochastic_depth_prob: float) -> Variant[ConvNeXt]:
    widths = [width << stage for stage in range(4)]
    stages = list(map(CNBlockConfig, widths, [*widths[1:], None], (3, 3, third_depth, 3)))
    return _FAMILY.classifier(title, partial(ConvNeXt, stages, stochastic_depth_prob=stochastic_depth_prob))


ConvNeXt_Tiny_Weights, convnext_tiny = _variant("ConvNeXt_Tiny", 96, 9, 0.1)
ConvNeXt_Small_Weights, convnext_small = _variant("ConvNeXt_Small", 96, 27, 0.4)
ConvNeXt_Base_Weights, convnext_base = _variant("ConvNeXt_Base", 128, 27, 0.5)
ConvNeXt_Large_Weights, convnext_large = _variant("ConvNeXt_Large", 192, 27, 0.5)

__all__ = ["ConvNeXt"]
__all__ += _FAMILY.names
