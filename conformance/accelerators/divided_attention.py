"""Attention on eight H100s, with its operands divided in ways that cuDNN takes and in ways that it does not."""

from __future__ import annotations

import warnings
from typing import Any

import jax

import clorch
from benchmarks.running import print_heading, print_row
from clorch._core.transforms.spreading import divided
from clorch._runtime.execute.spreading import REPLICAS, SHARDS, mesh_of
from clorch._runtime.system import backends
from conformance.accelerators.dry_run import dry_run
from conformance.accelerators.inspection import compiling_around_cudnn, cudnn_queries_in, h100s

_BOTH, _BATCH, _LENGTH = (REPLICAS, SHARDS), (REPLICAS,), (REPLICAS, None, SHARDS)
# The heads of key and value, how the query and how they are divided, whether there is a mask, and whether cuDNN serves.
_CASES = {
    "batch and heads": (4, _BOTH, _BOTH, False, True),
    "grouped heads": (2, _BOTH, _BOTH, False, True),
    "a whole mask": (4, _BOTH, _BOTH, True, True),
    "one head of keys": (1, _BOTH, _BATCH, False, False),
    "a whole query": (4, (), _BOTH, False, False),
    "length": (4, _LENGTH, _LENGTH, False, False),
}


def _states(heads: int, axes: tuple[str | None, ...]) -> Any:
    sharding = jax.sharding.NamedSharding(mesh_of(h100s(8), 2), jax.sharding.PartitionSpec(*axes))
    return divided(clorch.ones(8, heads, 256, 64, dtype=clorch.bfloat16, device="cuda"), sharding).requires_grad_()


def check() -> list[str]:
    faults = []
    backends.host_devices()
    print_heading(["Divided by", "cuDNN's queries", "Warned"])
    for name, (heads, query_axes, key_axes, is_masked, serves) in _CASES.items():
        with warnings.catch_warnings(record=True) as caught, compiling_around_cudnn(), dry_run(h100s(8)) as ledger:
            warnings.simplefilter("always")
            states = _states(4, query_axes), _states(heads, key_axes), _states(heads, key_axes)
            mask = clorch.ones(8, 1, 256, 256, dtype=clorch.bool, device="cuda") if is_masked else None
            clorch.synchronize()
            clorch.nn.functional.scaled_dot_product_attention(*states, mask, enable_gqa=True).sum().backward()
        queries = {shape for compiled, _ in ledger.launches for shape in cudnn_queries_in(compiled.text)}
        has_warned = any("Attention will be slower" in str(each.message) for each in caught)
        print_row(name, ", ".join(queries), has_warned)
        faults += [f"{name}: cuDNN's calls"] * (
            (queries, has_warned) != ({"2,256,2,64"} if serves else set(), not serves)
        )
    return faults
