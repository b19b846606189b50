"""Compiles a program for an H100, lowers it for a TPU, and says what is wrong with the results."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import re
from collections.abc import Iterator
from typing import Any
from unittest import mock

import jax
from jax.experimental import topologies

from clorch._operators.neural import fused_attention
from clorch._runtime.execute import compiler
from clorch._runtime.execute.lowering import Lowering
from clorch._runtime.ir import dtypes, numerics
from clorch._runtime.ir.program import Program

_H100 = """
gpu_device_info {
  threads_per_block_limit: 1024 threads_per_warp: 32 threads_per_core_limit: 2048 core_count: 132 fpus_per_core: 128
  shared_memory_per_block: 49152 shared_memory_per_block_optin: 232448 shared_memory_per_core: 233472
  block_dim_limit_x: 2147483647 block_dim_limit_y: 65535 block_dim_limit_z: 65535
  memory_bandwidth: 3352320000000 l2_cache_size: 52428800 clock_rate_ghz: 1.98 device_memory_size: 84942979072
  registers_per_core_limit: 65536 registers_per_block_limit: 65536
  cuda_compute_capability { major: 9 feature_extension: ACCELERATED_FEATURES }
}
platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3"
dnn_version_info { major: 9 minor: 10 patch: 2 }
"""
# JAX asks the library, which is not installed.
_CUSOLVER_VERSION = 11705
# Compiling these needs the libraries, and so a card.
_LIBRARY_CALL = re.compile(r"stablehlo\.convolution|@__cudnn|@cu(solver|sparse|hybrid|blas)?_")
_ATTENTION_CALL = re.compile(r'"__cudnn\$fmha\w+", operand_layout_constraints=\{bf16\[([\d,]+)\]')
_DOUBLE_ARRAY = re.compile(r"tensor<((?:\d+x)+)(?:complex<)?f64")


@dataclasses.dataclass
class Findings:
    # Each is "callback", "float64", "loop", "donation" or "tpu", or says why compiling failed.
    faults: list[str]
    calls: collections.Counter[str]
    # None if it could only be lowered.
    temporary_bytes: int | None = None
    is_refused_on_tpu: bool = False


def h100() -> Any:
    return h100s(1)[0]


@functools.cache
def h100s(count: int) -> list[Any]:
    jax.devices()  # Starting a backend registers the plug-in.
    mock.patch("jax._src.lax.linalg.cuda_versions", cusolver_get_version=lambda: _CUSOLVER_VERSION).start()
    return list(topologies.get_topology_desc("h100", "cuda", target_config=_H100, topology=f"1x1x{count}").devices)


@contextlib.contextmanager
def with_cudnn(serves: bool = True) -> Iterator[None]:
    """JAX asks the card and the library for their versions before it traces the call."""
    answers: dict[str, Any] = {
        "check_cudnn_version": lambda: 91002,
        "check_compute_capability": lambda wanted: float(wanted) <= 9,
    }
    with (
        mock.patch.multiple("jax._src.cudnn.fused_attention_stablehlo", **answers),
        mock.patch.object(fused_attention, "cudnn_serves", lambda *signature: serves),
    ):
        yield


@contextlib.contextmanager
def compiling_around_cudnn() -> Iterator[None]:
    """One pass has the library plan each of its calls, which needs a card. Without it their workspaces are empty."""
    options_for, without = compiler.options_for, {"xla_disable_hlo_passes": "cudnn-custom-call-compiler"}
    with with_cudnn(), mock.patch.object(compiler, "options_for", lambda *given: options_for(*given) | without):
        yield


def cudnn_queries_in(compiled_text: str) -> set[str]:
    """Their shapes on one device: batch, length, heads and width."""
    return set(_ATTENTION_CALL.findall(compiled_text))


def inspect(program: Program, for_tpu: bool = True) -> Findings:
    lowering = Lowering(program, numerics.on_accelerators)
    lowered = lowering.lowered(h100())
    text = lowered.as_text()
    found = Findings([], collections.Counter(re.findall(r"custom_call @([\w$.]+)", text)))
    found.faults += ["callback"] * any("callback" in call for call in found.calls)
    found.faults += ["float64"] * _has_unasked_doubles(lowering, text)
    has_loop = "stablehlo.while" in text
    donates_all = text.count("tf.aliasing_output") + text.count("jax.buffer_donor") == len(program.donated)
    if not _LIBRARY_CALL.search(text):
        compiled = lowered.compile(compiler_options=compiler.options_for(text, h100(), lowering.settings))
        memory, has_loop = compiled.memory_analysis(), " while(" in compiled.as_text()
        found.temporary_bytes = memory.temp_size_in_bytes
        donates_all = memory.alias_size_in_bytes >= sum(program.inputs[place].nbytes for place in program.donated)
    found.faults += ["loop"] * has_loop + ["donation"] * (not donates_all)
    try:
        for_tpu and lowering.lowered(jax.devices()[0], "tpu")
    except NotImplementedError as error:
        found.is_refused_on_tpu = "cannot run on a tpu" in str(error)
        found.faults += ["tpu"] * (not found.is_refused_on_tpu)
    return found


def _has_unasked_doubles(lowering: Lowering, text: str) -> bool:
    """Python's numbers arrive as one array of them, and stay float64 until they meet a tensor."""
    specs = [spec for step in lowering.program.steps for spec in (*step[0].inputs, *step[0].outputs)]
    if any(spec.ndim and spec.dtype in (dtypes.float64, dtypes.complex128) for spec in specs):
        return False
    scalars = {f"{len(positions)}x" for positions in lowering.scalar_positions.values()}
    return any(shape.replace("1x", "") and shape not in scalars for shape in _DOUBLE_ARRAY.findall(text))
