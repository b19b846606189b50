"""Typed and untyped storages, against PyTorch's."""

import gc
import pickle
import weakref
from multiprocessing.reduction import ForkingPickler

import pytest
import torch

import clorch
from tests.oracle import agree

pytestmark = pytest.mark.filterwarnings("ignore:TypedStorage is deprecated")

CASTS = "bfloat16 bool byte char complex_double complex_float double float float8_e4m3fn half int long short"
EXPRESSIONS = [
    *(f"(lambda s: (s.tolist(), s.type()))(lib.IntStorage([0, 1, 2]).{cast}())" for cast in CASTS.split()),
    "U([1, 2]).float().tolist()",
    "U([1, 300, -1]).tolist(), U(size=3).nbytes(), U(b'ab').tolist(), U(2).fill_(300).tolist(), U(3).new().size()",
    "U([1.5])",
    "U(-1)",
    "U(1, 2)",
    "U(2).fill_(1.5)",
    "U(2)[2]",
    "U(2).__setitem__(2, 1)",
    "U(3).copy_(F(1))",
    "U(3).copy_([1, 2, 3])",
    "U([1, 2, 3, 4]).resize_(3).tolist(), U([1, 2]).resize_(9).tolist()[:2]",
    "U(3).resize_(-1)",
    "U(3).byteswap(lib.float32)",
    "(lambda s: (s.byteswap(lib.complex64), s.tolist()))(U(range(8)))",
    "U.from_buffer(b'abcdef', 'big', 2, 2, dtype=lib.int16).tolist()",
    "U.from_buffer(b'abcd', dtype=lib.int16)",
    "U.from_buffer(b'abc', 'big', dtype=lib.int16)",
    "U.from_buffer(b'abcd', 'middle', dtype=lib.int16)",
    "lib.BoolStorage.from_buffer(b'\\0\\7', 'big').untyped().tolist(), F.from_buffer(b'@\\x10\\0\\0', 'big')[0]",
    "F.from_buffer(b'abcd', 'big', dtype=lib.float32)",
    "lib.cuda.FloatStorage.from_buffer(b'abcd', 'big')",
    "T.from_file('none', False, 1)",
    "type(F(1)) is T, isinstance(F(1), F), isinstance(F(1), lib.IntStorage), isinstance(F(1), lib.cuda.FloatStorage)",
    "U(1).type(), T(1, dtype=lib.uint16).type(), U([7]).type('torch.ByteStorage').tolist(), F().pickle_storage_type()",
    "F(1, dtype=lib.float32)",
    "F(1, 2)",
    "F(lib.ones(1))",
    "F(1)[:]",
    "F(1).fill_(F(1))",
    "T(wrap_storage=U(4))",
    "T(wrap_storage=F(1), dtype=lib.float32)",
    "lib.QInt8Storage([-1, 2]).tolist(), lib.QInt32Storage(2).nbytes(), str(lib.QUInt8Storage().dtype)",
    "T([1, 2], device='meta').size(), repr(U(2, device='meta')), repr(U(0)), repr(F([1])), U(1).get_device()",
    "U(2, device='meta')[0]",
    "U(2, device='meta').cpu()",
    "U(2).copy_(U(2, device='meta'))",
    "F(2).is_shared(), F(2).share_memory_().is_shared(), F(2).resizable(), F(2).filename",
    "F(100).__sizeof__() - F(0).__sizeof__(), lib.ones(1, dtype=lib.uint16).storage_type()",
    "(lambda s: (lib.tensor(s).fill_(3), s.tolist())[1])(F(2)), lib.Tensor(U([0] * 8)).tolist()",
    "lib.tensor(lib.IntStorage(2), dtype=lib.float32)",
    "lib.asarray(lib.ones(2).__dlpack__()).tolist(), lib._utils._element_size(lib.complex64)",
    "lib._utils._element_size(4)",
]


def outcome(lib, expression):
    try:
        return eval(expression, {"lib": lib, "U": lib.UntypedStorage, "T": lib.TypedStorage, "F": lib.FloatStorage})
    except Exception as error:
        return type(error)


@pytest.mark.parametrize("expression", EXPRESSIONS)
def test_result_or_error_is_pytorchs(expression):
    assert outcome(clorch, expression) == outcome(torch, expression)


def test_memory_can_be_freed_and_filled_again_between_the_passes():
    def body(lib):
        weight, x = lib.arange(6.0).view(2, 3).clone().requires_grad_(), lib.ones(2, 2, requires_grad=True)
        loss, memory = (x @ weight).sum(), weight.untyped_storage()
        memory.resize_(0)
        freed = memory.nbytes()
        memory.resize_(24)
        weight.data.copy_(lib.full((2, 3), 2.0))
        loss.backward()
        return freed, weight, x.grad

    agree(body)


@pytest.mark.parametrize("executor", ["cold", "hot"])
@pytest.mark.parametrize("nbytes", [0, 8])
@pytest.mark.parametrize("use", [lambda x: x.tolist(), lambda x: x + 1, lambda x: x[3:].fill_(1)])
def test_a_tensor_outside_its_shrunken_storage_raises(executor, nbytes, use):
    x = clorch.ones(6)
    x.untyped_storage().resize_(nbytes)
    with clorch.executor(executor), pytest.raises(RuntimeError, match="outside its storage"):
        use(x)


def test_attributes_last_as_long_as_the_memory_and_need_no_collection():
    x = clorch.ones(2)
    x.untyped_storage().note = note = clorch.ones(1)
    note = weakref.ref(note)
    assert x.untyped_storage().note is note() is not None
    gc.disable()
    try:
        del x
        assert note() is None
    finally:
        gc.enable()


def test_a_subclass_stays_the_storage_of_its_tensors():
    class Labelled(clorch.UntypedStorage):
        pass

    assert type(clorch.tensor(Labelled(8)).untyped_storage()) is Labelled


def test_a_mapped_file_stays_the_memory_when_shared_or_sent(tmp_path):
    path = str(tmp_path / "mapped")
    storage = clorch.ByteStorage.from_file(path, True, 4).share_memory_()
    assert (storage.filename, storage.is_shared(), storage.resizable()) == (path, True, False)
    pickle.loads(ForkingPickler.dumps(storage.untyped()[1:3])).fill_(7)
    storage[0] = 1
    assert list((tmp_path / "mapped").read_bytes()) == storage.tolist() == [1, 7, 7, 0]
