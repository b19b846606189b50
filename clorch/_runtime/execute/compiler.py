"""Compiles a lowered program with options chosen for it, or loads it from the disk cache."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import platform
import re
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clorch._runtime.execute import cache, disk, policy
from clorch._runtime.ir import devices
from clorch._runtime.ir.numerics import Numerics
from clorch._runtime.ir.program import Program
from clorch._runtime.loops import library
from clorch._runtime.system import sources
from clorch._runtime.system.deferred import jax, jaxlib

# An executable, its size in bytes, and whether it came from the disk.
Made = tuple[Any, int, bool]

_DETERMINISM, _WITHOUT_PASSES = "xla_gpu_deterministic_ops", "xla_disable_hlo_passes"
# The options that a version of JAX may lack. Any other decides what the results are.
_SPEED_HINTS = ("xla_gpu_enable_triton_gemm",)
# YNNPACK's sums are fast, but it takes their neighbours too. A program with one of these gives it only the products.
_UNFIT_FOR_YNNPACK = re.compile(
    r"stablehlo\.(maximum|minimum|clamp) .*f\d+>"  # It drops NaN from those that `strict` has not replaced.
    r"|bf16>"  # It skips the rounding of the terms.
    r"|stablehlo\.convolution"  # The step takes up to three times as long.
    r"|stablehlo\.optimization_barrier \S+ : tensor<i1>"  # It keeps biases at full size, undoing `recomputation`.
)


def name_of(program: Program, device: Any, settings: Numerics) -> str | None:
    """What a later process finds the program under without tracing it. None if users' code is part of it."""
    if (key := program.key) is None or (source := sources.fingerprint()) is None:
        return None
    # Some of JAX's settings change what a kernel is traced to.
    flags = {name: value for name, value in jax.config.values.items() if isinstance(value, bool | int | str)}
    flags.pop("jax_cuda_visible_devices", None)  # Ranks differ in this.
    return _digest(key, source, settings, policy.deterministic, sorted(flags.items()), np.__version__, _target(device))


def _digest(*parts: Any) -> str:
    return hashlib.sha256(repr((library.variant, *parts)).encode()).hexdigest()


def load(name: str, arguments: int, results: int, members: Sequence[Any]) -> Made | None:
    """A stored function of this many arrays, which returns a list."""
    return _loaded(name, jax.tree.structure(((0,) * arguments, {})), jax.tree.structure([0] * results), members)


def _loaded(name: str, in_tree: Any, out_tree: Any, members: Sequence[Any]) -> Made | None:
    if (stored := disk.read(name)) is None:
        return None
    from jax.experimental import serialize_executable

    try:
        compiled = serialize_executable.deserialize_and_load(
            stored, in_tree, out_tree, backend=members[0].client, execution_devices=members
        )
    except Exception:  # Whatever is wrong with a stored program, compiling it again is the cure.
        disk.discard(name)
        return None
    if b"lapack_" in stored:
        _link_lapack()
    cache.counters.hits += 1
    return compiled, len(stored), True


@functools.cache
def _link_lapack() -> None:
    """JAX finds LAPACK's routines when it first lowers a call of one. Until then a stored program would call null."""
    matrix = jax.ShapeDtypeStruct((2, 2), "float32")
    jax.jit(lambda array: jax.lax.linalg.cholesky(array)).trace(matrix).lower(lowering_platforms=("cpu",))


def compile(lowered: Any, members: Sequence[Any], settings: Numerics, name: str | None) -> Made:
    """For the devices `members`. A program with no name is stored under its text."""
    from jax.experimental import serialize_executable

    text, device, stored = lowered.as_text(), members[0], None
    options = options_for(text, device, settings)
    # The text does not say which Python function a callback runs, or which one divides cuDNN's call among devices.
    storable = "callback" not in text and "CustomSPMDPartitioning" not in text
    if name is None:
        name = _digest(text, options, *map(_target, members))
        if storable and (made := _loaded(name, lowered.in_tree, lowered.out_tree, members)) is not None:
            return made
    start = time.perf_counter()
    compiled = _compiled_afresh(lowered, device, options)
    cache.counters.misses += 1
    cache.counters.compile_seconds += time.perf_counter() - start
    # What came from JAX's own cache cannot be serialized again: the result would lack its machine code.
    if storable and not jax.config.values["jax_compilation_cache_dir"]:
        with contextlib.suppress(ValueError, NotImplementedError, RuntimeError):  # Some backends cannot serialize.
            stored = serialize_executable.serialize(compiled)[0]
            disk.write(name, stored)
    return compiled, len(stored or text), False


def _compiled_afresh(lowered: Any, device: Any, options: dict[str, Any]) -> Any:
    try:
        return lowered.compile(compiler_options=options)
    except (RuntimeError, ValueError):
        refused = [name for name, value in options.items() if not _accepts(device, name, value)]
        if not refused:
            raise
    if essential := [name for name in refused if name not in _SPEED_HINTS]:
        raise RuntimeError(
            f"JAX {jax.__version__} refuses the compiler option {essential[0]}={options[essential[0]]}, which clorch "
            "needs for right and repeatable results. Install a version of JAX that clorch supports"
        )
    return lowered.compile(compiler_options={name: options[name] for name in options if name not in refused})


def options_for(text: str, device: Any, settings: Numerics) -> dict[str, Any]:
    # Excess precision would skip the rounding of half types between ops, which PyTorch always does.
    wanted: dict[str, Any] = {"xla_allow_excess_precision": False}
    if device.platform == "gpu":
        wanted["xla_gpu_enable_triton_gemm"] = False  # It multiplies compile time, and the step is no faster.
        if policy.deterministic or settings.deterministic:
            wanted[_DETERMINISM] = True
    elif device.platform == "cpu":
        kinds = ["INDIVIDUAL_DOT"] if _UNFIT_FOR_YNNPACK.search(text) else ["INDIVIDUAL_DOT", "REDUCE"]
        if settings.one_thread:
            # YNNPACK and divided loops would keep both the program's own thread and one of the pool's at work.
            kinds, wanted[_WITHOUT_PASSES] = [], "cpu-parallel-task-assigner"
        wanted["xla_cpu_experimental_ynn_fusion_type"] = ",".join(f"LIBRARY_FUSION_TYPE_{kind}" for kind in kinds)
        wanted["xla_cpu_ftz"] = False
        # A wider `xla_cpu_prefer_vector_width` would gain a few percent, but XLA then gets `atan` wrong.
    flags = os.environ.get("XLA_FLAGS", "")
    return {name: value for name, value in wanted.items() if name not in flags or name == _DETERMINISM}


@functools.cache
def _accepts(device: Any, name: str, value: Any) -> bool:
    """Options come and go between JAX versions."""
    argument = jax.ShapeDtypeStruct((), "float32", sharding=devices.sharding_on(device))
    try:
        jax.jit(lambda x: x).lower(argument).compile(compiler_options={name: value})
    except (RuntimeError, ValueError):
        return False
    return True


@functools.cache
def _target(device: Any) -> tuple[str, ...]:
    """Everything besides the program that its machine code depends on."""
    versions = (jax.__version__, jaxlib.__version__, device.client.platform_version)
    return (*versions, device.device_kind, str(device.id), os.environ.get("XLA_FLAGS", ""), _processor())


def _processor() -> str:
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        return f"{platform.node()} {platform.machine()} {platform.processor()}"
    features = sorted({line for line in lines if line.startswith(("flags", "Features", "model name"))})
    # XLA splits work by the number of cores, which fixes the order of sums.
    return f"{features} {len(os.sched_getaffinity(0))} {os.environ.get('PJRT_NPROC', '')}"
