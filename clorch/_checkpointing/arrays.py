"""A list of arrays as an Orbax checkpoint, in which each is named by its position."""

from __future__ import annotations

import contextlib
import importlib
import logging
import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from clorch._checkpointing.tree import Array
from clorch._runtime.ir import devices
from clorch._runtime.system.deferred import jax

# Orbax keeps arrays up to this size inside its index, which it compresses.
INLINE_BYTES = 1024
_INDEX_CACHE_BYTES = 4 << 20


def prepare() -> Any:
    """Orbax's module. It starts JAX's backend, which clorch has to know of in order to keep forked workers safe."""
    devices.jax_device(devices.CPU)
    with _quietly():
        return importlib.import_module("orbax.checkpoint")


@contextlib.contextmanager
def _checkpointer() -> Iterator[tuple[Any, Any]]:
    orbax = prepare()
    types = orbax.type_handlers
    with _quietly():
        registry = types.create_type_handler_registry(
            (np.ndarray, types.NumpyHandler(deepcopy_host_arrays=False)), (jax.Array, types.ArrayHandler())
        )
        # Otherwise Orbax would wait for the other ranks of a job.
        alone = orbax.options.MultiprocessingOptions(jax.process_index(), {jax.process_index()})
        handler = orbax.PyTreeCheckpointHandler(
            use_compression=False, type_handler_registry=registry, multiprocessing_options=alone
        )
        with orbax.Checkpointer(handler, multiprocessing_options=alone) as checkpointer:
            yield orbax, checkpointer


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    """Orbax logs many lines at INFO, and gives the root logger a handler that would disable a later `basicConfig`."""
    was_configured = bool(logging.root.handlers)
    absl = importlib.import_module("absl.logging").get_absl_logger()
    absl.setLevel(absl.level or logging.WARNING)

    def is_news(record: logging.LogRecord) -> bool:
        """Each of Orbax's threads logs the error that the call is about to raise."""
        return not (record.exc_info and "orbax" in Path(record.pathname).parts)

    absl.addFilter(is_news)
    try:
        yield
    finally:
        absl.removeFilter(is_news)
        if not was_configured:
            logging.root.handlers[:] = [each for each in logging.root.handlers if not _is_default(each)]


def _is_default(handler: logging.Handler) -> bool:
    return type(handler) is logging.StreamHandler and getattr(handler.formatter, "_fmt", None) == logging.BASIC_FORMAT


def write(folder: Path, arrays: Sequence[Array]) -> None:
    with _checkpointer() as (_, checkpointer):
        checkpointer.save(folder, {str(index): array for index, array in enumerate(arrays)})


def read(folder: Path, count: int, stored_bytes: int) -> list[Array]:
    with _checkpointer() as (orbax, checkpointer):
        described = checkpointer.metadata(folder).item_metadata.tree
        if len(described) != count:
            raise ValueError(f"it should have {count} arrays, but has {len(described)}")
        claimed = sum(math.prod(each.shape) * np.dtype(each.dtype).itemsize for each in described.values())
        if claimed > stored_bytes + count * INLINE_BYTES:
            raise ValueError(f"its arrays claim {claimed} bytes, but its files hold {stored_bytes}")
        on_host = {name: orbax.RestoreArgs(restore_type=np.ndarray) for name in described}
        found = checkpointer.restore(folder, args=orbax.args.PyTreeRestore(restore_args=on_host))
    return [found[str(index)] for index in range(count)]


class Reader:
    """Reads single arrays, on any thread. Orbax would open all of them first, so this asks its TensorStore."""

    def __init__(self, folder: Path) -> None:
        self._library = importlib.import_module("tensorstore")
        self._context = self._library.Context({"cache_pool": {"total_bytes_limit": _INDEX_CACHE_BYTES}})
        self._database = {"driver": "ocdbt", "base": {"driver": "file", "path": f"{folder}/"}}

    def read(self, index: int, dtype: np.dtype[Any], shape: Sequence[int]) -> Array:
        """Raises ValueError unless the array has this dtype and shape."""
        spec = {"driver": "zarr", "kvstore": self._database | {"path": f"{index}/"}}
        stored = self._library.open(spec, read=True, context=self._context).result()
        chunk = stored.chunk_layout.read_chunk.shape
        if (stored.dtype.numpy_dtype, stored.shape) != (dtype, tuple(shape)) or math.prod(chunk) > math.prod(shape):
            raise ValueError(f"array {index} should be {dtype} {shape}, but is {stored.dtype.name} {stored.shape}")
        return np.asarray(stored.read().result())
