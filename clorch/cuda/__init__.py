"""The accelerators that JAX finds."""

from clorch._core.support.missing import missing_names as _missing_names
from clorch._runtime.memory.exhaustion import OutOfMemoryError
from clorch.cuda import amp, nvtx, profiler
from clorch.cuda._devices import *
from clorch.cuda._monitoring import *
from clorch.cuda._runtime_api import *
from clorch.cuda._storage_types import *
from clorch.cuda._tensor_types import *
from clorch.cuda.graphs import *
from clorch.cuda.memory import *
from clorch.cuda.random import *
from clorch.cuda.streams import *

__getattr__ = _missing_names(__name__)
