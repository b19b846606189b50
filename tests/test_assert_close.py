"""`testing.assert_close` gives PyTorch's verdicts, and `make_tensor` its values."""

import math

import numpy as np
import pytest
import torch

import clorch
import clorch.testing
from tests.oracle import agree, fail_alike

NAN, INF = math.nan, math.inf


def outcome(lib, case):
    actual, expected, *options = case(lib.tensor)
    try:
        lib.testing.assert_close(actual, expected, **(options[0] if options else {}))
    except (AssertionError, TypeError, ValueError) as error:
        return type(error), str(error)
    return None, ""


@pytest.mark.parametrize(
    "case",
    [
        lambda t: (t([1.0, 2, 3]), t([1.0, 2.5, 4])),
        lambda t: (t([1.0]), t([1.000001])),
        lambda t: (t([[1, 2, 3]]), t([[1, 2, 4]])),
        lambda t: (t([10]), t([12]), {"rtol": 0, "atol": 2}),
        lambda t: (t([True]), t([False])),
        lambda t: (t([1.0, NAN]), t([2.0, NAN])),
        lambda t: (t([NAN, INF]), t([NAN, INF]), {"equal_nan": True}),
        lambda t: (t([1.0]), t([INF])),
        lambda t: (t([1 + 1j]), t([1 + 2j])),
        lambda t: (t([1.0]).bfloat16(), t([1.01]).bfloat16()),
        lambda t: (t([1.0, 5]).bfloat16(), t([1.0, 3]).bfloat16()),
        lambda t: (t([1.0]).half(), t([1.0005]), {"check_dtype": False}),
        lambda t: (t([1]), t([1.5]), {"check_dtype": False}),
        lambda t: (t([1.0]), t([1.0]).double()),
        lambda t: (t([1.0]), t([1.0, 1.0])),
        lambda t: (t([1.0]), t([1.0]).to("meta")),
        lambda t: (t([1.0]).to("meta"), t([2.0]).to("meta")),
        lambda t: (t([[1, 1], [1, 1]]), t([[1, 1], [1, 1]]).t(), {"check_stride": True}),
        lambda t: (t([]), t([])),
        lambda t: (t(1.0, requires_grad=True), t(2.0)),
        lambda t: (1.0, 1.1),
        lambda t: (1, 2),
        lambda t: (1, 1.0),
        lambda t: (1, 1.0, {"check_dtype": False}),
        lambda t: (True, False),
        lambda t: (np.float32(1), 1.0),
        lambda t: (np.ones(2), np.zeros(2)),
        lambda t: (None, None),
        lambda t: (None, 1),
        lambda t: ([t(1.0)], (t(1.0), t(2.0))),
        lambda t: ({"a": [1, t(1.0)]}, {"a": [1, t(2.0)]}),
        lambda t: ([1], [2], {"msg": "mine"}),
        lambda t: ([1], [2], {"msg": str.upper}),
    ],
)
def test_same_verdict_and_report(case):
    assert outcome(clorch, case) == outcome(torch, case)


@pytest.mark.parametrize(
    "case",
    [
        lambda t: (t([2**60]), t([2**60 + 1])),
        lambda t: (t([0]).byte(), t([255]).byte()),
        lambda t: ({"a": 1}, {"b": 1}),
        lambda t: ("a", "a"),
        lambda t: (t(1.0), 1.0),
        lambda t: (t([1.0]), np.ones(1, np.float32)),
        lambda t: (1, 1, {"rtol": 1}),
    ],
)
def test_same_kind_of_failure(case):
    assert outcome(clorch, case)[0] is outcome(torch, case)[0] is not None


def test_subclasses():
    def compare(lib, **options):
        lib.testing.assert_close(lib.ones(1), lib.nn.Parameter(lib.ones(1)), **options)

    agree(compare)
    fail_alike(lambda lib: compare(lib, allow_subclasses=False))


@pytest.mark.parametrize("name", ["bool", "uint8", "int8", "int64", "float16", "float32", "float64", "complex64"])
def test_make_tensor(name):
    def body(lib):
        variants = [
            {},
            {"low": 0, "high": 1.5, "exclude_zero": True},
            {"noncontiguous": True},
            {"memory_format": lib.channels_last},
            {"requires_grad": "float" in name},
        ]
        make = lib.testing.make_tensor
        return [make(2, 3, 1, 2, dtype=getattr(lib, name), device="cpu", **options) for options in variants]

    agree(body, executors=["cold"], strides=True)


def test_make_tensor_over_the_whole_range():
    values = np.array(clorch.testing.make_tensor([50], dtype=clorch.float32, device="cpu", low=-INF, high=INF))
    assert np.isfinite(values).all() and values.min() < -1e37 and values.max() > 1e37


@pytest.mark.parametrize(
    "options", [{"low": 2, "high": 1}, {"low": NAN}, {"low": -5, "high": -2}, {"requires_grad": True}]
)
def test_make_tensor_refuses(options):
    fail_alike(lambda lib: lib.testing.make_tensor(2, dtype=lib.uint8, device="cpu", **options))
