"""What every suite's probes share. A probe runs unchanged on PyTorch and on clorch, and returns what it observed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from conformance.portable import Builder, Window, leaves, mapped
from conformance.records import Case, Recording, Trial
from conformance.snapshots import captured

SEED = 42
DRAWS = 200

Observation = dict[str, Any]


@dataclass
class Subject:
    """An op or a class and its arguments, built in one library."""

    name: str
    case: Case
    build: Builder
    op: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    @property
    def lib(self) -> Any:
        return self.build.lib

    @property
    def inputs(self) -> list[Any]:
        return self.tensors((self.args, self.kwargs))

    def call(self, **more: Any) -> Any:
        if self.case.random:
            self.lib.manual_seed(SEED)
        return self.op(*self.args, **self.kwargs | more)

    def tensors(self, tree: Any) -> list[Any]:
        return leaves(tree, self.lib.Tensor)

    def noted(self, tree: Any) -> Any:
        """`tree` as it is now, whatever changes it later and whichever devices its tensors are on."""
        device = self.build.device
        moved = mapped(lambda leaf: leaf.detach().to(device) if isinstance(leaf, self.lib.Tensor) else leaf, tree)
        return captured(self.lib, device, moved)

    def like(self, tensor: Any, values: Any) -> Any:
        return self.lib.tensor(np.asarray(values), dtype=tensor.dtype, device=tensor.device)

    def weights(self, tensors: list[Any], order: int = 1) -> list[Any]:
        """Seeded weights for the derivatives of this order, with None for a tensor that requires no grad."""
        weights = []
        for position, tensor in enumerate(tensors):
            real, imaginary = np.random.default_rng([order, position]).uniform(-1, 1, (2, *tensor.shape))
            values = real + 1j * imaginary if tensor.is_complex() else real
            weights.append(self.like(tensor, values) if tensor.requires_grad else None)
        return weights

    def pull(self, outputs: list[Any], weights: list[Any], inputs: list[Any], **options: Any) -> list[Any]:
        """The gradient of each input, with zeros for one that has none."""
        return self.or_zeros(self.gradients(outputs, weights, inputs, **options), inputs)

    def gradients(self, outputs: list[Any], weights: list[Any], inputs: list[Any], **options: Any) -> list[Any]:
        pairs = [pair for pair in zip(outputs, weights, strict=True) if pair[1] is not None]
        if not pairs:
            return [None] * len(inputs)
        roots, seeds = zip(*pairs, strict=True)
        return list(self.lib.autograd.grad(roots, inputs, seeds, allow_unused=True, **options))

    def or_zeros(self, grads: list[Any], inputs: list[Any]) -> list[Any]:
        pairs = zip(inputs, grads, strict=True)
        return [self.like(tensor, np.zeros(tensor.shape)) if grad is None else grad for tensor, grad in pairs]


@dataclass(frozen=True)
class Probe:
    observe: Callable[[Subject], Observation]
    # A difference fails the check that its key or its aspect is named after, or else the first.
    checks: tuple[str, ...]
    grad: bool = False
    relaid: Callable[[Window], Window] | None = None

    def arguments(self, case: Case) -> Any:
        relaid = self.relaid
        if relaid is None:
            return case.args, case.kwargs
        return mapped(lambda leaf: relaid(leaf) if isinstance(leaf, Window) else leaf, (case.args, case.kwargs))

    def prepare(self, lib: Any, device: str, recording: Recording, case: Case, trial: Trial) -> Callable[[], Any]:
        """Build fresh arguments, and return the trial, which gives an observation that is not settled yet."""
        build = Builder(lib, device, grad=self.grad)
        subject = Subject(recording.name, case, build, build(recording.forms[trial.form]), *build(self.arguments(case)))
        return lambda: captured(lib, device, self.observe(subject))


class SetupError(Exception):
    """What a trial needs could not be built. This never passes for an error that the trial should raise."""


@contextlib.contextmanager
def setting_up() -> Iterator[None]:
    try:
        yield
    except Exception as error:
        raise SetupError(str(error)) from error
