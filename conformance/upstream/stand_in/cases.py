"""The base class of tests. A message in other words does not stop a test, and is noted in `rewordings`."""

from __future__ import annotations

import contextlib
import random
import re
import sys
import unittest
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import torch

from conformance.upstream.stand_in.closeness import Closeness
from conformance.upstream.stand_in.conveniences import DeterministicGuard, set_warn_always_context

__all__ = ["SEED", "TestCase", "load_tests", "run_tests", "set_rng_seed"]

SEED = 1234
load_tests = run_tests = None
rewordings: list[str] = []


def set_rng_seed(seed: int) -> None:
    torch.manual_seed(seed)
    random.seed(seed)
    np.random.seed(seed)


def _note_wording(pattern: Any, messages: list[str]) -> None:
    if not any(re.search(pattern, message) for message in messages):
        rewordings.append(messages[0])


@contextlib.contextmanager
def _raising(case: unittest.TestCase, kind: Any, pattern: Any) -> Iterator[Any]:
    with case.assertRaises(kind) as caught:
        try:
            yield caught
        except AttributeError as error:
            if "does not provide" in str(error):  # A missing name must not pass for the expected error.
                raise AssertionError(str(error)) from error
            raise
    _note_wording(pattern, [str(caught.exception)])


@contextlib.contextmanager
def _warning(kind: Any, pattern: Any) -> Iterator[Any]:
    with warnings.catch_warnings(record=True) as caught, set_warn_always_context(True):
        warnings.simplefilter("always")
        yield caught
    messages = [str(each.message) for each in caught if issubclass(each.category, kind)]
    if not messages:
        raise AssertionError(f"There was no {kind} like {pattern!r}")
    _note_wording(pattern, messages)


def _around(block: contextlib.AbstractContextManager[Any], call: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The block itself, unless a function and its arguments were given."""
    if not call:
        return block
    with block:
        call[0](*call[1:], **kwargs)
    return None


class TestCase(unittest.TestCase):
    precision = rel_tol = 0.0
    exact_dtype = True

    def setUp(self) -> None:
        set_rng_seed(SEED)

    def assertEqual(self, x: Any, y: Any, msg: Any = None, **options: Any) -> None:  # type: ignore[override]
        options = {"exact_dtype": True} | {name: value for name, value in options.items() if value is not None}
        Closeness(self.rel_tol, self.precision, **options).require(x, y)

    def assertNotEqual(self, x: Any, y: Any, msg: Any = None, **options: Any) -> None:  # type: ignore[override]
        with self.assertRaises(AssertionError, msg=msg):
            self.assertEqual(x, y, **options)

    def assertEqualBroadcasting(self, x: Any, y: Any, *args: Any, **options: Any) -> None:
        self.assertEqual(x, torch.as_tensor(y, dtype=x.dtype).expand(x.shape), *args, **options)

    def assertObjectIn(self, item: Any, items: Any) -> None:
        self.assertTrue(any(item is each for each in items))

    def assertRaisesRegex(self, expected_exception: Any, expected_regex: Any, *call: Any, **kwargs: Any) -> Any:
        return _around(_raising(self, expected_exception, expected_regex), call, kwargs)

    def assertWarnsRegex(self, expected_warning: Any, expected_regex: Any, *call: Any, **kwargs: Any) -> Any:
        return _around(_warning(expected_warning, expected_regex), call, kwargs)

    def assertWarnsOnceRegex(self, category: Any, regex: str = "") -> Any:
        return _warning(category, regex)

    def assertNotWarn(self, function: Callable[[], Any], msg: str = "") -> None:
        with warnings.catch_warnings(record=True) as caught, set_warn_always_context(True):
            warnings.simplefilter("always")
            function()
        self.assertFalse([str(each.message) for each in caught], msg)

    def assertExpectedInline(self, actual: str, expect: str, skip: int = 0) -> None:
        self.assertMultiLineEqual(actual, expect)

    def assertExpectedRaisesInline(self, kind: Any, function: Any, expect: str, *args: Any, **kwargs: Any) -> None:
        self.assertRaisesRegex(kind, re.escape(expect), function, *args, **kwargs)

    def assertExpected(self, actual: str, subname: str | None = None) -> None:
        name = ".".join(self.id().split(".")[-2:]) + (f"-{subname}" if subname else "")
        folder = Path(str(sys.modules[type(self).__module__].__file__)).parent / "expect"
        self.assertMultiLineEqual(actual, (folder / f"{name}.expect").read_text(encoding="utf-8"))

    @contextlib.contextmanager
    def assertLeaksNoCudaTensors(self, name: str | None = None) -> Iterator[None]:
        yield

    def check_nondeterministic_alert(self, fn: Callable[[], Any], caller_name: str, should_alert: bool = True) -> None:
        with DeterministicGuard(True), self.assertRaises(RuntimeError) if should_alert else contextlib.nullcontext():
            fn()

    def compare_with_numpy(
        self, torch_fn: Any, np_fn: Any, tensor_like: Any, device: Any = None, dtype: Any = None, **options: Any
    ) -> None:
        tensor = tensor_like if isinstance(tensor_like, torch.Tensor) else torch.tensor(tensor_like, dtype=dtype)
        is_bfloat16 = tensor.dtype == torch.bfloat16
        expected = np_fn((tensor.float() if is_bfloat16 else tensor).detach().numpy())
        found = torch_fn(tensor)
        self.assertEqual(found.float() if is_bfloat16 and found.dtype == tensor.dtype else found, expected, **options)

    def genSparseTensor(
        self, size: Any, sparse_dim: int, nnz: int, is_uncoalesced: bool, device: Any, dtype: Any
    ) -> tuple[Any, Any, Any]:
        values = torch.testing.make_tensor((nnz, *size[sparse_dim:]), device=device, dtype=dtype, low=-1, high=1)
        indices = (torch.rand(sparse_dim, nnz) * torch.tensor(size[:sparse_dim]).reshape(-1, 1)).long()
        if is_uncoalesced:
            indices = indices[:, torch.arange(nnz) % max(nnz // 2, 1)]
        tensor = torch.sparse_coo_tensor(indices, values, size, dtype=dtype, device=device)
        tensor = tensor.detach().clone()._coalesced_(False) if is_uncoalesced else tensor.coalesce()
        return tensor, tensor._indices().clone(), tensor._values().clone()

    def safeToDense(self, tensor: Any) -> Any:
        return tensor.to_dense()
