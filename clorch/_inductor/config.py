"""Settings of PyTorch's code generator. Any may be set and read back, and none has an effect."""

import types

from clorch._core.support.missing import missing_names

coordinate_descent_tuning = max_autotune = False
fx_graph_cache = True
triton = types.SimpleNamespace(cudagraphs=False, unique_kernel_names=True)

__getattr__ = missing_names(__name__)
