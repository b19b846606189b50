"""Small functions and blocks that tests share."""

from __future__ import annotations

import contextlib
import functools
import gc
import inspect
import io
import tempfile
import unittest
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.testing import make_tensor

__all__ = [
    "GRADCHECK_NONDET_TOL",
    "AlwaysWarnTypedStorageRemoval",
    "BytesIOContext",
    "DeterministicGuard",
    "TemporaryDirectoryName",
    "TemporaryFileName",
    "_assertGradAndGradgradChecks",
    "bytes_to_scalar",
    "disable_gc",
    "download_file",
    "dtype2prec_DONTUSE",
    "freeze_rng_state",
    "get_function_arglist",
    "gradcheck",
    "gradgradcheck",
    "make_tensor",
    "mask_not_all_zeros",
    "noncontiguous_like",
    "scoped_load_inline",
    "set_default_dtype",
    "set_warn_always_context",
    "slowTestIf",
    "suppress_warnings",
    "wrapDeterministicFlagAPITest",
]

GRADCHECK_NONDET_TOL = 1e-12
BytesIOContext = io.BytesIO
TemporaryDirectoryName = tempfile.TemporaryDirectory
dtype2prec_DONTUSE = {torch.float32: 1e-5, torch.float64: 1e-5, torch.float16: 1e-2, torch.bfloat16: 1e-1}
gradcheck = functools.partial(torch.autograd.gradcheck, check_batched_grad=True, fast_mode=True)
gradgradcheck = functools.partial(torch.autograd.gradgradcheck, check_batched_grad=True, fast_mode=True)
scoped_load_inline = unittest.skip("It compiles C++ against PyTorch")


def slowTestIf(condition: bool) -> Any:
    return unittest.skipIf(condition, "PyTorch runs it only on request")


def download_file(url: str, binary: bool = True) -> str:
    raise unittest.SkipTest("It needs the network")


class _Setting(contextlib.ContextDecorator):
    def __init__(self, read: Callable[[], Any], write: Callable[[Any], Any], value: Any) -> None:
        self.read, self.write, self.value = read, write, value

    def __enter__(self) -> None:
        self.before = self.read()
        self.write(self.value)

    def __exit__(self, *exception: object) -> None:
        self.write(self.before)


def set_default_dtype(dtype: Any) -> Any:
    return _Setting(torch.get_default_dtype, torch.set_default_dtype, dtype)


def set_warn_always_context(is_on: bool) -> Any:
    return _Setting(torch.is_warn_always_enabled, torch.set_warn_always, is_on)


def freeze_rng_state() -> Any:
    return _Setting(torch.get_rng_state, torch.set_rng_state, torch.get_rng_state())


def disable_gc() -> Any:
    return _Setting(gc.isenabled, lambda is_on: gc.enable() if is_on else gc.disable(), False)


def AlwaysWarnTypedStorageRemoval(is_on: bool) -> Any:
    storage = torch.storage
    return _Setting(
        storage._get_always_warn_typed_storage_removal, storage._set_always_warn_typed_storage_removal, is_on
    )


def _determinism() -> tuple[bool, bool, bool]:
    is_on, only_warns = (
        torch.are_deterministic_algorithms_enabled(),
        torch.is_deterministic_algorithms_warn_only_enabled(),
    )
    return is_on, only_warns, torch.utils.deterministic.fill_uninitialized_memory


def _set_determinism(switches: tuple[bool, bool, bool]) -> None:
    torch.use_deterministic_algorithms(switches[0], warn_only=switches[1])
    torch.utils.deterministic.fill_uninitialized_memory = switches[2]


def DeterministicGuard(deterministic: bool, *, warn_only: bool = False, fill_uninitialized_memory: bool = True) -> Any:
    return _Setting(_determinism, _set_determinism, (deterministic, warn_only, fill_uninitialized_memory))


def wrapDeterministicFlagAPITest(test: Callable[..., Any]) -> Any:
    return DeterministicGuard(False)(test)


def suppress_warnings(test: Callable[..., Any]) -> Any:
    @functools.wraps(test)
    def quietly(*args: Any, **kwargs: Any) -> None:
        with warnings.catch_warnings(action="ignore"):
            test(*args, **kwargs)

    return quietly


@contextlib.contextmanager
def TemporaryFileName(**options: Any) -> Iterator[str]:
    with tempfile.NamedTemporaryFile(delete=False, **options) as file:
        pass
    try:
        yield file.name
    finally:
        Path(file.name).unlink(missing_ok=True)


def get_function_arglist(function: Callable[..., Any]) -> list[str]:
    return inspect.getfullargspec(function).args


def _assertGradAndGradgradChecks(case: Any, function: Any, inputs: Any, **options: Any) -> None:
    case.assertTrue(gradcheck(function, inputs, **options))
    case.assertTrue(gradgradcheck(function, inputs, **options))


def bytes_to_scalar(byte_list: list[int], dtype: Any, device: Any) -> Any:
    return torch.tensor(byte_list, dtype=torch.uint8, device=device).view(dtype)[0]


def mask_not_all_zeros(shape: Any) -> Any:
    mask = torch.randn(shape) > 0
    return mask if mask.any() else ~mask


def noncontiguous_like(tensor: Any) -> Any:
    if not tensor.is_contiguous():
        return tensor
    return torch.stack([tensor.detach()] * 2, -1)[..., 1].requires_grad_(tensor.requires_grad)
