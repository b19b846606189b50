"""clorch runs PyTorch programs on JAX. Each module imported with `*` lists its exports in `__all__`."""

import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

from clorch import _pickling, autograd, kernel_cache, utils
from clorch._asarray import asarray
from clorch._core.missing import missing_names as _missing_names
from clorch._core.printing import *
from clorch._core.shortage import *
from clorch._execution import *
from clorch._launcher import *
from clorch._ops import expanded_writes as _expanded_writes
from clorch._ops import operators as _operators
from clorch._ops import subclassing as _subclassing
from clorch._ops.algebra import *
from clorch._ops.arithmetic import *
from clorch._ops.arranging.buffers import *
from clorch._ops.arranging.diagonals import *
from clorch._ops.arranging.grids import *
from clorch._ops.arranging.numpy_indexing import *
from clorch._ops.arranging.repeating import *
from clorch._ops.arranging.splitting import *
from clorch._ops.arranging.stacking import *
from clorch._ops.arranging.strided_only import *
from clorch._ops.arranging.unchecked_indexing import *
from clorch._ops.arranging.view_copies import *
from clorch._ops.assertions import *
from clorch._ops.bitwise import *
from clorch._ops.calculus import *
from clorch._ops.comparison import *
from clorch._ops.construction import *
from clorch._ops.copies import *
from clorch._ops.elementary import *
from clorch._ops.extrema import *
from clorch._ops.factories import *
from clorch._ops.foreach import *
from clorch._ops.gathering import *
from clorch._ops.indexing import *
from clorch._ops.inspection import *
from clorch._ops.interchange import *
from clorch._ops.joining import *
from clorch._ops.legacy import *
from clorch._ops.mathematics.bessel import *
from clorch._ops.mathematics.classification import *
from clorch._ops.mathematics.complex_numbers import *
from clorch._ops.mathematics.divisors import *
from clorch._ops.mathematics.error_functions import *
from clorch._ops.mathematics.floats import *
from clorch._ops.mathematics.gamma import *
from clorch._ops.mathematics.logarithms import *
from clorch._ops.mathematics.rounding import *
from clorch._ops.mathematics.trigonometry import *
from clorch._ops.ordering.distinct import *
from clorch._ops.ordering.histograms import *
from clorch._ops.ordering.ranks import *
from clorch._ops.ordering.running import *
from clorch._ops.ordering.searching import *
from clorch._ops.ordering.sorting import *
from clorch._ops.products import *
from clorch._ops.reductions import *
from clorch._ops.reshaping import *
from clorch._ops.sampling import *
from clorch._ops.scattering import *
from clorch._ops.segment_reductions import *
from clorch._ops.slicing import *
from clorch._ops.softmax import *
from clorch._ops.spectral import *
from clorch._ops.statistics import *
from clorch._ops.totals import *
from clorch._ops.warning import *
from clorch._ops.weighted_sampling import *
from clorch._storage_methods import resize_as_
from clorch._types import *
from clorch.autograd._tensor_methods import detach, detach_
from clorch.autograd.anomaly_mode import is_anomaly_check_nan_enabled, is_anomaly_enabled, set_anomaly_enabled
from clorch.autograd.grad_mode import *
from clorch.random import Generator, default_generator, get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from clorch.storage import *

# isort: split
# These packages are written on top of the names above.
from clorch import amp, nn, random, version
from clorch.amp import GradScaler
from clorch.amp.autocast_mode import *
from clorch.nn._dense_exports import *
from clorch.nn._norm_exports import *
from clorch.nn._recurrent_exports import *
from clorch.nn._spatial_exports import *
from clorch.version import __version__

# These add nothing to Tensor, so they load when first used.
if _TYPE_CHECKING:
    from clorch import (
        _C,
        _VF,
        __config__,
        _dynamo,
        _higher_order_ops,
        _inductor,
        _subclasses,
        accelerator,
        backends,
        checkpoint,
        compiler,
        cpu,
        cuda,
        datasets,
        distributed,
        distributions,
        fft,
        func,
        functional,
        futures,
        fx,
        hub,
        jit,
        library,
        linalg,
        llm,
        masked,
        memory,
        mps,
        multiprocessing,
        onnx,
        ops,
        optim,
        overrides,
        profiler,
        quasirandom,
        return_types,
        serialization,
        signal,
        sparse,
        special,
        testing,
        torch_version,
        types,
        vision,
        xpu,
        zoo,
    )
    from clorch._explain import explain
    from clorch._notebook import load_ipython_extension, unload_ipython_extension
    from clorch._ops.algebra.extreme_eigenpairs import lobpcg
    from clorch._ops.quantizing import fake_quantize_per_channel_affine, fake_quantize_per_tensor_affine
    from clorch._streams import Event, Stream
    from clorch._symbolic import SymBool, SymFloat, SymInt, cond, sym_float, sym_int, sym_max, sym_min, while_loop
    from clorch.accelerator._modules import get_device_module
    from clorch.compiler import compile
    from clorch.func import vmap
    from clorch.memory._freeing import release, scope
    from clorch.serialization import load, save

torch = _sys.modules[__name__]  # PyTorch has this too, and scripts do write `torch.torch`.

_LAZY_MODULES = """
    _C _VF __config__ _dynamo _higher_order_ops _inductor _subclasses accelerator backends checkpoint compiler cpu cuda
    datasets distributed distributions fft func functional futures fx hub jit library linalg llm masked memory mps
    multiprocessing onnx ops optim overrides profiler quasirandom return_types serialization signal sparse special
    testing torch_version types vision xpu zoo
"""
_LAZY_MEMBERS = {
    "_explain": "explain",
    "_notebook": "load_ipython_extension unload_ipython_extension",
    "_ops.algebra.extreme_eigenpairs": "lobpcg",
    "_ops.quantizing": "_scaled_mm fake_quantize_per_channel_affine fake_quantize_per_tensor_affine",
    "_streams": "Event Stream",
    "_symbolic": """
        SymBool SymFloat SymInt _assert _check _check_index _check_is_size _check_not_implemented _check_tensor_all
        _check_tensor_all_with _check_type _check_value _check_with cond sym_constrain_range
        sym_constrain_range_for_size sym_float sym_int sym_ite sym_max sym_min sym_not sym_sqrt sym_sum while_loop
    """,
    "accelerator._modules": "get_device_module",
    "compiler": "compile",
    "func": "vmap",
    "memory._freeing": "release scope",
    "serialization": "load save",
}
_LAZY = {name: name for name in _LAZY_MODULES.split()}
_LAZY |= {name: module for module, names in _LAZY_MEMBERS.items() for name in names.split()}

__getattr__ = _missing_names(__name__, _LAZY)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
