"""Settings of PyTorch's tracer. Any may be set and read back, and none has an effect."""

from clorch._core.support.missing import missing_names

accumulated_cache_size_limit = accumulated_recompile_limit = 256
cache_size_limit = recompile_limit = 8
capture_dynamic_output_shape_ops = capture_scalar_outputs = suppress_errors = verbose = False

__getattr__ = missing_names(__name__)
