"""SqueezeNet (Iandola et al., 2016)."""

from __future__ import annotations

from functools import partial

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.vision.models._family import Family
from clorch.vision.models._initialization import initialize, small_normal

# The stem's width and kernel, and the squeezed widths of the modules after each pooling.
_VERSIONS = {
    "1_0": (96, 7, [[16, 16, 32], [32, 48, 48, 64], [64]]),
    "1_1": (64, 3, [[16, 16], [32, 32], [48, 48, 64, 64]]),
}


class Fire(nn.Module):
    """Squeezes the channels, and expands them with a 1x1 and a 3x3 convolution side by side."""

    def __init__(self, inplanes: int, squeeze_planes: int, expand1x1_planes: int, expand3x3_planes: int) -> None:
        super().__init__()
        self.inplanes = inplanes
        self.squeeze, self.squeeze_activation = nn.Conv2d(inplanes, squeeze_planes, 1), nn.ReLU(inplace=True)
        self.expand1x1 = nn.Conv2d(squeeze_planes, expand1x1_planes, 1)
        self.expand1x1_activation = nn.ReLU(inplace=True)
        self.expand3x3 = nn.Conv2d(squeeze_planes, expand3x3_planes, 3, padding=1)
        self.expand3x3_activation = nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        x = self.squeeze_activation(self.squeeze(x))
        return cat([self.expand1x1_activation(self.expand1x1(x)), self.expand3x3_activation(self.expand3x3(x))], 1)


class SqueezeNet(nn.Module):
    """Eight `Fire` modules and a convolutional classifier."""

    def __init__(self, version: str = "1_0", num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        if version not in _VERSIONS:
            raise ValueError(f"Unsupported SqueezeNet version {version!r}: it must be among {list(_VERSIONS)}")
        self.num_classes = num_classes
        channels, kernel, stages = _VERSIONS[version]
        self.features = nn.Sequential(nn.Conv2d(3, channels, kernel, stride=2), nn.ReLU(inplace=True))
        for stage in stages:
            self.features.append(nn.MaxPool2d(3, stride=2, ceil_mode=True))
            for width in stage:
                self.features.append(Fire(channels, width, 4 * width, 4 * width))
                channels = 8 * width
        scores = nn.Conv2d(channels, num_classes, 1)
        self.classifier = nn.Sequential(
            nn.Dropout(dropout), scores, nn.ReLU(inplace=True), nn.AdaptiveAvgPool2d((1, 1))
        )
        initialize(self.features, nn.init.kaiming_uniform_)
        initialize(self.classifier, small_normal)

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.features(x)).flatten(1)


_FAMILY = Family(__name__)
SqueezeNet1_0_Weights, squeezenet1_0 = _FAMILY.classifier("SqueezeNet1_0", partial(SqueezeNet, "1_0"))
SqueezeNet1_1_Weights, squeezenet1_1 = _FAMILY.classifier("SqueezeNet1_1", partial(SqueezeNet, "1_1"))

__all__ = ["SqueezeNet"]
__all__ += _FAMILY.names
