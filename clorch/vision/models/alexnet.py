"""AlexNet, with the widths of its one-tower form (Krizhevsky, 2014)."""

from __future__ import annotations

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models._family import Family

# Each convolution's arguments, and whether a pooling follows it.
_CONVOLUTIONS = [
    ((3, 64, 11, 4, 2), True),
    ((64, 192, 5, 1, 2), True),
    ((192, 384, 3, 1, 1), False),
    ((384, 256, 3, 1, 1), False),
    ((256, 256, 3, 1, 1), True),
]


class AlexNet(nn.Module):
    """Five convolutions, pooled to 6x6, and three linear layers."""

    def __init__(self, num_classes: int = 1000, dropout: float = 0.5) -> None:
        super().__init__()
        self.features, self.avgpool, self.classifier = nn.Sequential(), nn.AdaptiveAvgPool2d((6, 6)), nn.Sequential()
        for arguments, is_pooled in _CONVOLUTIONS:
            self.features.extend([nn.Conv2d(*arguments), nn.ReLU(inplace=True)])
            if is_pooled:
                self.features.append(nn.MaxPool2d(3, stride=2))
        for inputs in (256 * 6 * 6, 4096):
            self.classifier.extend([nn.Dropout(dropout), nn.Linear(inputs, 4096), nn.ReLU(inplace=True)])
        self.classifier.append(nn.Linear(4096, num_classes))

    def forward(self, x: Tensor) -> Tensor:
        return self.classifier(self.avgpool(self.features(x)).flatten(1))


AlexNet_Weights, alexnet = Family(__name__).classifier("AlexNet", AlexNet)

__all__ = ["AlexNet", "AlexNet_Weights", "alexnet"]
