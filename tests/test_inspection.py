"""Questions about tensors and dtypes, the legacy types, defaults and thread counts."""

import itertools
import pickle

import numpy as np
import pytest
import torch

import clorch
import clorch.return_types
from tests.oracle import agree, fail_alike

INTEGERS = ["uint8", "int8", "int16", "int32", "int64"]
FLOATS = ["float16", "bfloat16", "float32", "float64", "complex64", "complex128"]
RARE_INTEGERS, RARE_FLOATS = ["uint16", "uint32", "uint64"], ["float8_e4m3fn", "float8_e5m2"]
COMMON = ["bool", *INTEGERS, *FLOATS]
LEGACY = [name for name in dir(torch) if name.endswith("Tensor") and name != "Tensor"]


def same(body):
    agree(body, executors=["cold"])


def test_limits():
    for kind, names, fields in [
        ("finfo", FLOATS + RARE_FLOATS, "bits eps max min tiny smallest_normal resolution dtype"),
        ("iinfo", INTEGERS + RARE_INTEGERS, "bits max min dtype"),
    ]:
        for name in names:
            ours, theirs = (getattr(lib, kind)(getattr(lib, name)) for lib in (clorch, torch))
            assert repr(ours) == repr(theirs)
            for field in fields.split():
                assert repr(getattr(ours, field)) == repr(getattr(theirs, field)), (name, field)
    same(lambda lib: (lib.finfo() == lib.finfo(lib.float32), lib.finfo(float).bits, lib.iinfo(int).bits))


def test_questions_about_tensors():
    def body(lib):
        questions = [lib.is_tensor, lib.numel, lib.is_floating_point, lib.is_complex, lib.is_signed, lib.typename]
        tensors = [lib.zeros(2, 3, dtype=getattr(lib, name)) for name in COMMON + RARE_INTEGERS + RARE_FLOATS]
        others = [lib.is_tensor([1]), lib.typename(1), lib.typename(dict), lib.empty(1, device="meta").type()]
        return [[ask(tensor) for ask in questions] for tensor in tensors], others, tensors[0].is_same_size(tensors[1])

    same(body)


def test_promotion():
    def body(lib):
        pairs = list(itertools.product([getattr(lib, name) for name in COMMON], repeat=2))
        operands = [True, 1, 1.0, np.float32(1), np.int8(1)]
        operands += [lib.zeros(shape, dtype=getattr(lib, name)) for name in COMMON[:-2] for shape in ((), (1,))]
        return (
            [(lib.promote_types(*pair), lib.can_cast(*pair)) for pair in pairs],
            [lib.result_type(*pair) for pair in itertools.product(operands, repeat=2)],
            lib.result_type(lib.ones(1).double(), 1j),
        )

    same(body)


def test_broadcast_shapes():
    same(lambda lib: [repr(lib.broadcast_shapes(*shapes)) for shapes in [(), (2, (1, 1)), ((3, 1), [0], (5, 1, 1))]])


@pytest.mark.parametrize("name", LEGACY)
def test_legacy_types(name):
    def body(lib):
        kind = getattr(lib, name)
        made = [kind([[1, 0]]), kind(), kind(2, 3).zero_(), lib.ones(2).type(kind), lib.ones(2).type(f"torch.{name}")]
        instances = [isinstance(made[0], getattr(module, other)) for module in (lib, lib.cuda) for other in LEGACY]
        facts = repr(kind), repr(getattr(lib.cuda, name)), kind.dtype, kind.is_cuda, type(made[0]) is lib.Tensor
        return made, instances, facts

    same(body)


def test_type_keeps_history_and_avoids_copies():
    def body(lib):
        leaf = lib.ones(2, requires_grad=True)
        return leaf.type(lib.float64), leaf.type(lib.FloatTensor) is leaf, lib.arange(2).type(lib.Tensor)

    same(body)


def test_defaults():
    def body(lib):
        try:
            lib.set_default_tensor_type("torch.DoubleTensor")
            lib.set_default_device("meta")
            with lib.device("cpu"):
                inner = lib.get_default_device()
            return inner, lib.get_default_device(), repr(lib.ones(2)), lib.FloatTensor([1])
        finally:
            lib.set_default_tensor_type(lib.FloatTensor)
            lib.set_default_device(None)

    same(body)
    same(lambda lib: (lib.get_default_device(), lib.get_default_dtype()))


def test_thread_counts_read_back(monkeypatch):
    monkeypatch.setattr("clorch._core.settings.thread_settings._given", {})
    monkeypatch.setattr("clorch._runtime.system.thread_count.chosen", None)
    assert clorch.get_num_threads() >= 1
    clorch.set_num_threads(3)
    clorch.set_num_interop_threads(5)
    assert (clorch.get_num_threads(), clorch.get_num_interop_threads()) == (3, 5)


def test_return_types():
    result = clorch.ones(2, 2).max(0)
    assert type(result) is clorch.return_types.max and "min" in clorch.return_types.__all__
    assert pickle.loads(pickle.dumps(result)).indices.tolist() == [0, 0]
    assert not hasattr(clorch.return_types, "nothing")


@pytest.mark.parametrize(
    "call",
    [
        lambda lib: lib.finfo(lib.int32),
        lambda lib: lib.finfo(3),
        lambda lib: lib.iinfo(lib.bool),
        lambda lib: lib.iinfo(lib.float32),
        lambda lib: lib.numel([1]),
        lambda lib: lib.result_type("a", 1),
        lambda lib: lib.promote_types("float32", lib.int8),
        lambda lib: lib.broadcast_shapes((2,), 3),
        lambda lib: lib.broadcast_shapes((-1,), (1,)),
        lambda lib: lib.set_num_threads(0),
        lambda lib: lib.set_num_threads(1.5),
        lambda lib: lib.set_default_device("gpu"),
        lambda lib: lib.set_default_tensor_type(lib.LongTensor),
        lambda lib: lib.set_default_tensor_type(lib.float32),
        lambda lib: lib.ones(1).type("float"),
        lambda lib: lib.ones(1).type(float),
        lambda lib: lib.ones(1).type(3),
        lambda lib: lib.FloatTensor(1, device="meta"),
        lambda lib: lib.FloatTensor(lib.arange(2)),
    ],
)
def test_bad_input(call):
    fail_alike(call)
