"""PyTorch's code generator, of which scripts touch only the settings. clorch compiles with XLA."""

from clorch._core.support.missing import missing_names
from clorch._inductor import config

__getattr__ = missing_names(__name__)
