"""What an op declares besides its body."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

from clorch._core.dispatch.promotion import Promote
from clorch._runtime.ir.dtypes import dtype
from clorch._runtime.ir.layout import Layout, Spec

Gradient = Callable[..., Any] | Mapping[str | tuple[str, ...], Callable[..., Any] | None]


@dataclasses.dataclass(frozen=True)
class Loops:
    """The op and its gradient as calls of compiled loops, which the cold executor prefers for float32 on the CPU.

    The functions pick their parameters by name as rules do, and get NumPy arrays and numbers that nothing has
    converted. One that takes `spare` may write over the arrays whose ids that holds.
    """

    forward: Callable[..., Any]
    # As `Traits.gradient`, and with only such operands as that keeps. A gradient that does not exist is None.
    gradient: Gradient | None = None
    # Says from specs and static arguments whether they serve.
    when: Callable[..., bool] | None = None
    takes_bfloat16: bool = False
    # For those that take tracers too: says from specs and static arguments whether compiled programs call them.
    in_programs: Callable[..., bool] | None = None
    # Those of the last results, where they are not the op's own.
    last_dtypes: tuple[dtype, ...] = ()


@dataclasses.dataclass(frozen=True, kw_only=True)
class Traits:
    """Shape rules, gradient rules, checks and bounds are functions whose parameters are picked by name from the op's.

    `<name>_spec` gives an operand's shape and dtype without keeping its data. A gradient rule may also take `grad`,
    `result`, `residuals`, and `rounded`, a function that marks where PyTorch stores an intermediate in the result's
    dtype.
    """

    promote: Promote = Promote.NONE
    # The tensors broadcast against each other to the results' shape, whose strides follow theirs.
    pointwise: bool = False
    # The body, the rules and their helpers use `xp` alone, so they run on NumPy without being traced.
    portable: bool = False
    # On the CPU, a number or a 0-d tensor is rounded to a half result's dtype before the op computes.
    rounds_operands: bool = False
    # The dtype categories that the op refuses after promotion.
    refuses: Collection[int] = ()
    # Gives the result's shape, or a list with one for each result, from specs and static arguments. Where the body
    # might raise it gives None, and the body is asked. The results' dtypes must not depend on sizes or on ints.
    shape: Callable[..., Any] | None = None
    # Its one result has the static argument `dtype`, so with a shape rule the body is never asked.
    gives_dtype: bool = False
    # The static arguments that are sizes or shapes, and for which the body takes symbols too (see `ir/sizes.py`).
    sizes: Collection[str] = ()
    strides: Callable[[Spec, Sequence[Layout]], Layout] | None = None
    # A rule for the first parameter, or rules by name. A tuple of names shares one rule, and None means no gradient.
    # Rules are written as for `jax.vjp`, with no conjugates, and may leave their result broadcast.
    gradient: Gradient | None = None
    differentiable: bool = True
    # The op is linear in its `Array` parameters, so the tape need not keep them.
    linear: bool = False
    # The parameters (and "result") that PyTorch saves, where they are not those that our gradient reads.
    saves: Collection[str] | None = None
    # How many trailing results are only for the gradient rule.
    residuals: int = 0
    # Raises on arguments of the wrong types. It gets them all, by name, once for each kind of call.
    validate: Callable[..., None] | None = None
    # Sees `(args, kwargs)` of calls with keywords or surplus arguments, and returns those to go on with.
    adapt: Callable[[tuple[Any, ...], dict[str, Any]], tuple[tuple[Any, ...], dict[str, Any]]] | None = None
    # Gives, by name, a `Limit` for each operand whose elements it restricts, or a list of them for a sequence. It takes
    # specs and static arguments. As with PyTorch's assertions, an accelerator reports a breach later.
    limits: Callable[..., Mapping[str, Any]] | None = None
    # Raises on any other bad data, given NumPy arrays, which are read at the call. Under either check the body must
    # survive such data.
    check: Callable[..., None] | None = None
    # Gives the `Bounds` of each integer result, from those of the operands that it takes.
    bounds: Callable[..., Any] | None = None
    # Does the op on NumPy arrays by writing to the first. It takes the body's parameters, after the checks have passed.
    overwrite: Callable[..., None] | None = None
    loops: Loops | None = None
    # Gives, from specs and static arguments, how many multiplications a product takes for each element of its result.
    depth: Callable[..., int] | None = None
    # A named tuple type for the results.
    returns: Callable[[Sequence[Any]], Any] | None = None
    # The name of `grad_fn`, where PyTorch's does not follow from the op's.
    node: str | None = None
    # These two are as in `Derivative`.
    node_kind: type | None = None
    flat_gradient: bool = False
