"""The dynamically quantized affine layer."""

from __future__ import annotations

from typing import Any, Self

from clorch import nn
from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.unheld_dtypes import qint8
from clorch.ao._schemes import PER_CHANNEL, scheme_for, scheme_of
from clorch.ao.nn.quantized.dynamic.modules._packed import PackedWeight, Quantized, require_type

__all__ = ["Linear"]


class Linear(Quantized):
    """`nn.Linear` for inference, with an int8 or float16 weight. It is made by `from_float`, or loads a state dict."""

    _FLOAT_MODULE = nn.Linear

    def __init__(self, in_features: int, out_features: int, bias_: bool = True, dtype: dtypes.dtype = qint8) -> None:
        super().__init__()
        self.in_features, self.out_features = in_features, out_features
        self.scale, self.zero_point = 1.0, 0  # Those of a quantized output, so unused, as in PyTorch.
        bias = zeros(out_features) if bias_ else None
        self._packed_params = PackedWeight(zeros(out_features, in_features), bias, scheme_for(dtype))

    @classmethod
    def from_float(cls, mod: nn.Module, use_precomputed_fake_quant: bool = False) -> Self:
        """The second argument concerns only static quantization, as in PyTorch."""
        require_type(mod, nn.Linear)
        scheme = scheme_of(mod)
        layer = cls(mod.in_features, mod.out_features, dtype=scheme.dtype)
        layer._packed_params = PackedWeight(mod.weight, mod.bias, scheme)
        return layer

    def forward(self, x: Tensor) -> Any:
        return self._packed_params.project(x)

    def weight(self) -> Tensor:
        """A new float32 tensor of the values that the stored weight stands for."""
        return self._packed_params.widened()

    def bias(self) -> Tensor | None:
        return self._packed_params.bias

    def _weight_bias(self) -> tuple[Tensor, Tensor | None]:
        return self.weight(), self.bias()

    def set_weight_bias(self, w: Tensor, b: Tensor | None) -> None:
        """Quantize a float weight as the present one was."""
        if w.shape != (self.out_features, self.in_features):
            raise RuntimeError(
                f"Expected a weight of shape {[self.out_features, self.in_features]}, not {list(w.shape)}"
            )
        self._packed_params = PackedWeight(w, b, self._packed_params.scheme)

    def extra_repr(self) -> str:
        scheme = self._packed_params.scheme
        settings = f"in_features={self.in_features}, out_features={self.out_features}, dtype={scheme.dtype}"
        extent = "channel" if scheme == PER_CHANNEL else "tensor"
        return f"{settings}, qscheme=torch.per_{extent}_affine" if scheme.dtype is qint8 else settings
