"""The words that describe an operator, and those that say where one of its kernels serves."""

from __future__ import annotations

import enum


class _Word(enum.Enum):
    def __repr__(self) -> str:
        return f"<{self}: {self.value}>"


_TAGS = """
    core cudagraph_unsafe data_dependent_output dynamic_output_shape flexible_layout generated inplace inplace_view
    maybe_aliasing_or_mutating needs_contiguous_strides needs_exact_strides needs_fixed_stride_order
    nondeterministic_bitwise nondeterministic_seeded out out_variant pointwise pt2_compliant_tag reduction view_copy
"""
_BACKENDS = ("CPU", "CUDA", "Meta", "HIP", "HPU", "IPU", "Lazy", "MPS", "MTIA", "PrivateUse1", "XLA", "XPU")
_LAYERS = """
    ADInplaceOrView Autograd AutogradOther BackendSelect CompositeExplicitAutograd
    CompositeExplicitAutogradNonFunctional CompositeImplicitAutograd Conjugate FuncTorchBatched Functionalize Negative
    PreDispatch Python PythonDispatcher PythonTLSSnapshot Undefined ZeroTensor NestedTensor Sparse
"""
_PREFIXES = ("", "Autocast", "Autograd", "NestedTensor", "Quantized", "Sparse", "SparseCsr")
_KEYS = [*_LAYERS.split(), *(prefix + backend for prefix in _PREFIXES for backend in _BACKENDS)]

Tag = _Word("Tag", _TAGS, module="clorch", start=0)  # type: ignore[call-arg]
DispatchKey = _Word("DispatchKey", _KEYS, module="clorch", start=0)  # type: ignore[call-arg]
