"""Residual networks (He et al., 2015), ResNeXt (Xie et al., 2016) and wide ones (Zagoruyko and Komodakis, 2016).

A bottleneck strides in its 3x3 convolution, not in its first, as the published weights require.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models._registry import builder
from clorch.vision.models._weights import WeightsEnum, imagenet

__all__ = [
    "ResNeXt50_32X4D_Weights",
    "ResNeXt101_32X8D_Weights",
    "ResNeXt101_64X4D_Weights",
    "ResNet",
    "ResNet18_Weights",
    "ResNet34_Weights",
    "ResNet50_Weights",
    "ResNet101_Weights",
    "ResNet152_Weights",
    "Wide_ResNet50_2_Weights",
    "Wide_ResNet101_2_Weights",
    "resnet18",
    "resnet34",
    "resnet50",
    "resnet101",
    "resnet152",
    "resnext50_32x4d",
    "resnext101_32x8d",
    "resnext101_64x4d",
    "wide_resnet50_2",
    "wide_resnet101_2",
]

_Norm = Callable[..., nn.Module]


def conv3x3(in_planes: int, out_planes: int, stride: int = 1, groups: int = 1, dilation: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 3, stride, dilation, dilation, groups, bias=False)


def conv1x1(in_planes: int, out_planes: int, stride: int = 1) -> nn.Conv2d:
    return nn.Conv2d(in_planes, out_planes, 1, stride, bias=False)


class _Block(nn.Module):
    """A branch of convolutions whose result is added to its input, or to `downsample` of its input."""

    def _join(self, branch: Tensor, x: Tensor) -> Tensor:
        branch += x if self.downsample is None else self.downsample(x)
        return self.relu(branch)


class BasicBlock(_Block):
    """Two 3x3 convolutions."""

    expansion = 1

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: _Norm | None = None,
    ) -> None:
        super().__init__()
        if (groups, base_width) != (1, 64):
            raise ValueError(f"BasicBlock needs groups=1 and base_width=64, but got {groups} and {base_width}")
        if dilation > 1:
            raise NotImplementedError("BasicBlock cannot be dilated. Use Bottleneck")
        norm = norm_layer or nn.BatchNorm2d
        self.conv1, self.bn1 = conv3x3(inplanes, planes, stride), norm(planes)
        self.relu = nn.ReLU(inplace=True)
        self.conv2, self.bn2 = conv3x3(planes, planes), norm(planes)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.relu(self.bn1(self.conv1(x)))
        return self._join(self.bn2(self.conv2(hidden)), x)


class Bottleneck(_Block):
    """A 3x3 convolution between two 1x1 convolutions that narrow and widen the channels."""

    expansion = 4

    def __init__(
        self,
        inplanes: int,
        planes: int,
        stride: int = 1,
        downsample: nn.Module | None = None,
        groups: int = 1,
        base_width: int = 64,
        dilation: int = 1,
        norm_layer: _Norm | None = None,
    ) -> None:
        super().__init__()
        norm = norm_layer or nn.BatchNorm2d
        narrow, wide = int(planes * base_width // 64) * groups, planes * self.expansion
        self.conv1, self.bn1 = conv1x1(inplanes, narrow), norm(narrow)
        self.conv2, self.bn2 = conv3x3(narrow, narrow, stride, groups, dilation), norm(narrow)
        self.conv3, self.bn3 = conv1x1(narrow, wide), norm(wide)
        self.relu = nn.ReLU(inplace=True)
        self.downsample, self.stride = downsample, stride

    def forward(self, x: Tensor) -> Tensor:
        hidden = self.relu(self.bn1(self.conv1(x)))
        hidden = self.relu(self.bn2(self.conv2(hidden)))
        return self._join(self.bn3(self.conv3(hidden)), x)


class ResNet(nn.Module):
    """A stem, four stages of `layers[i]` blocks, and a linear classifier."""

    def __init__(
        self,
        block: type[BasicBlock | Bottleneck],
        layers: Sequence[int],
        num_classes: int = 1000,
        zero_init_residual: bool = False,
        groups: int = 1,
        width_per_group: int = 64,
        replace_stride_with_dilation: Sequence[bool] | None = None,
        norm_layer: _Norm | None = None,
    ) -> None:
        super().__init__()
        dilated = [False] * 3 if replace_stride_with_dilation is None else replace_stride_with_dilation
        if len(dilated) != 3:
            raise ValueError(f"replace_stride_with_dilation needs one flag for each of 3 stages, but got {dilated}")
        self._norm_layer = norm_layer or nn.BatchNorm2d
        self.inplanes, self.dilation, self.groups, self.base_width = 64, 1, groups, width_per_group

        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False), self._norm_layer(64)
        self.relu, self.maxpool = nn.ReLU(inplace=True), nn.MaxPool2d(3, stride=2, padding=1)
        self.layer1 = self._make_layer(block, 64, layers[0])
        for stage, dilate in enumerate(dilated, start=1):
            self.add_module(f"layer{stage + 1}", self._make_layer(block, 64 << stage, layers[stage], 2, dilate))
        self.avgpool, self.fc = nn.AdaptiveAvgPool2d((1, 1)), nn.Linear(512 * block.expansion, num_classes)

        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                nn.init.kaiming_normal_(module.weight, mode="fan_out", nonlinearity="relu")
            elif zero_init_residual and isinstance(module, _Block):
                # The block then starts as the identity.
                scale = (module.bn3 if isinstance(module, Bottleneck) else module.bn2).weight
                if scale is not None:
                    nn.init.zeros_(scale)

    def _make_layer(
        self, block: type[BasicBlock | Bottleneck], planes: int, blocks: int, stride: int = 1, dilate: bool = False
    ) -> nn.Sequential:
        """The next stage. It advances `inplanes` and `dilation`, which subclasses rely on."""
        norm, inputs, outputs = self._norm_layer, self.inplanes, planes * block.expansion
        stride, growth = (1, stride) if dilate else (stride, 1)
        same_shape = stride == 1 and inputs == outputs
        shortcut = None if same_shape else nn.Sequential(conv1x1(inputs, outputs, stride), norm(outputs))
        first = block(inputs, planes, stride, shortcut, self.groups, self.base_width, self.dilation, norm)
        self.inplanes, self.dilation = outputs, self.dilation * growth
        options: dict[str, Any] = {"groups": self.groups, "base_width": self.base_width, "dilation": self.dilation}
        return nn.Sequential(first, *(block(outputs, planes, norm_layer=norm, **options) for _ in range(blocks - 1)))

    def _forward_impl(self, x: Tensor) -> Tensor:
        x = self.maxpool(self.relu(self.bn1(self.conv1(x))))
        for stage in (self.layer1, self.layer2, self.layer3, self.layer4):
            x = stage(x)
        return self.fc(self.avgpool(x).flatten(1))

    def forward(self, x: Tensor) -> Tensor:
        return self._forward_impl(x)


class ResNet18_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("resnet18.tv", 11_689_512, 69.758, 89.078)
    DEFAULT = IMAGENET1K_V1


class ResNet34_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("resnet34.tv", 21_797_672, 73.314, 91.42)
    DEFAULT = IMAGENET1K_V1


class ResNet50_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("resnet50.tv", 25_557_032, 76.13, 92.862)
    IMAGENET1K_V2 = imagenet("resnet50.tv2", 25_557_032, 80.858, 95.434, resize_size=232)
    DEFAULT = IMAGENET1K_V2


class ResNet101_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("resnet101.tv", 44_549_160, 77.374, 93.546)
    IMAGENET1K_V2 = imagenet("resnet101.tv2", 44_549_160, 81.886, 95.78, resize_size=232)
    DEFAULT = IMAGENET1K_V2


class ResNet152_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("resnet152.tv", 60_192_808, 78.312, 94.046)
    IMAGENET1K_V2 = imagenet("resnet152.tv2", 60_192_808, 82.284, 96.002, resize_size=232)
    DEFAULT = IMAGENET1K_V2


class ResNeXt50_32X4D_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("resnext50_32x4d.tv", 25_028_904, 77.618, 93.698)
    IMAGENET1K_V2 = imagenet("resnext50_32x4d.tv2", 25_028_904, 81.198, 95.34, resize_size=232)
    DEFAULT = IMAGENET1K_V2


class ResNeXt101_32X8D_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("resnext101_32x8d.tv", 88_791_336, 79.312, 94.526)
    IMAGENET1K_V2 = imagenet("resnext101_32x8d.tv2", 88_791_336, 82.834, 96.228, resize_size=232)
    DEFAULT = IMAGENET1K_V2


class ResNeXt101_64X4D_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("resnext101_64x4d.tv", 83_455_272, 83.246, 96.454, resize_size=232)
    DEFAULT = IMAGENET1K_V1


class Wide_ResNet50_2_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("wide_resnet50_2.tv", 68_883_240, 78.468, 94.086)
    IMAGENET1K_V2 = imagenet("wide_resnet50_2.tv2", 68_883_240, 81.602, 95.758, resize_size=232)
    DEFAULT = IMAGENET1K_V2


class Wide_ResNet101_2_Weights(WeightsEnum):
    IMAGENET1K_V1 = imagenet("wide_resnet101_2.tv", 126_886_696, 78.848, 94.284)
    IMAGENET1K_V2 = imagenet("wide_resnet101_2.tv2", 126_886_696, 82.51, 96.02, resize_size=232)
    DEFAULT = IMAGENET1K_V2


def _resnet(
    published: type[WeightsEnum], block: type[BasicBlock | Bottleneck], layers: list[int], **fixed: int
) -> Callable[..., ResNet]:
    return builder(published, lambda pretrained, **options: ResNet(block, layers, **options), **fixed)


resnet18 = _resnet(ResNet18_Weights, BasicBlock, [2, 2, 2, 2])
resnet34 = _resnet(ResNet34_Weights, BasicBlock, [3, 4, 6, 3])
resnet50 = _resnet(ResNet50_Weights, Bottleneck, [3, 4, 6, 3])
resnet101 = _resnet(ResNet101_Weights, Bottleneck, [3, 4, 23, 3])
resnet152 = _resnet(ResNet152_Weights, Bottleneck, [3, 8, 36, 3])
resnext50_32x4d = _resnet(ResNeXt50_32X4D_Weights, Bottleneck, [3, 4, 6, 3], groups=32, width_per_group=4)
resnext101_32x8d = _resnet(ResNeXt101_32X8D_Weights, Bottleneck, [3, 4, 23, 3], groups=32, width_per_group=8)
resnext101_64x4d = _resnet(ResNeXt101_64X4D_Weights, Bottleneck, [3, 4, 23, 3], groups=64, width_per_group=4)
wide_resnet50_2 = _resnet(Wide_ResNet50_2_Weights, Bottleneck, [3, 4, 6, 3], width_per_group=128)
wide_resnet101_2 = _resnet(Wide_ResNet101_2_Weights, Bottleneck, [3, 4, 23, 3], width_per_group=128)
