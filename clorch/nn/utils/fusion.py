"""Folding a batch norm in evaluation mode into the layer before it."""

from __future__ import annotations

import copy
from typing import Any, TypeVar

from clorch._core.tensor.base import Tensor
from clorch._operators.factories import zeros_like
from clorch.nn.modules.module import Module
from clorch.nn.parameter import Parameter

__all__ = ["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"]

_M = TypeVar("_M", bound=Module)


def fuse_conv_bn_weights(
    conv_w: Tensor,
    conv_b: Tensor | None,
    bn_rm: Tensor,
    bn_rv: Tensor,
    bn_eps: float,
    bn_w: Tensor | None,
    bn_b: Tensor | None,
    transpose: bool = False,
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one layer that does both. With `transpose`, outputs run along dimension 1."""
    bias = zeros_like(bn_rm, dtype=conv_w.dtype) if conv_b is None else conv_b
    scale = (bn_rv + bn_eps).rsqrt() * (1 if bn_w is None else bn_w)
    fused_weight = conv_w * scale.reshape(-1, *[1] * (conv_w.ndim - 1 - transpose))
    fused_bias = (bias - bn_rm) * scale + (0 if bn_b is None else bn_b)
    return _parameter_like(fused_weight, conv_w), _parameter_like(fused_bias, bias)


def _parameter_like(value: Tensor, model: Tensor) -> Parameter:
    return Parameter(value.to(model.dtype), model.requires_grad)


def fuse_linear_bn_weights(
    linear_w: Tensor, linear_b: Tensor | None, bn_rm: Tensor, bn_rv: Tensor, bn_eps: float, bn_w: Tensor, bn_b: Tensor
) -> tuple[Parameter, Parameter]:
    """The weight and bias of one layer that does both."""
    return fuse_conv_bn_weights(linear_w, linear_b, bn_rm, bn_rv, bn_eps, bn_w, bn_b)


def fuse_conv_bn_eval(conv: _M, bn: Module, transpose: bool = False) -> _M:
    """A copy of `conv` that also does what `bn` does."""
    if conv.training or bn.training:
        raise AssertionError("Both layers must be in evaluation mode to be fused")
    if bn.running_mean is None or bn.running_var is None:
        raise AssertionError("A batch norm without running statistics cannot be fused")
    fused: Any = copy.deepcopy(conv)
    fused.weight, fused.bias = fuse_conv_bn_weights(
        conv.weight, conv.bias, bn.running_mean, bn.running_var, bn.eps, bn.weight, bn.bias, transpose
    )
    return fused


def fuse_linear_bn_eval(linear: _M, bn: Module) -> _M:
    """A copy of `linear` that also does what `bn` does."""
    if bn.num_features not in (1, linear.out_features):
        raise AssertionError(f"The batch norm has {bn.num_features} features, and the layer {linear.out_features}")
    return fuse_conv_bn_eval(linear, bn)
