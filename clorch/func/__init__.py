"""Transforms of functions. `vmap` applies `jax.vmap` to each kernel, and derivatives use each one's pullback."""

from clorch._core.support.missing import missing_names
from clorch.func._derivatives import grad, grad_and_value, vjp
from clorch.func._forward import jvp, linearize
from clorch.func._jacobians import hessian, jacfwd, jacrev
from clorch.func._modules import functional_call, functionalize, replace_all_batch_norm_modules_, stack_module_state
from clorch.func._rearranging import rearrange
from clorch.func._vmap import debug_unwrap, vmap

__all__ = [
    "debug_unwrap",
    "functional_call",
    "functionalize",
    "grad",
    "grad_and_value",
    "hessian",
    "jacfwd",
    "jacrev",
    "jvp",
    "linearize",
    "rearrange",
    "replace_all_batch_norm_modules_",
    "stack_module_state",
    "vjp",
    "vmap",
]

__getattr__ = missing_names(__name__)
