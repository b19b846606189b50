"""clorch runs PyTorch programs on JAX. Each module imported with `*` lists its exports in `__all__`."""

import sys as _sys
from typing import TYPE_CHECKING as _TYPE_CHECKING

from clorch import _compat, autograd, kernel_cache, utils
from clorch._core.settings.execution import *
from clorch._core.support import renamed as _renamed
from clorch._core.support.missing import missing_names as _missing_names
from clorch._core.tape.shortage import *
from clorch._core.tensor.printing import *
from clorch._dispatching import wrappers as _wrapper_subclasses
from clorch._operators import expanded_writes as _expanded_writes
from clorch._operators import operators as _python_operators
from clorch._operators import subclassing as _subclassing
from clorch._operators.algebra import *
from clorch._operators.arithmetic import *
from clorch._operators.arranging.buffers import *
from clorch._operators.arranging.diagonals import *
from clorch._operators.arranging.grids import *
from clorch._operators.arranging.numpy_indexing import *
from clorch._operators.arranging.repeating import *
from clorch._operators.arranging.sparse_forms import *
from clorch._operators.arranging.splitting import *
from clorch._operators.arranging.stacking import *
from clorch._operators.arranging.unchecked_indexing import *
from clorch._operators.arranging.view_copies import *
from clorch._operators.assertions import *
from clorch._operators.bitwise import *
from clorch._operators.calculus import *
from clorch._operators.comparison import *
from clorch._operators.constants import *
from clorch._operators.construction import *
from clorch._operators.copies import *
from clorch._operators.elementary import *
from clorch._operators.extrema import *
from clorch._operators.factories import *
from clorch._operators.foreach import *
from clorch._operators.gathering import *
from clorch._operators.indexing import *
from clorch._operators.inspection import *
from clorch._operators.interchange import *
from clorch._operators.joining import *
from clorch._operators.legacy import *
from clorch._operators.mathematics.bessel import *
from clorch._operators.mathematics.classification import *
from clorch._operators.mathematics.complex_numbers import *
from clorch._operators.mathematics.divisors import *
from clorch._operators.mathematics.error_functions import *
from clorch._operators.mathematics.floats import *
from clorch._operators.mathematics.gamma import *
from clorch._operators.mathematics.logarithms import *
from clorch._operators.mathematics.rounding import *
from clorch._operators.mathematics.trigonometry import *
from clorch._operators.ordering.distinct import *
from clorch._operators.ordering.histograms import *
from clorch._operators.ordering.ranks import *
from clorch._operators.ordering.running import *
from clorch._operators.ordering.searching import *
from clorch._operators.ordering.sorting import *
from clorch._operators.products import *
from clorch._operators.reductions import *
from clorch._operators.refused import *
from clorch._operators.reshaping import *
from clorch._operators.sampling import *
from clorch._operators.scattering import *
from clorch._operators.segment_reductions import *
from clorch._operators.slicing import *
from clorch._operators.softmax import *
from clorch._operators.spectral import *
from clorch._operators.statistics import *
from clorch._operators.totals import *
from clorch._operators.warning import *
from clorch._operators.weighted_sampling import *
from clorch._tools.launcher import *
from clorch.autograd._tensor_methods import detach, detach_
from clorch.autograd.anomaly_mode import is_anomaly_check_nan_enabled, is_anomaly_enabled, set_anomaly_enabled
from clorch.autograd.grad_mode import *
from clorch.random import (
    Generator,
    default_generator,
    get_rng_state,
    initial_seed,
    manual_seed,
    seed,
    set_rng_state,
    thread_safe_generator,
)
from clorch.storage import *
from clorch.storage import _pickling as _tensor_pickling
from clorch.storage._asarray import asarray
from clorch.storage._tensor_methods import resize_as_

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
        __config__,
        __future__,
        accelerator,
        ao,
        backends,
        checkpoint,
        compiler,
        cpu,
        cuda,
        datasets,
        distributed,
        distributions,
        export,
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
        nested,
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
    from clorch._dispatching.tags import DispatchKey, Tag
    from clorch._exporting.jax_functions import to_jax
    from clorch._operators.algebra.extreme_eigenpairs import lobpcg
    from clorch._operators.quantizing import fake_quantize_per_channel_affine, fake_quantize_per_tensor_affine
    from clorch._tools.explain import explain
    from clorch._tools.notebook import load_ipython_extension, unload_ipython_extension
    from clorch.accelerator._modules import get_device_module
    from clorch.accelerator._streams import Event, Stream
    from clorch.compiler import compile
    from clorch.compiler._symbolic import (
        SymBool,
        SymFloat,
        SymInt,
        cond,
        sym_float,
        sym_int,
        sym_max,
        sym_min,
        while_loop,
    )
    from clorch.cuda import AcceleratorError
    from clorch.func import vmap
    from clorch.memory._freeing import release, scope
    from clorch.serialization import load, save

torch = _sys.modules[__name__]  # PyTorch has this too, and scripts do write `torch.torch`.

_LAZY_MODULES = """
    __config__ __future__ accelerator ao backends checkpoint compiler cpu cuda datasets distributed distributions
    export fft func functional futures fx hub jit library linalg llm masked memory mps multiprocessing nested onnx
    ops optim overrides profiler quasirandom return_types serialization signal sparse special testing torch_version
    types vision xpu zoo
"""
_LAZY_MEMBERS = {
    "_dispatching.tags": "DispatchKey Tag",
    "_exporting.jax_functions": "to_jax",
    "_tools.explain": "explain",
    "_tools.notebook": "load_ipython_extension unload_ipython_extension",
    "_operators.algebra.extreme_eigenpairs": "lobpcg",
    "_operators.neural.scaled": "_scaled_mm_v2",
    "_operators.quantizing": "_scaled_mm fake_quantize_per_channel_affine fake_quantize_per_tensor_affine",
    "accelerator._streams": "Event Stream",
    "compiler._symbolic": """
        SymBool SymFloat SymInt _assert _check _check_index _check_is_size _check_not_implemented _check_tensor_all
        _check_tensor_all_with _check_type _check_value _check_with cond sym_constrain_range
        sym_constrain_range_for_size sym_float sym_int sym_ite sym_max sym_min sym_not sym_sqrt sym_sum while_loop
    """,
    "accelerator._modules": "get_device_module",
    "compiler": "compile",
    "cuda": "AcceleratorError",
    "func": "vmap",
    "memory._freeing": "release scope",
    "serialization": "load save",
}
_LAZY = {name: name for name in _LAZY_MODULES.split()}
_LAZY |= {name: module for module, names in _LAZY_MEMBERS.items() for name in names.split()}

__getattr__ = _missing_names(__name__, _LAZY)
_compat.install()
_renamed.install()


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
