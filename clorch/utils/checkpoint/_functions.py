"""PyTorch's functions for checkpointing."""

from __future__ import annotations

import contextlib
import functools
import warnings
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractContextManager
from typing import Any

from clorch._core.support.renamed import names_that_left
from clorch._runtime.record.threads import this_thread
from clorch.utils.checkpoint._reentrant import CheckpointFunction
from clorch.utils.checkpoint._region import Region

__all__ = ["checkpoint", "checkpoint_sequential", "noop_context_fn"]

_Contexts = tuple[AbstractContextManager[Any], AbstractContextManager[Any]]


def noop_context_fn() -> _Contexts:
    return contextlib.nullcontext(), contextlib.nullcontext()


def _chosen_form(use_reentrant: bool | None) -> bool:
    if use_reentrant is None:
        message = "torch.utils.checkpoint: pass use_reentrant explicitly. It is True here, but False is recommended"
        warnings.warn(message, stacklevel=3)
    return use_reentrant is None or use_reentrant


def checkpoint(
    function: Callable[..., Any],
    *args: Any,
    use_reentrant: bool | None = None,
    context_fn: Callable[[], _Contexts] = noop_context_fn,
    determinism_check: str = "default",
    debug: bool = False,
    early_stop: bool = True,
    **kwargs: Any,
) -> Any:
    """Call `function`, keeping only its arguments. The backward pass calls it again, with the same random numbers.

    Shapes and dtypes of what is recomputed are always checked. With `debug`, a mismatch lists all that both runs saved.
    """
    with_random_state = kwargs.pop("preserve_rng_state", True)
    if _chosen_form(use_reentrant):
        if kwargs:
            raise ValueError(f"Unexpected keyword arguments: {', '.join(kwargs)}")
        if context_fn is not noop_context_fn or debug:
            raise ValueError("`context_fn` and `debug` need use_reentrant=False.")
        return CheckpointFunction.apply(function, with_random_state, *args)
    if determinism_check not in ("default", "none"):
        raise ValueError(f"determinism_check should be 'default' or 'none', but got {determinism_check!r}")
    first, again = context_fn()
    with first:
        region = Region(function, again, with_random_state, early_stop, debug) if this_thread().grad else function
        return region(*args, **kwargs)


def in_turn(functions: Iterable[Callable[[Any], Any]], input: Any) -> Any:
    for function in functions:
        input = function(input)
    return input


def checkpoint_sequential(
    functions: Sequence[Callable[[Any], Any]],
    segments: int,
    input: Any,
    use_reentrant: bool | None = None,
    **kwargs: Any,
) -> Any:
    """Apply `functions` in order, as `segments` parts. Every part but the last is a checkpoint."""
    options = {
        "use_reentrant": _chosen_form(use_reentrant),
        "preserve_rng_state": kwargs.pop("preserve_rng_state", True),
    }
    if kwargs:
        raise ValueError(f"Unexpected keyword arguments: {', '.join(kwargs)}")
    layers = list(functions)
    size = len(layers) // segments
    for start in range(0, size * (segments - 1), size):
        input = checkpoint(functools.partial(in_turn, layers[start : start + size]), input, **options)
    return in_turn(layers[size * (segments - 1) :], input)


__getattr__ = names_that_left(
    __name__, "clorch.utils.checkpoint._selective", "CheckpointPolicy", "create_selective_checkpoint_contexts"
)
