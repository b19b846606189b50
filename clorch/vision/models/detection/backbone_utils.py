"""Turns classifiers into detectors' backbones."""

from __future__ import annotations

import warnings
from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models import mobilenet, resnet
from clorch.vision.models._api import get_model_weights
from clorch.vision.models._utils import IntermediateLayerGetter, handle_legacy_interface
from clorch.vision.ops.feature_pyramid_network import ExtraFPNBlock, FeaturePyramidNetwork, LastLevelMaxPool
from clorch.vision.ops.misc import FrozenBatchNorm2d, Layer

_PYRAMID_WIDTH = 256
# From the last stage back to the stem.
_RESNET_STAGES = ("layer4",), ("layer3",), ("layer2",), ("layer1",), ("conv1", "bn1")


class BackboneWithFPN(nn.Module):
    """A feature pyramid over the children of `backbone` that `return_layers` names."""

    def __init__(
        self,
        backbone: nn.Module,
        return_layers: Mapping[str, str],
        in_channels_list: Sequence[int],
        out_channels: int,
        extra_blocks: ExtraFPNBlock | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        self.body = IntermediateLayerGetter(backbone, return_layers)
        self.fpn = FeaturePyramidNetwork(in_channels_list, out_channels, extra_blocks or LastLevelMaxPool(), norm_layer)
        self.out_channels = out_channels

    def forward(self, x: Tensor) -> OrderedDict[str, Tensor]:
        return self.fpn(self.body(x))


def _require_within(name: str, values: Sequence[int], lowest: int, highest: int) -> None:
    if min(values) < lowest or max(values) > highest:
        raise ValueError(f"{name} must be from {lowest} to {highest}, but got {', '.join(map(str, values))}")


def _validate_trainable_layers(
    is_trained: bool, trainable_backbone_layers: int | None, max_value: int, default_value: int
) -> int:
    """How many of the last stages train. Without trained weights all do."""
    if not is_trained:
        if trainable_backbone_layers is not None:
            warnings.warn(f"With no trained weights, trainable_backbone_layers is always {max_value}", stacklevel=2)
        return max_value
    count = default_value if trainable_backbone_layers is None else trainable_backbone_layers
    _require_within("trainable_backbone_layers", [count], 0, max_value)
    return count


def _resnet_fpn_extractor(
    backbone: nn.Module,
    trainable_layers: int,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: ExtraFPNBlock | None = None,
    norm_layer: Layer | None = None,
) -> BackboneWithFPN:
    stages = [1, 2, 3, 4] if returned_layers is None else returned_layers
    _require_within("trainable_layers", [trainable_layers], 0, len(_RESNET_STAGES))
    _require_within("returned_layers", stages, 1, 4)
    trained = tuple(name for stage in _RESNET_STAGES[:trainable_layers] for name in stage)
    for name, parameter in backbone.named_parameters():
        if not name.startswith(trained):
            parameter.requires_grad_(False)
    layers = {f"layer{stage}": str(number) for number, stage in enumerate(stages)}
    widths = [backbone.inplanes >> (4 - stage) for stage in stages]
    return BackboneWithFPN(backbone, layers, widths, _PYRAMID_WIDTH, extra_blocks, norm_layer)


def _mobilenet_extractor(
    backbone: nn.Module,
    fpn: bool,
    trainable_layers: int,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: ExtraFPNBlock | None = None,
    norm_layer: Layer | None = None,
) -> nn.Module:
    blocks = backbone.features
    # The stem, each block that strides, and the last layer.
    starts = [0, *(number for number, block in enumerate(blocks) if getattr(block, "_is_cn", False)), len(blocks) - 1]
    _require_within("trainable_layers", [trainable_layers], 0, len(starts))
    blocks[: starts[-trainable_layers] if trainable_layers else None].requires_grad_(False)
    if not fpn:
        narrowed = nn.Sequential(blocks, nn.Conv2d(blocks[-1].out_channels, _PYRAMID_WIDTH, 1))
        narrowed.out_channels = _PYRAMID_WIDTH
        return narrowed
    stages = [len(starts) - 2, len(starts) - 1] if returned_layers is None else returned_layers
    _require_within("returned_layers", stages, 0, len(starts) - 1)
    layers = {str(starts[stage]): str(number) for number, stage in enumerate(stages)}
    widths = [blocks[starts[stage]].out_channels for stage in stages]
    return BackboneWithFPN(blocks, layers, widths, _PYRAMID_WIDTH, extra_blocks, norm_layer)


def _first_weights(kwargs: dict[str, Any]) -> Any:
    return get_model_weights(kwargs["backbone_name"])["IMAGENET1K_V1"]


@handle_legacy_interface(weights=("pretrained", _first_weights))
def resnet_fpn_backbone(
    *,
    backbone_name: str,
    weights: Any,
    norm_layer: Layer = FrozenBatchNorm2d,
    trainable_layers: int = 3,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: ExtraFPNBlock | None = None,
) -> BackboneWithFPN:
    """A pyramid over the stages `returned_layers` of the named ResNet. Only its last `trainable_layers` train."""
    body = vars(resnet)[backbone_name](weights=weights, norm_layer=norm_layer)
    return _resnet_fpn_extractor(body, trainable_layers, returned_layers, extra_blocks)


@handle_legacy_interface(weights=("pretrained", _first_weights))
def mobilenet_backbone(
    *,
    backbone_name: str,
    weights: Any,
    fpn: bool,
    norm_layer: Layer = FrozenBatchNorm2d,
    trainable_layers: int = 2,
    returned_layers: Sequence[int] | None = None,
    extra_blocks: ExtraFPNBlock | None = None,
) -> nn.Module:
    """The named MobileNet's features, under a pyramid or under one convolution."""
    body = vars(mobilenet)[backbone_name](weights=weights, norm_layer=norm_layer)
    return _mobilenet_extractor(body, fpn, trainable_layers, returned_layers, extra_blocks)
