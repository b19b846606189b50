"""Automatic differentiation."""

from clorch._core.missing import missing_names
from clorch.autograd import _tensor_methods
from clorch.autograd._backward import backward, grad
from clorch.autograd.grad_mode import enable_grad, inference_mode, no_grad, set_grad_enabled

__all__ = ["backward", "enable_grad", "grad", "inference_mode", "no_grad", "set_grad_enabled"]

__getattr__ = missing_names(__name__)
