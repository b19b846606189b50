"""Operators written in Python, with a kernel for each device and a gradient of their own."""

from clorch._core.support.missing import missing_names
from clorch._core.support.refusals import refusal
from clorch._dispatching.operators import fallthrough_kernel
from clorch.library._checking import opcheck
from clorch.library._custom_op import CustomOpDef, custom_op
from clorch.library._inference import infer_schema
from clorch.library._library import Library, _scoped_library
from clorch.library._registering import (
    define,
    get_kernel,
    impl,
    register_autocast,
    register_autograd,
    register_fake,
    register_kernel,
    register_torch_dispatch,
    register_vmap,
)

__all__ = [
    "CustomOpDef",
    "Library",
    "custom_op",
    "define",
    "fallthrough_kernel",
    "get_kernel",
    "impl",
    "impl_abstract",
    "infer_schema",
    "opcheck",
    "register_autocast",
    "register_autograd",
    "register_fake",
    "register_kernel",
    "register_torch_dispatch",
    "register_vmap",
]

impl_abstract = register_fake
get_ctx = refusal("library.get_ctx", "no size is symbolic, so a fake function cannot give one that depends on data")
triton_op = refusal("library.triton_op", "clorch cannot run Triton kernels")
wrap_triton = refusal("library.wrap_triton", "clorch cannot run Triton kernels")

__getattr__ = missing_names(__name__)
