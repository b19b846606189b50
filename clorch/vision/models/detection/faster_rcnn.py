"""Faster R-CNN (Ren et al., 2015). The "v2" variant has the deeper heads of Li et al. (2021)."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from functools import partial
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models._family import Family
from clorch.vision.models._initialization import by_fan_out, initialize
from clorch.vision.models._weights import DETECTION
from clorch.vision.models.detection._variants import MOBILENET, RESNET50, RESNET50_V2, variant
from clorch.vision.models.detection.anchor_utils import AnchorGenerator
from clorch.vision.models.detection.generalized_rcnn import GeneralizedRCNN
from clorch.vision.models.detection.roi_heads import RoIHeads
from clorch.vision.models.detection.rpn import RegionProposalNetwork, RPNHead
from clorch.vision.models.detection.transform import GeneralizedRCNNTransform
from clorch.vision.ops.misc import Conv2dNormActivation, Layer
from clorch.vision.ops.poolers import MultiScaleRoIAlign

_ANCHOR_SIZES, _ANCHOR_RATIOS = (32, 64, 128, 256, 512), (0.5, 1.0, 2.0)
_HEAD_WIDTH = 1024


class TwoMLPHead(nn.Module):
    """Two linear layers over each box's pooled features."""

    def __init__(self, in_channels: int, representation_size: int) -> None:
        super().__init__()
        self.fc6 = nn.Linear(in_channels, representation_size)
        self.fc7 = nn.Linear(representation_size, representation_size)

    def forward(self, x: Tensor) -> Tensor:
        return self.fc7(self.fc6(x.flatten(1)).relu()).relu()


class FastRCNNConvFCHead(nn.Sequential):
    """Convolutions and then linear layers of the given widths, for pooled features of `input_size`."""

    def __init__(
        self,
        input_size: Sequence[int],
        conv_layers: Sequence[int],
        fc_layers: Sequence[int],
        norm_layer: Layer | None = None,
    ) -> None:
        channels, height, width = input_size
        widths = [channels, *conv_layers]
        super().__init__(*(Conv2dNormActivation(*pair, norm_layer=norm_layer) for pair in itertools.pairwise(widths)))
        self.append(nn.Flatten())
        for pair in itertools.pairwise([widths[-1] * height * width, *fc_layers]):
            self.extend([nn.Linear(*pair), nn.ReLU(inplace=True)])
        initialize(self, by_fan_out)


class FastRCNNPredictor(nn.Module):
    """A logit and a change of box for each class, the background included."""

    def __init__(self, in_channels: int, num_classes: int) -> None:
        super().__init__()
        self.cls_score, self.bbox_pred = nn.Linear(in_channels, num_classes), nn.Linear(in_channels, num_classes * 4)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if x.ndim == 4 and x.shape[2:] != (1, 1):
            raise AssertionError(f"Expected features that are pooled to 1 x 1, but got {list(x.shape)}")
        x = x.flatten(1)
        return self.cls_score(x), self.bbox_pred(x)


def _default_anchorgen() -> AnchorGenerator:
    return AnchorGenerator(_ANCHOR_SIZES, _ANCHOR_RATIOS)


def pyramid_pool(size: int) -> MultiScaleRoIAlign:
    return MultiScaleRoIAlign(["0", "1", "2", "3"], size, sampling_ratio=2)


def require_kind(name: str, given: object, kind: type) -> None:
    if given is not None and not isinstance(given, kind):
        raise TypeError(f"{name} must be a {kind.__name__} or None, not {type(given).__name__}")


