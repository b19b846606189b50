"""The GPUs that JAX finds."""

from clorch._core.missing import missing_names as _missing_names
from clorch.cuda._devices import *

__getattr__ = _missing_names(__name__)
