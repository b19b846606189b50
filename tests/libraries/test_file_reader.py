"""`PyTorchFileReader`, through which Lightning loads a checkpoint lazily."""

import pytest
import torch

import clorch
from tests.oracle import agree, fail_alike


@pytest.fixture
def path(tmp_path):
    torch.save({"weight": torch.arange(6.0), "steps": torch.tensor([3, 4])}, tmp_path / "saved.pt")
    return str(tmp_path / "saved.pt")


def test_records_are_read_one_at_a_time(path):
    def body(lib):
        reader = lib.PyTorchFileReader(path)
        places = [reader.get_record_header_offset, reader.get_record_offset, reader.get_record_size]
        raw = reader.get_storage_from_record("data/0", 24, lib.UntypedStorage)
        typed = reader.get_storage_from_record("data/1", 2, lib.int64)
        return (
            [reader.get_all_records(), reader.has_record("data/1"), reader.has_record("data/2")],
            [reader.get_record("data.pkl"), reader.get_record("data/0"), [find("data/1") for find in places]],
            [(t.dtype, t.numel(), t._typed_storage()._untyped_storage.tolist()) for t in (raw, typed)],
        )

    agree(body)


@pytest.mark.parametrize(
    ("action", "cause"),
    [
        (lambda lib, path: lib.PyTorchFileReader(path + "x"), "cannot be opened"),
        (lambda lib, path: lib.PyTorchFileReader(__file__), "central directory"),
        (lambda lib, path: lib.PyTorchFileReader(path).get_record("data/2"), "data/2 is missing"),
        (lambda lib, path: lib.PyTorchFileReader(path).get_storage_from_record("data/0", 5, lib.float32), "24 bytes"),
    ],
)
def test_bad_requests(path, action, cause):
    fail_alike(lambda lib: action(lib, path), match=cause)


def test_a_damaged_record_is_refused(path):
    with open(path, "r+b") as file:
        file.seek(clorch.PyTorchFileReader(path).get_record_offset("data/0"))
        file.write(b"\xff")
    with pytest.raises(RuntimeError, match="checksum"):
        clorch.PyTorchFileReader(path).get_record("data/0")


def test_a_tensor_is_rebuilt_over_an_empty_meta_storage():
    def body(lib):
        storage = lib.TypedStorage(dtype=lib.float32, device="meta", _internal=True)
        tensor = lib._utils._rebuild_tensor_v2(storage, 1, (1 << 20, 1 << 20), (1 << 20, 1), False, {})
        return tuple(tensor.shape), tensor.device, tensor.storage_offset(), tensor.untyped_storage().nbytes()

    agree(body)


def test_a_state_dict_may_hold_stand_ins_for_tensors():
    def body(lib):
        class Unread:
            shape, is_meta = lib.Size([1, 2]), False

            @classmethod
            def __torch_function__(cls, func, types, args=(), kwargs=None):
                return func(*(lib.ones(1, 2) if isinstance(arg, cls) else arg for arg in args), **kwargs or {})

        layer = lib.nn.Linear(2, 1, bias=False)
        layer.load_state_dict({"weight": Unread()})
        return layer.weight

    agree(body)
