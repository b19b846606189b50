"""Vision transformers (Dosovitskiy et al., 2020)."""

from __future__ import annotations

import math
from collections import OrderedDict
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import empty, zeros
from clorch._operators.joining import cat
from clorch.compiler._symbolic import _assert
from clorch.nn import functional as F
from clorch.vision.models._family import Family, Variant
from clorch.vision.models._initialization import initialize
from clorch.vision.ops._utils import respell
from clorch.vision.ops.misc import MLP, Conv2dNormActivation, Layer

_NORM = partial(nn.LayerNorm, eps=1e-6)


class ConvStemConfig(NamedTuple):
    """One layer of a convolutional stem (Xiao et al., 2021)."""

    out_channels: int
    kernel_size: int
    stride: int
    norm_layer: Layer = nn.BatchNorm2d
    activation_layer: Layer = nn.ReLU


class MLPBlock(MLP):
    """Two linear layers with a GELU between them."""

    _version = 2

    def __init__(self, in_dim: int, mlp_dim: int, dropout: float) -> None:
        super().__init__(in_dim, [mlp_dim, in_dim], activation_layer=nn.GELU, dropout=dropout)
        for linear in self[0], self[3]:
            nn.init.xavier_uniform_(linear.weight)
            nn.init.normal_(linear.bias, std=1e-6)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *args: Any, **kwargs: Any) -> None:
        respell(state_dict, prefix, r"linear_1\.(\w+)", r"0.\1")
        respell(state_dict, prefix, r"linear_2\.(\w+)", r"3.\1")
        super()._load_from_state_dict(state_dict, prefix, *args, **kwargs)


def _require_tokens(input: Tensor) -> None:
    _assert(input.dim() == 3, f"Expected an input of size [batch, tokens, features], but got {input.shape}")


