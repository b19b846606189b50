"""Versions: clorch's own, and that of the PyTorch which it follows."""

from clorch._core.support.missing import missing_names
from clorch._core.support.versions import TorchVersion, cuda_version

__all__ = ["__version__", "clorch", "cuda", "debug", "hip", "pytorch", "xpu"]

clorch = "0.1.0"
pytorch = "2.13.0"
__version__ = TorchVersion(f"{pytorch}+clorch.{clorch}")

cuda = cuda_version()
hip = xpu = None
debug = False

__getattr__ = missing_names(__name__)
