"""Inception v3 (Szegedy et al., 2015)."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.joining import cat
from clorch.nn import functional as F
from clorch.vision.models._family import Family, loaded
from clorch.vision.models._utils import _ovewrite_named_param
from clorch.vision.ops.misc import Layer

__all__ = ["Inception3", "InceptionOutputs", "Inception_V3_Weights", "_InceptionOutputs", "inception_v3"]

_Convolution = dict[str, Any]
_POINT: _Convolution = {"kernel_size": 1}
_SQUARE: _Convolution = {"kernel_size": 3, "padding": 1}
_HALVING: _Convolution = {"kernel_size": 3, "stride": 2}
_ROW: _Convolution = {"kernel_size": (1, 7), "padding": (0, 3)}
_COLUMN: _Convolution = {"kernel_size": (7, 1), "padding": (3, 0)}
_IMAGENET_STATISTICS = (0.485, 0.229), (0.456, 0.224), (0.406, 0.225)


class InceptionOutputs(NamedTuple):
    """What the model returns in training."""

    logits: Tensor
    aux_logits: Tensor | None


_InceptionOutputs = InceptionOutputs


class BasicConv2d(nn.Module):
    """A convolution, a batch norm and a ReLU."""

    def __init__(self, in_channels: int, out_channels: int, **kwargs: Any) -> None:
        super().__init__()
        self.conv = nn.Conv2d(in_channels, out_channels, bias=False, **kwargs)
        self.bn = nn.BatchNorm2d(out_channels, eps=0.001)

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.bn(self.conv(x)), inplace=True)


class _Mixed(nn.Module):
    """Branches side by side. A branch's layers are `<name>_1`, `<name>_2` and so on, or `<name>` if it has only one."""

    def _add(self, conv_block: Layer | None, channels: int, **branches: Sequence[tuple[int, _Convolution]]) -> None:
        for name, layers in branches.items():
            inputs = channels
            for number, (outputs, options) in enumerate(layers, start=1):
                layer = (conv_block or BasicConv2d)(inputs, outputs, **options)
                self.add_module(name if len(layers) == 1 else f"{name}_{number}", layer)
                inputs = outputs

    def _through(self, name: str, depth: int, x: Tensor) -> Tensor:
        for number in range(1, depth + 1):
            x = getattr(self, f"{name}_{number}")(x)
        return x

    def _pooled(self, x: Tensor) -> Tensor:
        return self.branch_pool(F.avg_pool2d(x, 3, 1, 1))

    def forward(self, x: Tensor) -> Tensor:
        return cat(self._forward(x), 1)


class InceptionA(_Mixed):
    """The block at 35x35."""

    def __init__(self, in_channels: int, pool_features: int, conv_block: Layer | None = None) -> None:
        super().__init__()
        self._add(
            conv_block,
            in_channels,
            branch1x1=[(64, _POINT)],
            branch5x5=[(48, _POINT), (64, {"kernel_size": 5, "padding": 2})],
            branch3x3dbl=[(64, _POINT), (96, _SQUARE), (96, _SQUARE)],
            branch_pool=[(pool_features, _POINT)],
        )

    def _forward(self, x: Tensor) -> list[Tensor]:
        return [
            self.branch1x1(x),
            self._through("branch5x5", 2, x),
            self._through("branch3x3dbl", 3, x),
            self._pooled(x),
        ]


class InceptionB(_Mixed):
    """The step down to 17x17."""

    def __init__(self, in_channels: int, conv_block: Layer | None = None) -> None:
        super().__init__()
        self._add(conv_block, in_channels, branch3x3=[(384, _HALVING)])
        self._add(conv_block, in_channels, branch3x3dbl=[(64, _POINT), (96, _SQUARE), (96, _HALVING)])

    def _forward(self, x: Tensor) -> list[Tensor]:
        return [self.branch3x3(x), self._through("branch3x3dbl", 3, x), F.max_pool2d(x, 3, 2)]


