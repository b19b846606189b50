"""CUDA graphs, on captures. A replay is one XLA program, which writes to the tensors that the capture made."""

from __future__ import annotations

import contextlib
import itertools
from collections.abc import Callable
from typing import Any

from clorch._core.support.missing import missing_names
from clorch._core.tensor.base import Tensor
from clorch._runtime.record import capture
from clorch.accelerator._streams import Stream
from clorch.cuda._devices import index_of
from clorch.cuda.streams import StreamContext

__all__ = ["CUDAGraph", "graph", "graph_pool_handle", "make_graphed_callables"]

_ERROR_MODES = ("global", "thread_local", "relaxed")
_pool_ids = itertools.count(1)

Pool = tuple[int, int]


def graph_pool_handle() -> Pool:
    """A hint that graphs may share memory. XLA's programs all do."""
    return 0, next(_pool_ids)


class CUDAGraph:
    """It keeps the tensors that it reads alive, so `check_input_liveness` has nothing to find."""

    def __init__(self, keep_graph: bool = False) -> None:
        index_of(None)
        self._capturing: contextlib.ExitStack | None = None
        self._block: Any = None
        self._pool = graph_pool_handle()

    def capture_begin(
        self, pool: Pool | None = None, capture_error_mode: str = "global", check_input_liveness: bool = False
    ) -> None:
        from clorch.jit._block import Block

        if capture_error_mode not in _ERROR_MODES:
            raise RuntimeError(
                f"capture_error_mode must be one of {', '.join(_ERROR_MODES)}, not {capture_error_mode!r}"
            )
        if self._block is not None:
            raise RuntimeError("This CUDAGraph already holds a capture. Call reset(), or make another")
        if capture.current() is not None:
            raise RuntimeError("A CUDA graph cannot be captured inside another capture")
        self._pool, self._block, self._capturing = pool or self._pool, Block(), contextlib.ExitStack()
        self._capturing.enter_context(self._block.capturing())

    def capture_end(self) -> None:
        self._end(None, None, None)

    def _end(self, *exception: Any) -> None:
        if self._capturing is None:
            raise RuntimeError("capture_end() was called without capture_begin()")
        capturing, block, self._capturing, self._block = self._capturing, self._block, None, None
        capturing.__exit__(*exception)
        self._block = block if exception[0] is None else None

    def _captured(self, deed: str) -> Any:
        if self._block is None or self._capturing is not None:
            raise RuntimeError(f"{deed}() was called on a CUDAGraph without a preceding successful capture")
        return self._block

    def instantiate(self) -> None:
        """The first replay compiles it."""
        self._captured("instantiate")

    def replay(self) -> None:
        self._captured("replay").replay()

    def pool(self) -> Pool:
        self._captured("pool")
        return self._pool

    def reset(self) -> None:
        if self._capturing is not None:
            self.capture_end()
        self._block = None


class graph:
    """The ops in the block do not run. Each `replay()` runs them, on what their tensors then hold."""

    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: Pool | None = None,
        stream: Stream | None = None,
        capture_error_mode: str = "global",
        enable_annotations: bool = False,
        check_input_liveness: bool = False,
    ) -> None:
        if enable_annotations:
            raise NotImplementedError("XLA's kernels cannot be annotated")
        self.cuda_graph, self.pool, self.capture_error_mode = cuda_graph, pool, capture_error_mode
        self.stream_ctx = StreamContext(stream)

    def __enter__(self) -> None:
        self.cuda_graph.capture_begin(self.pool, self.capture_error_mode)
        self.stream_ctx.__enter__()

    def __exit__(self, *exception: Any) -> None:
        self.stream_ctx.__exit__(*exception)
        self.cuda_graph._end(*exception)


def make_graphed_callables(
    callables: Callable[..., Any] | tuple[Callable[..., Any], ...],
    sample_args: tuple[Tensor, ...] | tuple[tuple[Tensor, ...], ...],
    num_warmup_iters: int = 3,
    allow_unused_input: bool = False,
    pool: Pool | None = None,
) -> Any:
    """Functions whose forward and backward passes are replays. A module is changed in place, and returned."""
    from clorch.jit._graphed import graphed

    index_of(None)
    if not isinstance(callables, tuple):
        return graphed(callables, sample_args, num_warmup_iters, allow_unused_input)
    pairs = zip(callables, sample_args, strict=True)
    return tuple(graphed(function, samples, num_warmup_iters, allow_unused_input) for function, samples in pairs)


__getattr__ = missing_names(__name__)
