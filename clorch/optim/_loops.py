"""The update rules that also exist as compiled loops."""

from __future__ import annotations

from collections.abc import Callable, Container, Sequence
from typing import Any, NamedTuple

import numpy as np

from clorch._operators.toolkit import Array, Loops, dtypes, loops
from clorch._runtime.ir.layout import Spec
from clorch._runtime.loops.arrays import place_for


class RuleLoop(NamedTuple):
    name: str
    # How many buffers it takes. It gets None for those that an update lacks.
    buffers: int
    # Those that follow the ones of `descent_problem`.
    settings: tuple[str, ...]


of_rule: dict[Callable[..., Any], RuleLoop] = {}


def _update(
    tensors: Sequence[Array],
    numbers: Sequence[Any],
    rule: Callable[..., Any],
    buffers: Sequence[str],
    number_names: Sequence[str],
    constants: Sequence[tuple[str, Any]],
    spare: Container[int],
) -> list[Array]:
    own, given = of_rule[rule], dict(constants)
    for name, number in zip(number_names, numbers, strict=True):
        given[name] = number.item() if type(number) is np.ndarray else number
    decay, shrinkage = given["weight_decay"], given["shrinkage"]
    problem = [-1 if given["maximize"] else 1, decay or 0, 1 if shrinkage is None else shrinkage]
    settings = np.array(problem + [given[name] or 0 for name in own.settings], np.float32)
    loop, absent, width = getattr(loops, own.name), [None] * (own.buffers - len(buffers)), 2 + len(buffers)
    results = [place_for(tensors[index], spare) for index in range(len(tensors)) if index % width != 1]
    for index in range(len(tensors) // width):
        new = results[index * (width - 1) : (index + 1) * (width - 1)]
        loop(settings, *tensors[index * width : (index + 1) * width], *absent, *new, *absent)
    return results


def _serves(allowed_spec: Spec | None, rule: Callable[..., Any], buffers: Sequence[str], constants: Any) -> bool:
    is_plain = allowed_spec is None and dict(constants).get("state_dtype", dtypes.float32) is dtypes.float32
    return is_plain and rule in of_rule and len(buffers) <= of_rule[rule].buffers


UPDATE = Loops(_update, when=_serves)
