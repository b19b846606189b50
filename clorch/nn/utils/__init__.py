"""Utilities for parameters and their gradients."""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from clorch._core.support.missing import missing_names
from clorch.nn.utils import rnn
from clorch.nn.utils.clip_grad import (
    clip_grad_norm,
    clip_grad_norm_,
    clip_grad_value_,
    clip_grads_with_norm_,
    get_total_norm,
)
from clorch.nn.utils.convert_parameters import parameters_to_vector, vector_to_parameters

# These two cannot be lazy: a later import of the submodule would displace the function of the same name.
from clorch.nn.utils.spectral_norm import remove_spectral_norm, spectral_norm
from clorch.nn.utils.weight_norm import remove_weight_norm, weight_norm

if _TYPE_CHECKING:
    from clorch.nn.utils import fusion, init, memory_format, parametrizations, parametrize, prune, stateless
    from clorch.nn.utils.fusion import (
        fuse_conv_bn_eval,
        fuse_conv_bn_weights,
        fuse_linear_bn_eval,
        fuse_linear_bn_weights,
    )
    from clorch.nn.utils.init import skip_init
    from clorch.nn.utils.memory_format import convert_conv2d_weight_memory_format, convert_conv3d_weight_memory_format

__all__ = [
    "clip_grad_norm",
    "clip_grad_norm_",
    "clip_grad_value_",
    "clip_grads_with_norm_",
    "convert_conv2d_weight_memory_format",
    "convert_conv3d_weight_memory_format",
    "fuse_conv_bn_eval",
    "fuse_conv_bn_weights",
    "fuse_linear_bn_eval",
    "fuse_linear_bn_weights",
    "get_total_norm",
    "parameters_to_vector",
    "parametrizations",
    "parametrize",
    "remove_spectral_norm",
    "remove_weight_norm",
    "rnn",
    "skip_init",
    "spectral_norm",
    "stateless",
    "vector_to_parameters",
    "weight_norm",
]

_LAZY_MODULES = {
    "fusion": ["fuse_conv_bn_eval", "fuse_conv_bn_weights", "fuse_linear_bn_eval", "fuse_linear_bn_weights"],
    "init": ["skip_init"],
    "memory_format": ["convert_conv2d_weight_memory_format", "convert_conv3d_weight_memory_format"],
    "parametrizations": [],
    "parametrize": [],
    "prune": [],
    "stateless": [],
}
_LAZY = {name: module for module, names in _LAZY_MODULES.items() for name in (module, *names)}

__getattr__ = missing_names(__name__, _LAZY)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
