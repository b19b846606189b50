"""Automatic differentiation."""

from clorch._core.support.missing import missing_names
from clorch._core.tape.packing import SavedTensor
from clorch.autograd import _tensor_methods, function, functional, grad_mode, graph
from clorch.autograd._backward import backward, grad
from clorch.autograd.anomaly_mode import detect_anomaly, set_detect_anomaly
from clorch.autograd.function import Function
from clorch.autograd.grad_mode import (
    enable_grad,
    enforce_grad_layout_policy,
    inference_mode,
    is_multithreading_enabled,
    no_grad,
    set_grad_enabled,
    set_multithreading_enabled,
)
from clorch.autograd.gradcheck import gradcheck, gradgradcheck
from clorch.autograd.variable import Variable

__all__ = [
    "Function",
    "SavedTensor",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "enforce_grad_layout_policy",
    "function",
    "functional",
    "grad",
    "grad_mode",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "is_multithreading_enabled",
    "no_grad",
    "set_detect_anomaly",
    "set_grad_enabled",
    "set_multithreading_enabled",
]

__getattr__ = missing_names(
    __name__,
    {"forward_ad": "forward_ad", "profiler": "profiler", "profiler_util": "profiler_util"}
    | dict.fromkeys(["DeviceType", "ProfilerActivity", "_profiler_enabled", "kineto_available"], "profiler"),
)
