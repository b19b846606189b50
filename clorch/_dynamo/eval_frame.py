"""Where libraries look for the class of compiled modules."""

from clorch._core.support.missing import missing_names
from clorch.compiler._compile import OptimizedModule

__all__ = ["OptimizedModule"]

__getattr__ = missing_names(__name__)
