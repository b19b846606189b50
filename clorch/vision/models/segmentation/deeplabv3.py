"""DeepLab v3 (Chen et al., 2017)."""

from __future__ import annotations

from collections.abc import Sequence

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.nn import functional as F
from clorch.vision.models._family import Family, Variant
from clorch.vision.models._weights import SEGMENTATION
from clorch.vision.models.segmentation import _utils
from clorch.vision.models.segmentation.fcn import FCNHead


def _unit(inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> list[nn.Module]:
    convolution = nn.Conv2d(inputs, outputs, kernel, 1, kernel // 2 * dilation, dilation, bias=False)
    return [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]


class DeepLabV3(_utils._SimpleSegmentationModel):
    """A dilated backbone under a `DeepLabHead`."""


class ASPPConv(nn.Sequential):
    """The branch for one rate."""

    def __init__(self, in_channels: int, out_channels: int, dilation: int) -> None:
        super().__init__(*_unit(in_channels, out_channels, 3, dilation))


class ASPPPooling(nn.Sequential):
    """The branch that sees the whole image's mean."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(nn.AdaptiveAvgPool2d(1), *_unit(in_channels, out_channels))

    def forward(self, x: Tensor) -> Tensor:
        size = x.shape[-2:]
        return F.interpolate(super().forward(x), size, mode="bilinear", align_corners=False)


class ASPP(nn.Module):
    """Atrous spatial pyramid pooling: convolutions at several dilations, side by side."""

    def __init__(self, in_channels: int, atrous_rates: Sequence[int], out_channels: int = 256) -> None:
        super().__init__()
        self.convs = nn.ModuleList([nn.Sequential(*_unit(in_channels, out_channels))])
        self.convs.extend([ASPPConv(in_channels, out_channels, rate) for rate in atrous_rates])
        self.convs.append(ASPPPooling(in_channels, out_channels))
        self.project = nn.Sequential(*_unit(len(self.convs) * out_channels, out_channels), nn.Dropout(0.5))

    def forward(self, x: Tensor) -> Tensor:
        return self.project(cat([branch(x) for branch in self.convs], 1))


class DeepLabHead(nn.Sequential):
    """`ASPP`, a 3x3 convolution, and the scores."""

    def __init__(self, in_channels: int, num_classes: int, atrous_rates: Sequence[int] = (12, 24, 36)) -> None:
        super().__init__(ASPP(in_channels, atrous_rates), *_unit(256, 256, 3), nn.Conv2d(256, num_classes, 1))


_FAMILY = Family(__name__, SEGMENTATION)


def _variant(name: str, backbone: _utils.Backbone) -> Variant[DeepLabV3]:
    return _utils.variant(_FAMILY, f"DeepLabV3_{name}", backbone, DeepLabV3, DeepLabHead, FCNHead)


DeepLabV3_ResNet50_Weights, deeplabv3_resnet50 = _variant("ResNet50", _utils.RESNET50)
DeepLabV3_ResNet101_Weights, deeplabv3_resnet101 = _variant("ResNet101", _utils.RESNET101)
DeepLabV3_MobileNet_V3_Large_Weights, deeplabv3_mobilenet_v3_large = _variant("MobileNet_V3_Large", _utils.MOBILENET)

__all__ = ["DeepLabV3"]
__all__ += _FAMILY.names
