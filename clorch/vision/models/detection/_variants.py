"""The arguments that every detector's builder takes, and the backbones that they choose."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeVar

from clorch import nn
from clorch.vision.models._api import get_model_weights
from clorch.vision.models._family import Family, Variant, class_count, loaded
from clorch.vision.models.detection import backbone_utils
from clorch.vision.models.detection._utils import overwrite_eps
from clorch.vision.models.mobilenetv3 import mobilenet_v3_large
from clorch.vision.models.resnet import resnet50
from clorch.vision.ops.misc import FrozenBatchNorm2d

_Model = TypeVar("_Model", bound=nn.Module)
_COCO_CLASSES, _USUALLY_TRAINED_STAGES = 91, 3


class Backbone(NamedTuple):
    """A classifier, its number of stages, and what puts a pyramid on it."""

    build: Callable[..., nn.Module]
    stages: int
    extract: Callable[..., nn.Module]
    # The second recipe trains from scratch, and so keeps ordinary batch norms.
    is_fine_tuned: bool = True
    # What the frozen batch norms had when the detector's published weights were trained.
    published_eps: float = 1e-5


RESNET50 = Backbone(resnet50, 5, backbone_utils._resnet_fpn_extractor, published_eps=0.0)
RESNET50_V2 = Backbone(resnet50, 5, partial(RESNET50.extract, norm_layer=nn.BatchNorm2d), is_fine_tuned=False)
MOBILENET = Backbone(mobilenet_v3_large, 6, partial(backbone_utils._mobilenet_extractor, fpn=True))


def variant(family: Family, title: str, backbone: Backbone, make: Callable[..., _Model]) -> Variant[_Model]:
    """`make` gets the pyramid, the number of classes and the caller's other options."""
    published, backbone_weights = family.weights(title), get_model_weights(backbone.build)
    usual = backbone_weights["IMAGENET1K_V1"]

    def build(
        *,
        weights: Any = None,
        progress: bool = True,
        num_classes: int | None = None,
        weights_backbone: Any = usual if backbone.is_fine_tuned else None,
        trainable_backbone_layers: int | None = None,
        **kwargs: Any,
    ) -> _Model:
        chosen, start = published.verify(weights), backbone_weights.verify(weights_backbone)
        classes, is_trained = class_count(chosen, num_classes, _COCO_CLASSES), (chosen, start) != (None, None)
        trainable = backbone_utils._validate_trainable_layers(
            is_trained, trainable_backbone_layers, backbone.stages, _USUALLY_TRAINED_STAGES
        )
        norm = FrozenBatchNorm2d if is_trained and backbone.is_fine_tuned else nn.BatchNorm2d
        body = backbone.build(weights=start if chosen is None else None, progress=progress, norm_layer=norm)
        model = loaded(make(backbone.extract(body, trainable_layers=trainable), classes, **kwargs), chosen, progress)
        if chosen is not None:
            overwrite_eps(model, backbone.published_eps)
        return model

    return family.publish(published, build, usual)
