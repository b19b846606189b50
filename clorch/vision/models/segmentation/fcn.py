"""Fully convolutional networks (Long et al., 2014)."""

from __future__ import annotations

from clorch import nn
from clorch.vision.models._family import Family
from clorch.vision.models._weights import SEGMENTATION
from clorch.vision.models.segmentation._utils import RESNET50, RESNET101, _SimpleSegmentationModel, variant


class FCN(_SimpleSegmentationModel):
    """A dilated backbone under an `FCNHead`."""


class FCNHead(nn.Sequential):
    """A 3x3 convolution to a quarter of the width, and a 1x1 convolution to `channels` scores."""

    def __init__(self, in_channels: int, channels: int) -> None:
        narrow = in_channels // 4
        filtered = nn.Conv2d(in_channels, narrow, 3, padding=1, bias=False), nn.BatchNorm2d(narrow), nn.ReLU()
        super().__init__(*filtered, nn.Dropout(0.1), nn.Conv2d(narrow, channels, 1))


_FAMILY = Family(__name__, SEGMENTATION)
FCN_ResNet50_Weights, fcn_resnet50 = variant(_FAMILY, "FCN_ResNet50", RESNET50, FCN, FCNHead, FCNHead)
FCN_ResNet101_Weights, fcn_resnet101 = variant(_FAMILY, "FCN_ResNet101", RESNET101, FCN, FCNHead, FCNHead)

__all__ = ["FCN"]
__all__ += _FAMILY.names