class InceptionC(_Mixed):
    """The block at 17x17."""

    def __init__(self, in_channels: int, channels_7x7: int, conv_block: Layer | None = None) -> None:
        super().__init__()
        inner = channels_7x7
        self._add(
            conv_block,
            in_channels,
            branch1x1=[(192, _POINT)],
            branch7x7=[(inner, _POINT), (inner, _ROW), (192, _COLUMN)],
            branch7x7dbl=[(inner, _POINT), (inner, _COLUMN), (inner, _ROW), (inner, _COLUMN), (192, _ROW)],
            branch_pool=[(192, _POINT)],
        )

    def _forward(self, x: Tensor) -> list[Tensor]:
        return [
            self.branch1x1(x),
            self._through("branch7x7", 3, x),
            self._through("branch7x7dbl", 5, x),
            self._pooled(x),
        ]


class InceptionD(_Mixed):
    """The step down to 8x8."""

    def __init__(self, in_channels: int, conv_block: Layer | None = None) -> None:
        super().__init__()
        self._add(conv_block, in_channels, branch3x3=[(192, _POINT), (320, _HALVING)])
        self._add(conv_block, in_channels, branch7x7x3=[(192, _POINT), (192, _ROW), (192, _COLUMN), (192, _HALVING)])

    def _forward(self, x: Tensor) -> list[Tensor]:
        return [self._through("branch3x3", 2, x), self._through("branch7x7x3", 4, x), F.max_pool2d(x, 3, 2)]


class InceptionE(_Mixed):
    """The block at 8x8. Two of its branches end in a fork."""

    def __init__(self, in_channels: int, conv_block: Layer | None = None) -> None:
        super().__init__()
        row, column = ([(384, {"kernel_size": (1 + 2 * y, 1 + 2 * x), "padding": (y, x)})] for y, x in [(0, 1), (1, 0)])
        self._add(conv_block, in_channels, branch1x1=[(320, _POINT)], branch3x3_1=[(384, _POINT)])
        self._add(conv_block, 384, branch3x3_2a=row, branch3x3_2b=column)
        self._add(conv_block, in_channels, branch3x3dbl=[(448, _POINT), (384, _SQUARE)])
        self._add(conv_block, 384, branch3x3dbl_3a=row, branch3x3dbl_3b=column)
        self._add(conv_block, in_channels, branch_pool=[(192, _POINT)])

    def _forward(self, x: Tensor) -> list[Tensor]:
        direct, short = self.branch1x1(x), self.branch3x3_1(x)
        short = cat([self.branch3x3_2a(short), self.branch3x3_2b(short)], 1)
        long = self._through("branch3x3dbl", 2, x)
        return [direct, short, cat([self.branch3x3dbl_3a(long), self.branch3x3dbl_3b(long)], 1), self._pooled(x)]


class InceptionAux(nn.Module):
    """The classifier that training attaches at 17x17."""

    def __init__(self, in_channels: int, num_classes: int, conv_block: Layer | None = None) -> None:
        super().__init__()
        unit = conv_block or BasicConv2d
        self.conv0, self.conv1 = unit(in_channels, 128, kernel_size=1), unit(128, 768, kernel_size=5)
        self.fc = nn.Linear(768, num_classes)
        self.conv1.stddev, self.fc.stddev = 0.01, 0.001

    def forward(self, x: Tensor) -> Tensor:
        return self.fc(F.adaptive_avg_pool2d(self.conv1(self.conv0(F.avg_pool2d(x, 5, 3))), (1, 1)).flatten(1))


