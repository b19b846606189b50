"""Runs a chain on both libraries, and compares what rounding cannot decide.

A chain can magnify a last bit without limit. So PyTorch runs it several times more, with each inexact result moved by a
few steps. An element must be NaN, infinite or zero if it is so in all those runs, and must otherwise lie near them.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

import clorch
from conformance.chains.drawing import Chain

WAYS = ("cold", "hot", "repeats", "jit")

# The third step of a loop is the first that is compiled, and the fourth call of `clorch.jit` the first pure replay.
_STEPS_OF_A_LOOP = 4
_SHAKEN_RUNS = 12
_SPREADS_ALLOWED = 4

Array = np.ndarray[Any, Any]


@dataclasses.dataclass
class _Library:
    torch: Any
    shaking: np.random.Generator | None = None
    has_rounded: bool = False

    @property
    def functional(self) -> Any:
        return self.torch.nn.functional

    def inexact(self, result: Any, size: Any = None, is_exact: Any = False) -> Any:
        self.has_rounded = True
        if self.shaking is None:
            return result
        limits, exact = torch.finfo(result.dtype), result.detach().double()
        steps = 1 if result.dtype is torch.bfloat16 else 3 if size is None else 16
        # One direction for all is the worst case for a sum, and one for each the worst for a difference.
        signs = torch.tensor(self.shaking.choice([-1.0, 1.0], result.shape if self.shaking.random() < 0.5 else ()))
        shift = signs * steps * limits.eps * (exact.abs() if size is None else size).clamp(min=limits.tiny)
        stays = ~exact.isfinite() | ~shift.isfinite() | is_exact
        if size is None:
            stays |= (exact == 0) | (exact.abs() == 1)
        return torch.where(stays, result, result + shift.masked_fill(stays, 0).to(result.dtype))


def _inputs(chain: Chain, lib: Any) -> list[Any]:
    return [lib.tensor(data).to(getattr(lib, chain.dtype)).requires_grad_() for data in chain.data]


def _as_array(tensor: Any) -> Array:
    array: Array = tensor.detach().double().numpy()
    return array


def _runs(chain: Chain, way: str) -> Iterator[Array]:
    inputs, library = _inputs(chain, clorch), _Library(clorch)
    if way in ("cold", "hot"):
        with clorch.executor(way):
            yield _as_array(chain.result(library, inputs))
        return
    weight = clorch.ones((), requires_grad=True)
    optimizer = clorch.optim.SGD([weight], lr=0.1)

    def step() -> Any:
        result = chain.result(library, inputs).detach()
        optimizer.zero_grad()
        weight.square().backward()
        optimizer.step()
        return result

    jit: Any = clorch.jit
    function, misses = jit(step) if way == "jit" else step, _compiled_runs()
    with clorch.executor("repeats"):
        clorch.compiler.reset()
        for _ in range(_STEPS_OF_A_LOOP + 1):
            yield _as_array(function())
    assert _compiled_runs() > misses, "the loop was never compiled"


def _compiled_runs() -> int:
    stats = clorch.kernel_cache.stats()
    return stats.hits + stats.misses


class Expectation:
    def __init__(self, chain: Chain) -> None:
        self.chain, plain, shaken = chain, _Library(torch), _Library(torch, np.random.default_rng(chain.seed))
        with torch.no_grad():
            runs = np.stack(
                [_as_array(chain.result(each, _inputs(chain, torch))) for each in [plain, *[shaken] * _SHAKEN_RUNS]]
            )
        kinds = np.where(np.isfinite(runs), 0, np.nan_to_num(runs, nan=1, posinf=2, neginf=3))
        self.expected, self.is_decided = runs[0], (kinds == kinds[0]).all(0)
        # A chain whose every step is exact must give PyTorch's bits.
        last_bits = (
            plain.has_rounded
            * torch.finfo(getattr(torch, chain.dtype)).eps
            * abs(np.nan_to_num(runs[0], posinf=0, neginf=0))
        )
        with np.errstate(invalid="ignore", over="ignore"):
            self.allowed = _SPREADS_ALLOWED * (np.nan_to_num(np.ptp(runs, axis=0)) + last_bits)

    def failure(self, way: str) -> str | None:
        expected, allowed = self.expected, self.allowed
        with np.errstate(invalid="ignore", over="ignore"):
            for step, found in enumerate(_runs(self.chain, way)):
                agrees = (
                    (found == expected) | (np.isnan(found) & np.isnan(expected)) | (abs(found - expected) <= allowed)
                )
                wrong = np.argwhere(self.is_decided & ~agrees)
                if len(wrong):
                    at = tuple(wrong[0].tolist())
                    given = ", ".join(str(data[at]) for data in self.chain.data)
                    return (
                        f"{way}, run {step}: {len(wrong)} elements differ. At {at}, from {given}, PyTorch has "
                        f"{expected[at]} and clorch {found[at]}\n  {self.chain}"
                    )
        return None
