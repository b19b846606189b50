"""One weight in its small form, with its bias."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from clorch._core.tensor.base import Tensor
from clorch._operators.neural.quantized import quantized_linear
from clorch._runtime.ir import dtypes
from clorch.ao._schemes import HALF, PER_CHANNEL, PER_TENSOR, Scheme
from clorch.nn.modules.module import Module

_FORMAT = 1
_SMALLEST_SCALE, _LARGEST_HALF = float(np.finfo(np.float32).eps), float(np.finfo(np.float16).max)


class PackedWeight(Module):
    """`weight` is float16, or int8 with a `scale` for the whole of it or for each row."""

    weight: Tensor
    scale: Tensor | None
    bias: Tensor | None

    def __init__(self, weight: Tensor, bias: Tensor | None, scheme: Scheme) -> None:
        super().__init__()
        if weight.ndim != 2 or (bias is not None and bias.shape != weight.shape[:1]):
            shapes = [None if each is None else list(each.shape) for each in (weight, bias)]
            raise RuntimeError(f"Expected a 2D weight and a bias for each of its rows, but the shapes are {shapes}")
        weight, scale = weight.detach().float().contiguous(), None
        if scheme == HALF:
            small = weight.clamp(-_LARGEST_HALF, _LARGEST_HALF).half()
        else:
            peak = weight.abs().amax(1) if scheme == PER_CHANNEL else weight.abs().max()
            scale = (peak / 127.5).clamp(min=_SMALLEST_SCALE)
            small = (weight * scale.reciprocal().unsqueeze(-1)).round().clamp(-128, 127).to(dtypes.int8)
        # An entry, since a state dict's metadata is lost in a plain dict or a safetensors file.
        self.register_buffer("format", weight.new_full((), _FORMAT, dtype=dtypes.int64))
        self.register_buffer("weight", small)
        self.register_buffer("scale", scale)
        self.register_buffer("bias", None if bias is None else bias.detach().float().clone())
        # Reading a value also runs the work above, which until then would keep the float weight alive.
        if not weight.is_meta and not (small if scale is None else scale).isfinite().all():
            raise AssertionError("A weight that holds NaN or infinity cannot be quantized")

    @property
    def scheme(self) -> Scheme:
        return HALF if self.scale is None else PER_CHANNEL if self.scale.ndim else PER_TENSOR

    @property
    def dtype(self) -> dtypes.dtype:
        return self.scheme.dtype

    def widened(self) -> Tensor:
        return self.weight.float() if self.scale is None else self.weight.float() * self.scale.unsqueeze(-1)

    def project(self, input: Tensor) -> Any:
        require_float32(input)
        if input.shape[-1:] != self.weight.shape[1:]:
            raise RuntimeError(
                f"Expected {self.weight.size(1)} features in the last dimension, but the shape is {list(input.shape)}"
            )
        return quantized_linear(input, self.weight, self.scale, self.bias)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """`half()` and `float()` leave the stored form alone."""

        def move(tensor: Tensor) -> Tensor:
            new = fn(tensor)
            return new if new.dtype is tensor.dtype else tensor.to(new.device)

        return super()._apply(move, recurse)

    def _load_from_state_dict(self, state_dict: dict[str, Any], prefix: str, *rest: Any) -> None:
        version, weight, scale = (state_dict.get(prefix + name) for name in ("format", "weight", "scale"))
        errors = rest[-1]
        if isinstance(version, Tensor) and not version.is_meta and version.tolist() != _FORMAT:
            errors.append(f"{prefix}format is {version.tolist()}, but this clorch reads format {_FORMAT}. Upgrade it")
        elif isinstance(weight, Tensor) and weight.dtype is not self.weight.dtype:
            errors.append(
                f"{prefix}weight is {weight.dtype} in the checkpoint, but {self.weight.dtype} in the model. "
                "Quantize both with the same dtype"
            )
        else:
            # A checkpoint with a scale for each row loads into a layer with one scale, and the other way round.
            if self.scale is not None and isinstance(scale, Tensor) and scale.shape != self.scale.shape:
                self.scale = self.scale.new_ones(len(self.weight) if scale.ndim else ())
            super()._load_from_state_dict(state_dict, prefix, *rest)


class Quantized(Module):
    """A layer that prints with no children, since they are only its weights."""

    _FLOAT_MODULE: ClassVar[type[Module]]

    def _get_name(self) -> str:
        return f"DynamicQuantized{self._FLOAT_MODULE.__name__}"

    def __repr__(self) -> str:
        return f"{self._get_name()}({self.extra_repr()})"


def require_float32(input: Tensor) -> None:
    if not isinstance(input, Tensor) or input.dtype is not dtypes.float32:
        given = input.dtype if isinstance(input, Tensor) else type(input).__name__
        raise RuntimeError(f"A dynamically quantized layer takes torch.float32 tensors, not {given}")


def require_type(layer: Module, kind: type[Module]) -> None:
    if not isinstance(layer, kind):
        raise AssertionError(f"This from_float() takes an nn.{kind.__name__}, not a {type(layer).__name__}")
