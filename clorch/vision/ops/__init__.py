"""Boxes, regions of interest, detectors' losses, and the layers that image models share."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.ops import boxes
from clorch.vision.ops.boxes import *
from clorch.vision.ops.ciou_loss import complete_box_iou_loss
from clorch.vision.ops.deform_conv import DeformConv2d, deform_conv2d
from clorch.vision.ops.diou_loss import distance_box_iou_loss
from clorch.vision.ops.drop_block import DropBlock2d, DropBlock3d, drop_block2d, drop_block3d
from clorch.vision.ops.feature_pyramid_network import FeaturePyramidNetwork
from clorch.vision.ops.focal_loss import sigmoid_focal_loss
from clorch.vision.ops.giou_loss import generalized_box_iou_loss
from clorch.vision.ops.misc import (
    MLP,
    Conv2dNormActivation,
    Conv3dNormActivation,
    FrozenBatchNorm2d,
    Permute,
    SqueezeExcitation,
)
from clorch.vision.ops.poolers import MultiScaleRoIAlign
from clorch.vision.ops.ps_roi_align import PSRoIAlign, ps_roi_align
from clorch.vision.ops.ps_roi_pool import PSRoIPool, ps_roi_pool
from clorch.vision.ops.roi_align import RoIAlign, roi_align
from clorch.vision.ops.roi_pool import RoIPool, roi_pool
from clorch.vision.ops.stochastic_depth import StochasticDepth, stochastic_depth

__all__ = ["MLP", "Conv2dNormActivation", "Conv3dNormActivation", "FrozenBatchNorm2d", "Permute", "SqueezeExcitation"]
__all__ += ["DeformConv2d", "FeaturePyramidNetwork", "MultiScaleRoIAlign", "deform_conv2d"]
__all__ += ["DropBlock2d", "DropBlock3d", "StochasticDepth", "drop_block2d", "drop_block3d", "stochastic_depth"]
__all__ += ["PSRoIAlign", "PSRoIPool", "RoIAlign", "RoIPool", "ps_roi_align", "ps_roi_pool", "roi_align", "roi_pool"]
__all__ += ["complete_box_iou_loss", "distance_box_iou_loss", "generalized_box_iou_loss", "sigmoid_focal_loss"]
__all__ += boxes.__all__

__getattr__ = _missing_names(__name__)