class Inception3(nn.Module):
    """For images of 299x299. `inception_blocks` replaces `BasicConv2d`, the blocks A to E, and `InceptionAux`."""

    def __init__(
        self,
        num_classes: int = 1000,
        aux_logits: bool = True,
        transform_input: bool = False,
        inception_blocks: Sequence[Layer] | None = None,
        init_weights: bool | None = None,
        dropout: float = 0.5,
    ) -> None:
        super().__init__()
        usual = BasicConv2d, InceptionA, InceptionB, InceptionC, InceptionD, InceptionE, InceptionAux
        blocks: Sequence[Layer] = usual if inception_blocks is None else inception_blocks
        if len(blocks) != len(usual):
            raise ValueError(f"inception_blocks must have {len(usual)} entries, but has {len(blocks)}")
        if init_weights is None:
            message = "inception_v3's default initialization may change. To keep it, pass init_weights=True"
            warnings.warn(message, FutureWarning, stacklevel=2)
        unit, a, b, c, d, e, auxiliary = blocks
        self.aux_logits, self.transform_input = aux_logits, transform_input
        self.Conv2d_1a_3x3, self.Conv2d_2a_3x3 = unit(3, 32, **_HALVING), unit(32, 32, kernel_size=3)
        self.Conv2d_2b_3x3, self.maxpool1 = unit(32, 64, **_SQUARE), nn.MaxPool2d(3, stride=2)
        self.Conv2d_3b_1x1, self.Conv2d_4a_3x3 = unit(64, 80, **_POINT), unit(80, 192, kernel_size=3)
        self.maxpool2 = nn.MaxPool2d(3, stride=2)
        for letter, inputs, pooled in ("b", 192, 32), ("c", 256, 64), ("d", 288, 64):
            self.add_module(f"Mixed_5{letter}", a(inputs, pool_features=pooled))
        self.Mixed_6a = b(288)
        for letter, inner in ("b", 128), ("c", 160), ("d", 160), ("e", 192):
            self.add_module(f"Mixed_6{letter}", c(768, channels_7x7=inner))
        self.AuxLogits = auxiliary(768, num_classes) if aux_logits else None
        self.Mixed_7a, self.Mixed_7b, self.Mixed_7c = d(768), e(1280), e(2048)
        self.avgpool, self.dropout = nn.AdaptiveAvgPool2d((1, 1)), nn.Dropout(dropout)
        self.fc = nn.Linear(2048, num_classes)
        if init_weights or init_weights is None:
            for layer in self.modules():
                if isinstance(layer, nn.Conv2d | nn.Linear):
                    nn.init.trunc_normal_(layer.weight, std=getattr(layer, "stddev", 0.1))

    def _transform_input(self, x: Tensor) -> Tensor:
        """From ImageNet's normalization to the range from -1 to 1, which the published weights expect."""
        if not self.transform_input:
            return x
        statistics = enumerate(_IMAGENET_STATISTICS)
        return cat([x[:, channel].unsqueeze(1) * (2 * std) + (2 * mean - 1) for channel, (mean, std) in statistics], 1)

    def _forward(self, x: Tensor) -> tuple[Tensor, Tensor | None]:
        x = self.maxpool1(self.Conv2d_2b_3x3(self.Conv2d_2a_3x3(self.Conv2d_1a_3x3(x))))
        x = self.maxpool2(self.Conv2d_4a_3x3(self.Conv2d_3b_1x1(x)))
        for stage in "5b", "5c", "5d", "6a", "6b", "6c", "6d", "6e":
            x = getattr(self, f"Mixed_{stage}")(x)
        aux = self.AuxLogits(x) if self.training and self.AuxLogits is not None else None
        x = self.Mixed_7c(self.Mixed_7b(self.Mixed_7a(x)))
        return self.fc(self.dropout(self.avgpool(x)).flatten(1)), aux

    def eager_outputs(self, x: Tensor, aux: Tensor | None) -> Any:
        return InceptionOutputs(x, aux) if self.training and self.aux_logits else x

    def forward(self, x: Tensor) -> Any:
        return self.eager_outputs(*self._forward(self._transform_input(x)))


_FAMILY = Family(__name__)
Inception_V3_Weights = _FAMILY.weights("Inception_V3")


def _build(*, weights: Any = None, progress: bool = True, **kwargs: Any) -> Inception3:
    chosen = Inception_V3_Weights.verify(weights)
    if chosen is None:
        return Inception3(**kwargs)
    # The file holds the auxiliary classifier, so that is removed only after loading.
    keeps_auxiliary = kwargs.pop("aux_logits", True)
    _ovewrite_named_param(kwargs, "init_weights", False)
    _ovewrite_named_param(kwargs, "num_classes", len(chosen.meta["categories"]))
    kwargs.setdefault("transform_input", True)
    model = loaded(Inception3(**kwargs), chosen, progress)
    if not keeps_auxiliary:
        model.aux_logits, model.AuxLogits = False, None
    return model


_, inception_v3 = _FAMILY.publish(Inception_V3_Weights, _build)
