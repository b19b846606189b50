"""Residual networks (He et al., 2015), ResNeXt (Xie et al., 2016) and wide ones (Zagoruyko and Komodakis, 2016).

A bottleneck strides in its 3x3 convolution, not in its first, as the published weights require.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.vision.models._family import Family, Variant
from clorch.vision.models._initialization import by_fan_out, reset_norms
from clorch.vision.ops.misc import Layer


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
        norm_layer: Layer | None = None,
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
        norm_layer: Layer | None = None,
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
        norm_layer: Layer | None = None,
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

        reset_norms(self)
        for module in self.modules():
            if isinstance(module, nn.Conv2d):
                by_fan_out(module.weight)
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


_FAMILY = Family(__name__)
_BLOCKS: dict[int, tuple[type[BasicBlock | Bottleneck], list[int]]] = {
    18: (BasicBlock, [2, 2, 2, 2]),
    34: (BasicBlock, [3, 4, 6, 3]),
    50: (Bottleneck, [3, 4, 6, 3]),
    101: (Bottleneck, [3, 4, 23, 3]),
    152: (Bottleneck, [3, 8, 36, 3]),
}


def _variant(title: str, depth: int, **fixed: Any) -> Variant[ResNet]:
    return _FAMILY.classifier(title, lambda **options: ResNet(*_BLOCKS[depth], **options), **fixed)


ResNet18_Weights, resnet18 = _variant("ResNet18", 18)
ResNet34_Weights, resnet34 = _variant("ResNet34", 34)
ResNet50_Weights, resnet50 = _variant("ResNet50", 50)
ResNet101_Weights, resnet101 = _variant("ResNet101", 101)
ResNet152_Weights, resnet152 = _variant("ResNet152", 152)
ResNeXt50_32X4D_Weights, resnext50_32x4d = _variant("ResNeXt50_32X4D", 50, groups=32, width_per_group=4)
ResNeXt101_32X8D_Weights, resnext101_32x8d = _variant("ResNeXt101_32X8D", 101, groups=32, width_per_group=8)
ResNeXt101_64X4D_Weights, resnext101_64x4d = _variant("ResNeXt101_64X4D", 101, groups=64, width_per_group=4)
Wide_ResNet50_2_Weights, wide_resnet50_2 = _variant("Wide_ResNet50_2", 50, width_per_group=128)
Wide_ResNet101_2_Weights, wide_resnet101_2 = _variant("Wide_ResNet101_2", 101, width_per_group=128)

__all__ = ["ResNet"]
__all__ += _FAMILY.names
