"""The GPUs that JAX finds."""

from clorch._core.missing import missing_names as _missing_names
from clorch.cuda import amp
from clorch.cuda._devices import *
from clorch.cuda._tensor_types import *
from clorch.cuda.memory import *
from clorch.cuda.random import *

__getattr__ = _missing_names(__name__)
