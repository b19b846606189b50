"""PyTorch's switches for its kernel libraries. Those for TF32 and determinism are honoured, and the rest are hints."""

from clorch._core.support.missing import missing_names
from clorch.backends import _flags, cpu, cuda, cudnn, mha, mkl, mkldnn, mps, nnpack, openmp, opt_einsum, quantized

__all__ = ["cpu", "cuda", "cudnn", "mha", "mkl", "mkldnn", "mps", "nnpack", "openmp", "opt_einsum", "quantized"]

fp32_precision: str
_flags.add_properties(__name__, fp32_precision=_flags.fp32_property("generic"))

__getattr__ = missing_names(__name__)
