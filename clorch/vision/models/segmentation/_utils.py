"""What the segmentation models share: a backbone under one or two heads, and the builders' arguments."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.nn import functional as F
from clorch.vision.models._api import get_model_weights
from clorch.vision.models._family import Family, Variant, class_count, loaded
from clorch.vision.models._utils import IntermediateLayerGetter, _ovewrite_value_param
from clorch.vision.models.mobilenetv3 import mobilenet_v3_large
from clorch.vision.models.resnet import resnet50, resnet101

_Model = TypeVar("_Model", bound=nn.Module)
_VOC_CLASSES = 21


class _SimpleSegmentationModel(nn.Module):
    """Scores each pixel from the backbone's map "out", and with an `aux_classifier` from its map "aux" too."""

    def __init__(self, backbone: nn.Module, classifier: nn.Module, aux_classifier: nn.Module | None = None) -> None:
        super().__init__()
        self.backbone, self.classifier, self.aux_classifier = backbone, classifier, aux_classifier

    def forward(self, x: Tensor) -> OrderedDict[str, Tensor]:
        size, features, scores = x.shape[-2:], self.backbone(x), OrderedDict()
        for name, head in ("out", self.classifier), ("aux", self.aux_classifier):
            if head is not None:
                scores[name] = F.interpolate(head(features[name]), size, mode="bilinear", align_corners=False)
        return scores


class Backbone(NamedTuple):
    """A classifier, the options that dilate it, the part that is kept, and the layers and widths that heads read."""

    build: Callable[..., nn.Module]
    options: dict[str, Any]
    part: str
    out: tuple[str, int]
    aux: tuple[str, int]


RESNET50 = Backbone(
    resnet50, {"replace_stride_with_dilation": [False, True, True]}, "", ("layer4", 2048), ("layer3", 1024)
)
RESNET101 = RESNET50._replace(build=resnet101)
MOBILENET = Backbone(mobilenet_v3_large, {"dilated": True}, "features", ("16", 960), ("4", 40))


def variant(
    family: Family,
    title: str,
    backbone: Backbone,
    kind: Callable[..., _Model],
    head: Callable[[int, int], nn.Module],
    aux_head: Callable[[int, int], nn.Module],
) -> Variant[_Model]:
    published, backbone_weights = family.weights(title), get_model_weights(backbone.build)
    usual = backbone_weights["IMAGENET1K_V1"]

    def build(
        *,
        weights: Any = None,
        progress: bool = True,
        num_classes: int | None = None,
        aux_loss: bool | None = None,
        weights_backbone: Any = usual,
        **kwargs: Any,
    ) -> _Model:
        if kwargs:  # torchvision takes any, and uses none.
            warnings.warn(f"{title} has no use for the arguments {list(kwargs)}", stacklevel=3)
        chosen, start = published.verify(weights), backbone_weights.verify(weights_backbone)
        classes = class_count(chosen, num_classes, _VOC_CLASSES)
        if chosen is not None:
            start, aux_loss = None, _ovewrite_value_param("aux_loss", aux_loss, True)
        body = backbone.build(weights=start, progress=progress, **backbone.options).get_submodule(backbone.part)
        layers = {backbone.out[0]: "out"} | ({backbone.aux[0]: "aux"} if aux_loss else {})
        auxiliary = aux_head(backbone.aux[1], classes) if aux_loss else None
        model = kind(IntermediateLayerGetter(body, layers), head(backbone.out[1], classes), auxiliary)
        return loaded(model, chosen, progress)

    return family.publish(published, build, usual)