class EncoderBlock(nn.Module):
    """Self-attention and an MLP, each after a norm and added to its input."""

    def __init__(
        self,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.num_heads, self.ln_1 = num_heads, norm_layer(hidden_dim)
        self.self_attention = nn.MultiheadAttention(hidden_dim, num_heads, attention_dropout, batch_first=True)
        self.dropout = nn.Dropout(dropout)
        self.ln_2, self.mlp = norm_layer(hidden_dim), MLPBlock(hidden_dim, mlp_dim, dropout)

    def forward(self, input: Tensor) -> Tensor:
        _require_tokens(input)
        normed = self.ln_1(input)
        attended, _ = self.self_attention(normed, normed, normed, need_weights=False)
        x = self.dropout(attended) + input
        return x + self.mlp(self.ln_2(x))


class Encoder(nn.Module):
    """Learnt positions, `num_layers` blocks and a norm."""

    def __init__(
        self,
        seq_length: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float,
        attention_dropout: float,
        norm_layer: Layer = _NORM,
    ) -> None:
        super().__init__()
        self.pos_embedding = nn.Parameter(empty(1, seq_length, hidden_dim).normal_(std=0.02))
        self.dropout, self.layers = nn.Dropout(dropout), nn.Sequential()
        for number in range(num_layers):
            block = EncoderBlock(num_heads, hidden_dim, mlp_dim, dropout, attention_dropout, norm_layer)
            self.layers.add_module(f"encoder_layer_{number}", block)
        self.ln = norm_layer(hidden_dim)

    def forward(self, input: Tensor) -> Tensor:
        _require_tokens(input)
        return self.ln(self.layers(self.dropout(input + self.pos_embedding)))


def _convolutional_stem(settings: Sequence[ConvStemConfig], hidden_dim: int) -> nn.Sequential:
    stem, channels = nn.Sequential(), 3
    for number, setting in enumerate(settings):
        stem.add_module(f"conv_bn_relu_{number}", Conv2dNormActivation(channels, **setting._asdict()))
        channels = setting.out_channels
    stem.add_module("conv_last", nn.Conv2d(channels, hidden_dim, 1))
    return stem


def _by_inputs(weight: Tensor) -> None:
    nn.init.trunc_normal_(weight, std=math.sqrt(1 / math.prod(weight.shape[1:])))


class VisionTransformer(nn.Module):
    """Encodes a square image's patches behind a class token, and classifies that token."""

    def __init__(
        self,
        image_size: int,
        patch_size: int,
        num_layers: int,
        num_heads: int,
        hidden_dim: int,
        mlp_dim: int,
        dropout: float = 0.0,
        attention_dropout: float = 0.0,
        num_classes: int = 1000,
        representation_size: int | None = None,
        norm_layer: Layer = _NORM,
        conv_stem_configs: Sequence[ConvStemConfig] | None = None,
    ) -> None:
        super().__init__()
        if image_size % patch_size:
            raise AssertionError(f"{image_size=} must be divisible by {patch_size=}")
        self.image_size, self.patch_size, self.hidden_dim, self.mlp_dim = image_size, patch_size, hidden_dim, mlp_dim
        self.dropout, self.attention_dropout, self.norm_layer = dropout, attention_dropout, norm_layer
        self.num_classes, self.representation_size = num_classes, representation_size
        self.seq_length = (image_size // patch_size) ** 2 + 1
        self.conv_proj = (
            nn.Conv2d(3, hidden_dim, patch_size, patch_size)
            if conv_stem_configs is None
            else _convolutional_stem(conv_stem_configs, hidden_dim)
        )
        self.class_token = nn.Parameter(zeros(1, 1, hidden_dim))
        sizes = self.seq_length, num_layers, num_heads, hidden_dim, mlp_dim
        self.encoder, self.heads = Encoder(*sizes, dropout, attention_dropout, norm_layer), nn.Sequential()
        if representation_size is not None:
            self.heads.pre_logits, self.heads.act = nn.Linear(hidden_dim, representation_size), nn.Tanh()
        self.heads.head = nn.Linear(hidden_dim if representation_size is None else representation_size, num_classes)

        if conv_stem_configs is None:
            initialize(self.conv_proj, _by_inputs)
        else:
            initialize(self.conv_proj.conv_last, partial(nn.init.normal_, std=math.sqrt(2 / hidden_dim)))
        if representation_size is not None:
            initialize(self.heads.pre_logits, linear=_by_inputs)
        initialize(self.heads.head, linear=nn.init.zeros_)

    def _process_input(self, x: Tensor) -> Tensor:
        """The patches' embeddings, as [batch, patches, features]."""
        if isinstance(x, Tensor) and x.ndim != 4:
            raise ValueError(f"Expected images of size [N, C, H, W], but got {list(x.shape)}")
        # Feature extraction names each of these steps, so they are the ones that torchvision takes.
        count, _, height, width = x.shape
        for side in height, width:
            _assert(
                side == self.image_size,
                f"Expected images of {self.image_size} x {self.image_size}, but a side is {side}",
            )
        rows, columns = height // self.patch_size, width // self.patch_size
        return self.conv_proj(x).reshape(count, self.hidden_dim, rows * columns).permute(0, 2, 1)

    def forward(self, x: Tensor) -> Tensor:
        patches = self._process_input(x)
        count = patches.shape[0]
        return self.heads(self.encoder(cat([self.class_token.expand(count, -1, -1), patches], 1))[:, 0])


def interpolate_embeddings(
    image_size: int,
    patch_size: int,
    model_state: OrderedDict[str, Tensor],
    interpolation_mode: str = "bicubic",
    reset_heads: bool = False,
) -> OrderedDict[str, Tensor]:
    """Resample a state dict's positions for another image size. If they change, `reset_heads` drops the heads."""
    positions, side = model_state["encoder.pos_embedding"], image_size // patch_size
    count, tokens, features = positions.shape
    if count != 1:
        raise ValueError(f"Expected positions of size [1, tokens, features], but got {list(positions.shape)}")
    if tokens == side**2 + 1:
        return model_state
    old_side = math.isqrt(tokens - 1)
    if old_side**2 != tokens - 1:
        raise ValueError(f"The {tokens - 1} patches' positions do not form a square")
    grid = positions[:, 1:].mT.reshape(1, features, old_side, old_side)
    resampled = F.interpolate(grid, side, mode=interpolation_mode, align_corners=True)
    model_state["encoder.pos_embedding"] = cat([positions[:, :1], resampled.flatten(2).mT], 1)
    if reset_heads:
        return OrderedDict((key, value) for key, value in model_state.items() if not key.startswith("heads"))
    return model_state


_FAMILY = Family(__name__)
_SIZES: dict[str, dict[str, Any]] = {
    "B": {"num_layers": 12, "num_heads": 12, "hidden_dim": 768, "mlp_dim": 3072},
    "L": {"num_layers": 24, "num_heads": 16, "hidden_dim": 1024, "mlp_dim": 4096},
    "H": {"num_layers": 32, "num_heads": 16, "hidden_dim": 1280, "mlp_dim": 5120},
}


def _variant(size: str, patch_size: int) -> Variant[VisionTransformer]:
    def make(image_size: int = 224, **options: Any) -> VisionTransformer:
        return VisionTransformer(image_size, patch_size, **_SIZES[size], **options)

    return _FAMILY.classifier(
        f"ViT_{size}_{patch_size}", make, lambda weights: {"image_size": weights.meta["min_size"][0]}
    )


ViT_B_16_Weights, vit_b_16 = _variant("B", 16)
ViT_B_32_Weights, vit_b_32 = _variant("B", 32)
ViT_L_16_Weights, vit_l_16 = _variant("L", 16)
ViT_L_32_Weights, vit_l_32 = _variant("L", 32)
ViT_H_14_Weights, vit_h_14 = _variant("H", 14)

__all__ = ["VisionTransformer"]
__all__ += _FAMILY.names
