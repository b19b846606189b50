"""JAX, imported when first used. That takes longer than the rest of the start, and many programs never need it."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401 - JAX needs it, and it cannot be imported once the main thread has ended
import contextlib
import functools
import importlib
import sys
import threading
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from clorch._runtime.system import interrupts, tuning


@contextlib.contextmanager
def _sparing_numpys_stream() -> Iterator[None]:
    """JAX calls `np.random.rand` as it is imported, which would shift the draws of a program that has seeded NumPy.

    Putting the state back afterwards would not do: another thread may be drawing meanwhile.
    """
    if "jax" in sys.modules:
        yield
        return
    usual, importer = np.random.rand, threading.get_ident()

    def rand(*shape: int) -> Any:
        is_for_jax = is_importing and threading.get_ident() == importer
        return np.random.RandomState().rand(*shape) if is_for_jax else usual(*shape)

    is_importing = True
    vars(np.random)["rand"] = rand
    try:
        yield
    finally:
        is_importing = False
        vars(np.random)["rand"] = usual


class _Deferred:
    def __init__(self, name: str) -> None:
        self._name, self._module = name, None

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name not in ("__version__", "__version_info__"):  # Tools look for these anywhere.
            raise AttributeError(name)
        if self._module is None:
            interrupts.run_whole(self._import)  # JAX cannot be imported a second time.
        return getattr(self._module, name)

    def _import(self) -> None:
        with tuning.without_collection(), _sparing_numpys_stream():
            self._module = importlib.import_module(self._name)  # type: ignore[assignment]


if TYPE_CHECKING:
    import jax
    import jax.numpy as jnp
    import jaxlib
    from jax import lax
else:
    jax, jnp, lax, jaxlib = map(_Deferred, ("jax", "jax.numpy", "jax.lax", "jaxlib"))

__all__ = ["import_jax", "is_jax_array", "jax", "jaxlib", "jnp", "lax", "made_at_first_call", "with_vjp"]


def import_jax() -> None:
    jax.Array  # noqa: B018


def is_jax_array(item: Any) -> bool:
    return "jax" in sys.modules and isinstance(item, jax.Array)


def made_at_first_call(make: Callable[[], Callable[..., Any]]) -> Callable[..., Any]:
    """The function that `make` returns, for one that JAX must decorate."""
    made = functools.cache(make)
    return lambda *arguments: made()(*arguments)


def with_vjp(
    function: Callable[..., Any],
    forward: Callable[..., Any],
    backward: Callable[..., Any],
    static: tuple[int, ...] = (),
) -> Callable[..., Any]:
    """`jax.custom_vjp`."""

    def make() -> Any:
        custom = jax.custom_vjp(function, nondiff_argnums=static)
        custom.defvjp(forward, backward)
        return custom

    return made_at_first_call(make)
