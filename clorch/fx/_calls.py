"""Turns a call that reached `__torch_function__` into the node that PyTorch would record for it.

In clorch a function and the method of the same name are one object, as are aliases. The caller's code tells them apart.
"""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, NamedTuple

from clorch._core.dispatch import define
from clorch._core.tensor.base import Tensor
from clorch._runtime.observe.callsite import is_ours
from clorch._runtime.system.naming import other_names, own_name
from clorch.fx._bytecode import called_attribute
from clorch.fx._names import is_operator, public_path, stem_of_path
from clorch.fx._source import COMPARISONS
from clorch.nn import functional as F

Function = Callable[..., Any]

# PyTorch writes these in Python. They pass on each required argument by position, and all the others by name.
_IN_PYTHON = {
    "torch": "cdist norm split stft tensordot unique unique_consecutive",
    "torch.nn.functional": """
        adaptive_avg_pool2d adaptive_avg_pool3d adaptive_max_pool1d adaptive_max_pool2d adaptive_max_pool3d affine_grid
        alpha_dropout batch_norm binary_cross_entropy binary_cross_entropy_with_logits celu cosine_embedding_loss
        cross_entropy ctc_loss dropout dropout1d dropout2d dropout3d elu embedding embedding_bag feature_alpha_dropout
        fold fractional_max_pool2d fractional_max_pool3d gaussian_nll_loss glu grid_sample group_norm gumbel_softmax
        hardsigmoid hardswish hardtanh hinge_embedding_loss huber_loss instance_norm interpolate kl_div l1_loss
        layer_norm leaky_relu linear_cross_entropy local_response_norm log_softmax lp_pool1d lp_pool2d lp_pool3d
        margin_ranking_loss max_pool1d max_pool2d max_pool3d max_unpool1d max_unpool2d max_unpool3d mish mse_loss
        multi_head_attention_forward multi_margin_loss multilabel_margin_loss multilabel_soft_margin_loss nll_loss
        normalize pad poisson_nll_loss relu relu6 rms_norm rrelu selu silu smooth_l1_loss soft_margin_loss softmax
        softmin softsign tanhshrink threshold triplet_margin_loss triplet_margin_with_distance_loss unfold
    """,
}
# The methods that PyTorch reports for Python's operators on a real tensor.
_OPERATOR_METHODS = {f"__{name}__": name for name in ("add", "sub", "mul", "matmul", "pow", *COMPARISONS)}
_OPERATOR_METHODS |= {"__truediv__": "div", "__mod__": "remainder"}
_OPERATOR_METHODS |= {"__iadd__": "add_", "__isub__": "sub_", "__imul__": "mul_", "__itruediv__": "div_"}


class Call(NamedTuple):
    op: str
    target: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    name: str | None = None


def _caller() -> FrameType:
    """The frame that called the op. It is one of clorch's own if that is a model of ours."""
    frame = sys._getframe(1)
    while frame.f_back is not None and is_ours(frame):
        if frame.f_globals is vars(define):
            return frame.f_back
        frame = frame.f_back
    return frame


def _method_name(function: Function) -> str | None:
    members = vars(Tensor)
    if members.get(function.__name__) is function:
        return function.__name__
    return next((name for name, member in members.items() if member is function), None)


def _with_keywords(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    signature = inspect.signature(function)
    bound = signature.bind(*args, **kwargs)
    bound.apply_defaults()
    required = [name for name, each in signature.parameters.items() if each.default is each.empty]
    keywords = {name: value for name, value in bound.arguments.items() if name not in required}
    if function is F.l1_loss and keywords["weight"] is None:
        del keywords["weight"]
    return tuple(bound.arguments[name] for name in required), keywords


def recorded(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Call:
    if is_operator(function):
        return Call("call_function", function, args, kwargs)
    path = public_path(function)
    owner, spelling = called_attribute(_caller()) or (None, "")
    if owner is None and args and isinstance(args[0], Tensor) and vars(Tensor).get(spelling) is function:
        return Call("call_method", spelling, args, kwargs)
    if owner is not None and vars(owner).get(spelling) is function and (homes := other_names(own_name(owner.__name__))):
        path = f"{homes[-1]}.{spelling}"
    if path is None:
        if (method := _method_name(function)) is not None:
            return Call("call_method", _OPERATOR_METHODS.get(method, method), args, kwargs)
        return Call("call_function", function, args, kwargs)
    home, _, name = path.rpartition(".")
    if function in (F.sigmoid, F.tanh) and home == "torch.nn.functional" and args:
        return Call("call_method", name, args, kwargs)
    if name == "einsum" and len(args) == 2 and isinstance(args[0], str) and isinstance(args[1], tuple | list):
        args = args[0], *args[1]
    if name.removesuffix("_with_indices") in _IN_PYTHON.get(home, "").split():
        args, kwargs = _with_keywords(function, args, kwargs)
        if kwargs.get("return_indices") is True and not name.endswith("_with_indices"):
            return Call("call_function", getattr(F, f"{name}_with_indices"), args, kwargs)
    return Call("call_function", function, args, kwargs, stem_of_path(path))
