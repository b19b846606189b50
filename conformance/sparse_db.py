"""The suite of sparse ops: each OpInfo entry that takes a sparse layout, on its samples for that layout."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch

from conformance import op_db, oracle
from conformance.records import Entry, Recording
from conformance.suites import SUITES

_LAYOUTS = {name: getattr(torch, f"sparse_{name}") for name in ("coo", "csr", "csc", "bsr", "bsc")}
_ENTRIES = {
    f"{name}.{info.full_name}": (info, layout)
    for info in op_db.INFOS.values()
    for name, layout in _LAYOUTS.items()
    if info.supports_sparse_layout(layout)
}


def entries() -> list[Entry]:
    found, checks = [], SUITES["sparse_db"].checks
    for name, (info, _) in _ENTRIES.items():
        strided = op_db.entry(info)
        own = tuple(check for check in strided.checks if check in checks)
        found.append(replace(strided, suite="sparse_db", name=name, checks=own))
    return found


def _converted(info: Any, layout: torch.layout, dtype: torch.dtype, grad: bool) -> Iterator[Any]:
    """For an entry with no sparse samples: its strided ones, with a third of the input's elements left out."""
    for sample in info.sample_inputs_func(info, "cpu", dtype, grad):
        if isinstance(sample.input, torch.Tensor) and sample.input.layout is torch.strided:
            kept = sample.input.detach() * (torch.rand(sample.input.shape) > 1 / 3)
            blocksize = (1, 1) if layout in (torch.sparse_bsr, torch.sparse_bsc) else None
            with contextlib.suppress(RuntimeError, IndexError):  # The layout cannot hold it.
                sample.input = kept.to_sparse(layout=layout, blocksize=blocksize).requires_grad_(grad)
        if getattr(sample.input, "layout", None) is layout:
            yield sample


def record(name: str, dtype: str, seed: int, count: int | None) -> Recording:
    info, layout = _ENTRIES[name]
    oracle.seed_everything(seed)
    kind = getattr(torch, dtype)
    grad = info.supports_autograd and kind in info.supported_backward_dtypes("cpu")
    has_own = getattr(info, f"sample_inputs_sparse_{name[:3]}_func").__name__ != "_sample_inputs_unspecified"
    if has_own:
        samples = list(getattr(info, f"sample_inputs_sparse_{name[:3]}")("cpu", kind, grad))
    else:
        samples = list(_converted(info, layout, kind, grad))
    for sample in samples:
        sample.output_process_fn_grad = torch.Tensor.to_dense
    return op_db.recorded("sparse_db", info, oracle.shuffled(samples, name, dtype, seed), dtype, count)
