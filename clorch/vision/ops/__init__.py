"""Boxes, regions of interest, detectors' losses, and the layers that image models share."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch.vision.ops import boxes
from clorch.vision.ops.boxes import *
from clorch.vision.ops.ciou_loss import complete_box_iou_loss
from clorch.vision.ops.diou_loss import distance_box_iou_loss
from clorch.vision.ops.drop_block import DropBlock2d, DropBlock3d, drop_block2d, drop_block3d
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
from clorch.vision.ops.stochastic_depth import StochasticDepth, stochastic_depth

__getattr__ = _missing_names(__name__)
