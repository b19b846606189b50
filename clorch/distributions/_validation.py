"""Checks of parameters and samples."""

from __future__ import annotations

from typing import Any

from clorch._core.tensor.base import Tensor
from clorch._operators.assertions import is_known_to_hold, require
from clorch._operators.construction import as_tensor
from clorch._runtime.record import segment
from clorch.autograd.grad_mode import no_grad
from clorch.distributions import constraints

_NAMES = {id(getattr(constraints, name)): name for name in constraints.__all__}


def _name_of(constraint: Any) -> str:
    """Unlike `repr`, this reads no tensor and is the same at every step."""
    if isinstance(constraint, constraints.independent):
        return _name_of(constraint.base_constraint)
    return _NAMES.get(id(constraint)) or type(constraint).__name__.removeprefix("_")


def validate(owner: Any, role: str, value: Any, constraint: Any) -> None:
    """Raise ValueError unless `value` satisfies `constraint`."""
    elementwise = constraint
    while type(elementwise) is constraints.independent:  # All of its result must hold anyway.
        elementwise._require_event(value)
        elementwise = elementwise.base_constraint
    with segment.eagerly(), no_grad():
        holds = elementwise.check(value)
    holds = holds if isinstance(holds, Tensor) else as_tensor(holds)
    if is_known_to_hold(holds):
        return
    demand = "to be within the support" if role == "value argument" else "to satisfy the constraint"

    def detailed() -> str:
        return (
            f"Expected {role} ({type(value).__name__} of shape {tuple(as_tensor(value).shape)}) "
            f"of distribution {owner!r} {demand} {constraint!r}, but found invalid values:\n{value}"
        )

    message = (
        f"Expected {role} of distribution {type(owner).__name__} {demand} {_name_of(constraint)}, "
        "but found invalid values"
    )
    require(holds, ValueError, message, detailed)
