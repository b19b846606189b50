"""Mask R-CNN (He et al., 2017)."""

from __future__ import annotations

import itertools
from collections import OrderedDict
from collections.abc import Sequence
from typing import Any

from clorch import nn
from clorch.vision.models._family import Family
from clorch.vision.models._initialization import by_fan_out, initialize
from clorch.vision.models._weights import DETECTION
from clorch.vision.models.detection._variants import RESNET50, RESNET50_V2, variant
from clorch.vision.models.detection.faster_rcnn import FasterRCNN, deeper_heads, pyramid_pool, require_kind
from clorch.vision.ops._utils import respell
from clorch.vision.ops.misc import Conv2dNormActivation, Layer
from clorch.vision.ops.poolers import MultiScaleRoIAlign

_WIDTH, _DEPTH = 256, 4


class MaskRCNNHeads(nn.Sequential):
    """A 3x3 convolution for each width in `layers`."""

    _version = 2

    def __init__(self, in_channels: int, layers: Sequence[int], dilation: int, norm_layer: Layer | None = None) -> None:
        widths = itertools.pairwise([in_channels, *layers])
        super().__init__(*(Conv2dNormActivation(*pair, dilation=dilation, norm_layer=norm_layer) for pair in widths))
        initialize(self, by_fan_out)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        for number in range(len(self)):
            respell(state_dict, prefix, rf"mask_fcn{number + 1}\.(\w+)", rf"{number}.0.\1")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


class MaskRCNNPredictor(nn.Sequential):
    """Doubles the size, and gives a map of logits for each class."""

    def __init__(self, in_channels: int, dim_reduced: int, num_classes: int) -> None:
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv5_mask=nn.ConvTranspose2d(in_channels, dim_reduced, 2, 2),
            relu=nn.ReLU(inplace=True),
            mask_fcn_logits=nn.Conv2d(dim_reduced, num_classes, 1),
        )
        super().__init__(layers)
        by_fan_out(self.conv5_mask.weight)
        by_fan_out(self.mask_fcn_logits.weight)


class MaskRCNN(FasterRCNN):
    """A `FasterRCNN`, with the same options, whose targets and detections also have "masks"."""

    def __init__(
        self,
        backbone: nn.Module,
        num_classes: int | None = None,
        *args: Any,
        mask_roi_pool: MultiScaleRoIAlign | None = None,
        mask_head: nn.Module | None = None,
        mask_predictor: nn.Module | None = None,
        **kwargs: Any,
    ) -> None:
        require_kind("mask_roi_pool", mask_roi_pool, MultiScaleRoIAlign)
        if (num_classes is None) == (mask_predictor is None):
            raise ValueError("Give either num_classes or mask_predictor, and not both")
        # These draw their weights before the box heads do.
        head = MaskRCNNHeads(backbone.out_channels, [_WIDTH] * _DEPTH, 1) if mask_head is None else mask_head
        predictor = mask_predictor if num_classes is None else MaskRCNNPredictor(_WIDTH, _WIDTH, num_classes)
        super().__init__(backbone, num_classes, *args, **kwargs)
        self.roi_heads.mask_roi_pool = mask_roi_pool or pyramid_pool(14)
        self.roi_heads.mask_head, self.roi_heads.mask_predictor = head, predictor


def _second_version(backbone: nn.Module, num_classes: int, **options: Any) -> MaskRCNN:
    heads = deeper_heads(backbone.out_channels)
    heads["mask_head"] = MaskRCNNHeads(backbone.out_channels, [_WIDTH] * _DEPTH, 1, nn.BatchNorm2d)
    return MaskRCNN(backbone, num_classes, **heads, **options)


_FAMILY = Family(__name__, DETECTION)
MaskRCNN_ResNet50_FPN_Weights, maskrcnn_resnet50_fpn = variant(_FAMILY, "MaskRCNN_ResNet50_FPN", RESNET50, MaskRCNN)
MaskRCNN_ResNet50_FPN_V2_Weights, maskrcnn_resnet50_fpn_v2 = variant(
    _FAMILY, "MaskRCNN_ResNet50_FPN_V2", RESNET50_V2, _second_version
)

__all__ = ["MaskRCNN"]
__all__ += _FAMILY.names
