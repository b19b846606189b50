"""Swaps a model's layers for dynamically quantized ones."""

from __future__ import annotations

import copy
from collections.abc import Iterator, Mapping, Set
from typing import Any

from clorch import nn
from clorch._core.support.refusals import Refused
from clorch._runtime.ir import dtypes
from clorch._runtime.ir.unheld_dtypes import qint8, quint4x2, quint8
from clorch.ao.nn.quantized import dynamic
from clorch.ao.quantization.qconfig import default_dynamic_qconfig, float16_dynamic_qconfig
from clorch.nn.modules.linear import NonDynamicallyQuantizableLinear
from clorch.nn.utils.parametrize import type_before_parametrizations

_BY_DEFAULT = {
    nn.Linear: dynamic.Linear,
    nn.LSTM: dynamic.LSTM,
    nn.GRU: dynamic.GRU,
    nn.LSTMCell: dynamic.LSTMCell,
    nn.GRUCell: dynamic.GRUCell,
    nn.RNNCell: dynamic.RNNCell,
}
_FORWARD_HOOKS = (
    *("_forward_pre_hooks", "_forward_pre_hooks_with_kwargs"),
    *("_forward_hooks", "_forward_hooks_with_kwargs", "_forward_hooks_always_called"),
)


class _Embedding(Refused, reason="clorch does not quantize embeddings"):
    """PyTorch's mapping has them, so asking for one must not pass in silence."""


def get_default_dynamic_quant_module_mappings() -> dict[Any, Any]:
    """The class that replaces each type of float layer."""
    others = {NonDynamicallyQuantizableLinear: dynamic.Linear, nn.Embedding: _Embedding, nn.EmbeddingBag: _Embedding}
    return {**_BY_DEFAULT, **others}


def quantize_dynamic(
    model: nn.Module,
    qconfig_spec: Set[Any] | Mapping[Any, Any] | None = None,
    dtype: dtypes.dtype = qint8,
    mapping: Mapping[Any, Any] | None = None,
    inplace: bool = False,
) -> Any:
    """The model in eval mode, with its linear and recurrent layers' weights held as int8 or float16.

    `qconfig_spec` is a set of types and dotted names, or a dict that gives each a QConfig or None in place of `dtype`.
    `mapping` gives the class whose `from_float` replaces each type.
    """
    qconfigs = _qconfigs(qconfig_spec, dtype)
    mapping = get_default_dynamic_quant_module_mappings() if mapping is None else mapping
    model = model if inplace else copy.deepcopy(model)
    # All are made first, so that an error leaves the model as it was.
    swaps = [
        (parent, name, _converted(layer, qconfig, mapping, path))
        for parent, name, layer, qconfig, path in _chosen(model, "", _qconfig_of(model, "", None, qconfigs), qconfigs)
        if type_before_parametrizations(layer) in mapping
    ]
    model.eval()
    for parent, name, layer in swaps:
        parent._modules[name] = layer
    for module in model.modules():
        vars(module).pop("qconfig", None)
    return model


def _qconfigs(spec: Any, dtype: dtypes.dtype) -> Mapping[Any, Any]:
    if isinstance(spec, Mapping):
        return spec
    if spec is not None and not isinstance(spec, Set):
        raise AttributeError(f"qconfig_spec takes a set or a dict of types and names, not a {type(spec).__name__}")
    if dtype in (quint8, quint4x2):
        raise NotImplementedError(f"dtype={dtype} is for embeddings, which clorch does not quantize")
    if dtype not in (qint8, dtypes.float16):
        error = ValueError if spec is None else RuntimeError
        raise error(f"quantize_dynamic takes dtype torch.qint8 or torch.float16, not {dtype}")
    qconfig = default_dynamic_qconfig if dtype is qint8 else float16_dynamic_qconfig
    return dict.fromkeys(_BY_DEFAULT if spec is None else spec, qconfig)


def _qconfig_of(module: nn.Module, path: str, inherited: Any, qconfigs: Mapping[Any, Any]) -> Any:
    """A module's own attribute prevails over its name, that over its type, and that over its parent."""
    by_type = qconfigs.get(type_before_parametrizations(module), inherited)
    return getattr(module, "qconfig", qconfigs.get(path, by_type))


def _chosen(parent: nn.Module, prefix: str, inherited: Any, qconfigs: Mapping[Any, Any]) -> Iterator[tuple[Any, ...]]:
    for name, child in parent.named_children():
        qconfig = _qconfig_of(child, prefix + name, inherited, qconfigs)
        yield from _chosen(child, f"{prefix}{name}.", qconfig, qconfigs)
        if qconfig is not None:
            yield parent, name, child, qconfig, prefix + name


def _converted(layer: nn.Module, qconfig: Any, mapping: Mapping[Any, Any], path: str) -> Any:
    kind = mapping[type_before_parametrizations(layer)]
    if isinstance(kind, type) and issubclass(kind, Refused):
        raise NotImplementedError(
            f"clorch cannot quantize {path!r} ({type(layer).__name__}), only Linear, LSTM, GRU and the recurrent "
            "cells. Leave it out of qconfig_spec, or give it None there"
        )
    has_own = "qconfig" in vars(layer)
    layer.qconfig = qconfig
    try:
        new = kind.from_float(layer)
    finally:
        if not has_own:
            del layer.qconfig
    for name in _FORWARD_HOOKS:
        getattr(new, name).update(getattr(layer, name))
    return new
