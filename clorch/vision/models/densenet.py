"""Densely connected networks (Huang et al., 2016)."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.nn import functional as F
from clorch.utils.checkpoint import checkpoint
from clorch.vision.models._family import Family, Variant
from clorch.vision.models._initialization import initialize
from clorch.vision.ops._utils import respell


class _DenseLayer(nn.Module):
    """Makes `growth_rate` new channels from all the earlier ones."""

    def __init__(
        self, num_input_features: int, growth_rate: int, bn_size: int, drop_rate: float, memory_efficient: bool = False
    ) -> None:
        super().__init__()
        narrow = bn_size * growth_rate
        self.norm1, self.relu1 = nn.BatchNorm2d(num_input_features), nn.ReLU(inplace=True)
        self.conv1 = nn.Conv2d(num_input_features, narrow, 1, bias=False)
        self.norm2, self.relu2 = nn.BatchNorm2d(narrow), nn.ReLU(inplace=True)
        self.conv2 = nn.Conv2d(narrow, growth_rate, 3, padding=1, bias=False)
        self.drop_rate, self.memory_efficient = float(drop_rate), memory_efficient

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        # The published files say "norm.1", from when a module's name could have a dot.
        respell(state_dict, prefix, r"(norm|conv)\.([12]\.\w+)", r"\1\2")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def bn_function(self, inputs: Sequence[Tensor]) -> Tensor:
        return self.conv1(self.relu1(self.norm1(cat(inputs, 1))))

    def forward(self, input: Tensor | Sequence[Tensor]) -> Tensor:
        earlier = [input] if isinstance(input, Tensor) else input
        if self.memory_efficient and any(each.requires_grad for each in earlier):
            narrow = checkpoint(lambda *inputs: self.bn_function(inputs), *earlier, use_reentrant=False)
        else:
            narrow = self.bn_function(earlier)
        new = self.conv2(self.relu2(self.norm2(narrow)))
        return F.dropout(new, self.drop_rate, self.training) if self.drop_rate > 0 else new


class _DenseBlock(nn.ModuleDict):
    _version = 2

    def __init__(
        self,
        num_layers: int,
        num_input_features: int,
        bn_size: int,
        growth_rate: int,
        drop_rate: float,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        for done in range(num_layers):
            inputs = num_input_features + done * growth_rate
            self[f"denselayer{done + 1}"] = _DenseLayer(inputs, growth_rate, bn_size, drop_rate, memory_efficient)

    def forward(self, init_features: Tensor) -> Tensor:
        features = [init_features]
        for layer in self.values():
            features.append(layer(features))
        return cat(features, 1)


class _Transition(nn.Sequential):
    def __init__(self, num_input_features: int, num_output_features: int) -> None:
        super().__init__()
        self.norm, self.relu = nn.BatchNorm2d(num_input_features), nn.ReLU(inplace=True)
        self.conv, self.pool = nn.Conv2d(num_input_features, num_output_features, 1, bias=False), nn.AvgPool2d(2, 2)


class DenseNet(nn.Module):
    """Blocks of `block_config[i]` layers, with the channels and the size halved between them."""

    def __init__(
        self,
        growth_rate: int = 32,
        block_config: Sequence[int] = (6, 12, 24, 16),
        num_init_features: int = 64,
        bn_size: int = 4,
        drop_rate: float = 0,
        num_classes: int = 1000,
        memory_efficient: bool = False,
    ) -> None:
        super().__init__()
        channels = num_init_features
        layers: OrderedDict[str, nn.Module] = OrderedDict(
            conv0=nn.Conv2d(3, channels, 7, stride=2, padding=3, bias=False),
            norm0=nn.BatchNorm2d(channels),
            relu0=nn.ReLU(inplace=True),
            pool0=nn.MaxPool2d(3, stride=2, padding=1),
        )
        for stage, depth in enumerate(block_config, start=1):
            layers[f"denseblock{stage}"] = _DenseBlock(
                depth, channels, bn_size, growth_rate, drop_rate, memory_efficient
            )
            channels += depth * growth_rate
            if stage < len(block_config):
                layers[f"transition{stage}"] = _Transition(channels, channels // 2)
                channels //= 2
        layers["norm5"] = nn.BatchNorm2d(channels)
        self.features, self.classifier = nn.Sequential(layers), nn.Linear(channels, num_classes)
        initialize(self, nn.init.kaiming_normal_)
        nn.init.zeros_(self.classifier.bias)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(F.adaptive_avg_pool2d(F.relu(self.features(x), inplace=True), (1, 1)).flatten(1))


_FAMILY = Family(__name__)


def _variant(title: str, growth_rate: int, depths: Sequence[int]) -> Variant[DenseNet]:
    return _FAMILY.classifier(title, partial(DenseNet, growth_rate, depths, 2 * growth_rate))


DenseNet121_Weights, densenet121 = _variant("DenseNet121", 32, (6, 12, 24, 16))
DenseNet161_Weights, densenet161 = _variant("DenseNet161", 48, (6, 12, 36, 24))
DenseNet169_Weights, densenet169 = _variant("DenseNet169", 32, (6, 12, 32, 32))
DenseNet201_Weights, densenet201 = _variant("DenseNet201", 32, (6, 12, 48, 32))

__all__ = ["DenseNet"]
__all__ += _FAMILY.names
