"""Feature pyramids (Lin et al., 2016)."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Mapping, Sequence
from typing import Any

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch.nn import functional as F
from clorch.vision.ops._utils import respell
from clorch.vision.ops.misc import Conv2dNormActivation, Layer

_Levels = tuple[list[Tensor], list[str]]


def _initialize(module: nn.Module) -> None:
    if isinstance(module, nn.Conv2d):
        nn.init.kaiming_uniform_(module.weight, a=1)
        if module.bias is not None:
            nn.init.zeros_(module.bias)


class ExtraFPNBlock(nn.Module):
    """Adds levels. `forward` takes the pyramid's maps, its inputs and the names, and returns the maps and names."""


class LastLevelMaxPool(ExtraFPNBlock):
    """Adds every second pixel of the coarsest map."""

    def forward(self, x: list[Tensor], y: list[Tensor], names: list[str]) -> _Levels:
        return [*x, F.max_pool2d(x[-1], 1, 2)], [*names, "pool"]


class LastLevelP6P7(ExtraFPNBlock):
    """Adds RetinaNet's two coarser levels."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__()
        self.p6, self.p7 = (nn.Conv2d(inputs, out_channels, 3, 2, 1) for inputs in (in_channels, out_channels))
        self.apply(_initialize)
        self.use_P5 = in_channels == out_channels

    def forward(self, p: list[Tensor], c: list[Tensor], names: list[str]) -> _Levels:
        sixth = self.p6((p if self.use_P5 else c)[-1])
        return [*p, sixth, self.p7(sixth.relu())], [*names, "p6", "p7"]


class FeaturePyramidNetwork(nn.Module):
    """Takes named maps, finest first, and adds to each what the coarser ones found. All get `out_channels`."""

    _version = 2

    def __init__(
        self,
        in_channels_list: Sequence[int],
        out_channels: int,
        extra_blocks: ExtraFPNBlock | None = None,
        norm_layer: Layer | None = None,
    ) -> None:
        super().__init__()
        if 0 in in_channels_list:
            raise ValueError(f"Every map needs channels, but in_channels_list is {in_channels_list}")
        if extra_blocks is not None and not isinstance(extra_blocks, ExtraFPNBlock):
            raise TypeError(f"extra_blocks must be an ExtraFPNBlock, not {type(extra_blocks).__name__}")
        self.inner_blocks, self.layer_blocks = nn.ModuleList(), nn.ModuleList()
        linear: dict[str, Any] = {"norm_layer": norm_layer, "activation_layer": None}
        for channels in in_channels_list:
            self.inner_blocks.append(Conv2dNormActivation(channels, out_channels, 1, **linear))
            self.layer_blocks.append(Conv2dNormActivation(out_channels, out_channels, 3, **linear))
        self.apply(_initialize)
        self.extra_blocks = extra_blocks

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        respell(state_dict, prefix, r"((?:inner|layer)_blocks\.\d+)\.(weight|bias)", r"\1.0.\2")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)

    def get_result_from_inner_blocks(self, x: Tensor, idx: int) -> Tensor:
        return self.inner_blocks[idx](x)

    def get_result_from_layer_blocks(self, x: Tensor, idx: int) -> Tensor:
        return self.layer_blocks[idx](x)

    def forward(self, x: Mapping[str, Tensor]) -> OrderedDict[str, Tensor]:
        names, maps = list(x), list(x.values())
        merged = self.get_result_from_inner_blocks(maps[-1], -1)
        results = [self.get_result_from_layer_blocks(merged, -1)]
        for level in reversed(range(len(maps) - 1)):
            lateral = self.get_result_from_inner_blocks(maps[level], level)
            merged = lateral + F.interpolate(merged, lateral.shape[-2:], mode="nearest")
            results.insert(0, self.get_result_from_layer_blocks(merged, level))
        if self.extra_blocks is not None:
            results, names = self.extra_blocks(results, maps, names)
        return OrderedDict(zip(names, results, strict=False))
