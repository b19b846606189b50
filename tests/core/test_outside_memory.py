"""Memory that C code, a file or a read-only array shares with a tensor."""

import ctypes
import mmap
import operator
import sys

import numpy as np
import pytest

import clorch
from clorch._core.tensor.making import value_of
from tests.oracle import agree

pytestmark = pytest.mark.filterwarnings("ignore:The given .* is not writable")


def c_array(tensor):
    return (ctypes.c_float * tensor.numel()).from_address(tensor.data_ptr())


@pytest.mark.parametrize("size", [4, 1 << 16])
@pytest.mark.parametrize("first", ["c writes", "torch writes"])
def test_c_code_may_keep_an_address(size, first):
    def body(lib):
        tensor = lib.arange(float(size)) * 2
        kept, seen = c_array(tensor), [tensor.clone(), tensor[1:] + 1]
        for step in range(4):
            if (step % 2 == 0) == (first == "c writes"):
                kept[size - 1] = step
            else:
                tensor.mul_(2)
            seen += [tensor * 1, kept[1], kept[size - 1]]
        return seen, ctypes.addressof(kept) == tensor.data_ptr(), tensor.data_ptr() % 64

    agree(body, executors=("auto", "hot"))


def test_c_code_sees_a_parameter_being_trained():
    def body(lib):
        weight = lib.ones(1 << 15, requires_grad=True)
        optimizer, kept, seen = lib.optim.SGD([weight], lr=0.25), c_array(weight), []
        for step in range(8):
            optimizer.zero_grad()
            weight.square().sum().backward()
            optimizer.step()
            seen.append((kept[0], kept[1]))
            kept[1] = step
        return seen

    agree(body, executors=("auto",))


def test_an_address_outlasts_a_numpy_view():
    def body(lib):
        tensor = lib.ones(1 << 15)
        view = tensor.numpy()
        address = tensor.data_ptr()
        del view
        return tensor.add_(1).data_ptr() == address

    agree(body)


@pytest.mark.skipif(sys.platform != "linux", reason="Only Linux says which pages were written")
def test_weights_whose_address_was_taken_are_not_copied_at_each_use():
    weight = clorch.ones(1 << 16)
    kept = c_array(weight)
    assert kept[0] == 1 and value_of(weight) is value_of(weight)
    assert weight.resize_(1 << 17)[: 1 << 16].eq(1).all()


def test_slices_of_a_mapped_file_share_their_bytes_but_copies_do_not(tmp_path):
    def body(lib):
        (path := tmp_path / lib.__name__).write_bytes(bytes(range(256)) * 64)
        whole = lib.UntypedStorage.from_file(str(path), False, 1 << 14)
        first, second, apart = (lib.asarray(whole[a:b], dtype=lib.uint8) for a, b in [(0, 8), (4, 12), (8192, 8200)])
        seen = [second.clone(), first.add_(1).clone(), second.clone(), whole[5]]
        del whole
        seen += [second.mul_(2).clone(), first.clone(), apart.clone(), path.read_bytes()[:12]]
        with path.open("r+b") as file:
            file.write(bytes(1 << 14))
        return seen

    agree(body)


def test_a_slice_that_has_its_bytes_to_itself_is_an_ordinary_storage(tmp_path):
    (path := tmp_path / "weights").write_bytes(bytes(64))
    whole = clorch.UntypedStorage.from_file(str(path), False, 64)
    first, second = (clorch.asarray(whole[start : start + 32], dtype=clorch.float32) for start in (0, 32))
    del whole
    assert first.add_(1).tolist() == [1] * 8 and first._storage.shared is None and second.tolist() == [0] * 8


def test_writes_reach_memory_that_is_only_flagged_read_only():
    def body(lib):
        owner, text = np.arange(6.0), bytes(bytearray(b"abcd"))
        view = owner[::2]
        view.flags.writeable = False
        lib.from_numpy(view).add_(1)[0] = 9
        lib.as_tensor(view).numpy()[1] = -1
        lib.frombuffer(text, dtype=lib.uint8).sub_(32)
        return owner.tolist(), view.flags.writeable, text

    agree(body)


def test_a_write_to_pages_that_are_read_only_raises(tmp_path):
    (path := tmp_path / "data").write_bytes(b"abcd")
    with path.open("rb") as file:
        tensor = clorch.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype=clorch.uint8)
    with pytest.raises(RuntimeError, match="read-only memory"):
        tensor.add_(1)
    assert bytes(tensor.numpy()) == b"abcd"


@pytest.mark.parametrize(
    "write",
    [
        lambda x, row: x.index_add_(0, row, x.new_ones(1, 2)),
        lambda x, row: x.__setitem__(row, x.new_ones(1, 2)),
        lambda x, row: x.masked_fill_(clorch.tensor([[True], [False]]), 1),
    ],
)
def test_an_indexed_write_leaves_what_others_wrote_meanwhile(write, monkeypatch):
    def fitted_after_another_write(result, target):
        array[1] = 7
        return result

    array = np.zeros((2, 2), np.float32)
    monkeypatch.setattr("clorch._core.dispatch.destinations.fitted", fitted_after_another_write)
    write(clorch.from_numpy(array), clorch.tensor([0]))
    assert array.tolist() == [[1, 1], [7, 7]]


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::RuntimeWarning")
@pytest.mark.parametrize("name", ["add", "truediv", "floordiv", "mod", "pow", "iadd", "imul", "itruediv", "ipow"])
@pytest.mark.parametrize("array", [np.array([1.5, 2]), np.array([0, 2], np.int32), np.array(2.0), np.array(2)], ids=str)
@pytest.mark.parametrize("dtype", ["float32", "int64", "uint8"])
def test_arithmetic_with_an_array_follows_numpy(name, array, dtype):
    def body(lib):
        tensor = lib.tensor([3, 1], dtype=getattr(lib, dtype))
        result = getattr(operator, name)(tensor, array)
        return result, result is tensor, tensor, array / tensor

    agree(body)