class FasterRCNN(GeneralizedRCNN):
    """A detector on `backbone`, which has `out_channels` and returns a map or a dict of them.

    Images are [C, H, W] from 0 to 1. A target has "boxes" and "labels", and a detection also has "scores".
    `num_classes` counts the background, which is class 0.
    """

    def __init__(
        self,
        backbone: nn.Module,
        num_classes: int | None = None,
        min_size: int | Sequence[int] = 800,
        max_size: int = 1333,
        image_mean: Sequence[float] | None = None,
        image_std: Sequence[float] | None = None,
        rpn_anchor_generator: AnchorGenerator | None = None,
        rpn_head: nn.Module | None = None,
        rpn_pre_nms_top_n_train: int = 2000,
        rpn_pre_nms_top_n_test: int = 1000,
        rpn_post_nms_top_n_train: int = 2000,
        rpn_post_nms_top_n_test: int = 1000,
        rpn_nms_thresh: float = 0.7,
        rpn_fg_iou_thresh: float = 0.7,
        rpn_bg_iou_thresh: float = 0.3,
        rpn_batch_size_per_image: int = 256,
        rpn_positive_fraction: float = 0.5,
        rpn_score_thresh: float = 0.0,
        box_roi_pool: MultiScaleRoIAlign | None = None,
        box_head: nn.Module | None = None,
        box_predictor: nn.Module | None = None,
        box_score_thresh: float = 0.05,
        box_nms_thresh: float = 0.5,
        box_detections_per_img: int = 100,
        box_fg_iou_thresh: float = 0.5,
        box_bg_iou_thresh: float = 0.5,
        box_batch_size_per_image: int = 512,
        box_positive_fraction: float = 0.25,
        bbox_reg_weights: Sequence[float] | None = None,
        **kwargs: Any,
    ) -> None:
        if not hasattr(backbone, "out_channels"):
            raise ValueError("The backbone needs an attribute out_channels, which is the width of all its maps")
        require_kind("rpn_anchor_generator", rpn_anchor_generator, AnchorGenerator)
        require_kind("box_roi_pool", box_roi_pool, MultiScaleRoIAlign)
        if (num_classes is None) == (box_predictor is None):
            raise ValueError("Give either num_classes or box_predictor, and not both")
        anchors, pool = rpn_anchor_generator or _default_anchorgen(), box_roi_pool or pyramid_pool(7)
        rpn = RegionProposalNetwork(
            anchors,
            RPNHead(backbone.out_channels, anchors.num_anchors_per_location()[0]) if rpn_head is None else rpn_head,
            *(rpn_fg_iou_thresh, rpn_bg_iou_thresh, rpn_batch_size_per_image, rpn_positive_fraction),
            {"training": rpn_pre_nms_top_n_train, "testing": rpn_pre_nms_top_n_test},
            {"training": rpn_post_nms_top_n_train, "testing": rpn_post_nms_top_n_test},
            *(rpn_nms_thresh, rpn_score_thresh),
        )
        roi_heads = RoIHeads(
            pool,
            TwoMLPHead(backbone.out_channels * pool.output_size[0] ** 2, _HEAD_WIDTH) if box_head is None else box_head,
            FastRCNNPredictor(_HEAD_WIDTH, num_classes or 0) if box_predictor is None else box_predictor,
            *(box_fg_iou_thresh, box_bg_iou_thresh, box_batch_size_per_image, box_positive_fraction, bbox_reg_weights),
            *(box_score_thresh, box_nms_thresh, box_detections_per_img),
        )
        mean = [0.485, 0.456, 0.406] if image_mean is None else image_mean
        std = [0.229, 0.224, 0.225] if image_std is None else image_std
        super().__init__(backbone, rpn, roi_heads, GeneralizedRCNNTransform(min_size, max_size, mean, std, **kwargs))


def deeper_heads(channels: int) -> dict[str, Any]:
    return {
        "rpn_anchor_generator": _default_anchorgen(),
        "rpn_head": RPNHead(channels, len(_ANCHOR_RATIOS), conv_depth=2),
        "box_head": FastRCNNConvFCHead((channels, 7, 7), [256] * 4, [_HEAD_WIDTH], nn.BatchNorm2d),
    }


def _second_version(backbone: nn.Module, num_classes: int, **options: Any) -> FasterRCNN:
    return FasterRCNN(backbone, num_classes, **deeper_heads(backbone.out_channels), **options)


def _mobile(backbone: nn.Module, num_classes: int, **options: Any) -> FasterRCNN:
    anchors = AnchorGenerator((_ANCHOR_SIZES,) * 3, _ANCHOR_RATIOS)
    options.setdefault("rpn_score_thresh", 0.05)
    return FasterRCNN(backbone, num_classes, rpn_anchor_generator=anchors, **options)


_small_mobile = partial(_mobile, min_size=320, max_size=640, rpn_pre_nms_top_n_test=150, rpn_post_nms_top_n_test=150)

_FAMILY = Family(__name__, DETECTION)
FasterRCNN_ResNet50_FPN_Weights, fasterrcnn_resnet50_fpn = variant(
    _FAMILY, "FasterRCNN_ResNet50_FPN", RESNET50, FasterRCNN
)
FasterRCNN_ResNet50_FPN_V2_Weights, fasterrcnn_resnet50_fpn_v2 = variant(
    _FAMILY, "FasterRCNN_ResNet50_FPN_V2", RESNET50_V2, _second_version
)
FasterRCNN_MobileNet_V3_Large_FPN_Weights, fasterrcnn_mobilenet_v3_large_fpn = variant(
    _FAMILY, "FasterRCNN_MobileNet_V3_Large_FPN", MOBILENET, _mobile
)
FasterRCNN_MobileNet_V3_Large_320_FPN_Weights, fasterrcnn_mobilenet_v3_large_320_fpn = variant(
    _FAMILY, "FasterRCNN_MobileNet_V3_Large_320_FPN", MOBILENET, _small_mobile
)

__all__ = ["FasterRCNN"]
__all__ += _FAMILY.names
