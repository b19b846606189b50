"""The options of `save` and `load`."""

import importlib
import io
import mmap
import pickle
import types
import zipfile

import pytest
import torch

import clorch
from clorch import serialization
from clorch.serialization import _legacy, _locations
from clorch.utils.data._utils import channel
from clorch.utils.serialization import config

LIBRARIES = pytest.mark.parametrize("lib", [clorch, torch], ids=lambda lib: lib.__name__)


def saved(lib, obj, **options):
    lib.save(obj, buffer := io.BytesIO(), **options)
    buffer.seek(0)
    return buffer


@pytest.mark.parametrize("dtype", ["int16", "float32", "complex64"])
@pytest.mark.parametrize("is_stated", [False, True])
def test_the_default_byte_order_is_for_files_that_state_none(dtype, is_stated):
    data = saved(clorch, clorch.tensor([1, 2]).to(getattr(clorch, dtype)), _disable_byteorder_record=not is_stated)

    def read(lib):
        lib.serialization.set_default_load_endianness(lib.serialization.LoadEndianness.BIG)
        try:
            return lib.load(io.BytesIO(data.getvalue())).tolist()
        finally:
            lib.serialization.set_default_load_endianness(None)

    assert read(clorch) == read(torch) and (read(clorch) == [1, 2]) == is_stated


@LIBRARIES
def test_writes_reach_only_a_shared_mapping(lib, tmp_path):
    lib.save([lib.zeros(2, 2).t(), lib.zeros(0)], path := tmp_path / "x.pt")
    lib.load(path, mmap=True)[0][0, 0] = 1
    with lib.serialization.set_default_mmap_options(mmap.MAP_SHARED):
        first, second = (lib.load(path, mmap=True)[0] for _ in range(2))
    first[0, 1] = 2
    assert lib.serialization.get_default_mmap_options() == mmap.MAP_PRIVATE
    assert second.tolist() == torch.load(path)[0].tolist() == [[0, 2], [0, 0]]


@LIBRARIES
@pytest.mark.parametrize("to_path", [False, True])
def test_skip_data_keeps_all_but_the_bytes(lib, to_path, tmp_path):
    x, target = clorch.ones(2, 3), tmp_path / "x.pt" if to_path else io.BytesIO()
    with serialization.skip_data():
        clorch.save([x, x[1]], target)
    whole, row = lib.load(target if to_path else io.BytesIO(target.getvalue()))
    row += 1
    assert whole.tolist() == [[0, 0, 0], [1, 1, 1]]


def test_skip_data_reads_nothing_and_needs_the_zip_format():
    data = saved(clorch, clorch.ones(2))
    with serialization.skip_data():
        assert clorch.load(data).tolist() == [0, 0]
        with pytest.raises(RuntimeError, match="zip format"):
            saved(clorch, 1, _use_new_zipfile_serialization=False)
        with pytest.warns(UserWarning, match="meta"):
            saved(clorch, clorch.ones(1, device="meta"))


@LIBRARIES
@pytest.mark.parametrize("with_checksums", [False, True])
def test_checksums_are_optional(lib, with_checksums):
    with config.patch("save.compute_crc32", with_checksums):
        assert serialization.get_crc32_options() is with_checksums
        data = saved(clorch, clorch.ones(2))
    assert lib.load(data).tolist() == [1, 1]
    assert (zipfile.ZipFile(data).testzip() is None) == with_checksums


def test_the_config_aligns_and_maps(tmp_path):
    with config.patch({"save.storage_alignment": 4096, "load.mmap": True}):
        data = saved(clorch, clorch.full((9,), 255, dtype=clorch.uint8))
        with pytest.raises(ValueError, match="needs a path"):
            clorch.load(data)
    assert data.getvalue().index(b"\xff" * 9) % 4096 == 0 and torch.load(data).tolist() == [255] * 9


@pytest.mark.parametrize(
    ("error", "call"),
    [
        (TypeError, lambda: serialization.set_default_load_endianness("big")),
        (ValueError, lambda: serialization.set_default_mmap_options(99)),
        (AttributeError, lambda: setattr(config.load, "map", True)),
        (AttributeError, lambda: config.patch("load.map", True).__enter__()),
        (ValueError, config.patch("save.storage_alignment", 0)(lambda: saved(clorch, 1))),
    ],
)
def test_a_bad_setting_is_refused(error, call):
    with pytest.raises(error):
        call()


def test_a_registered_package_names_and_restores_locations(monkeypatch):
    monkeypatch.setattr(_locations, "_packages", list(_locations._packages))
    serialization.register_package(
        5, lambda storage: "vault", lambda storage, place: storage.fill_(7) if place == "vault" else None
    )
    data = saved(clorch, clorch.zeros(1, dtype=clorch.uint8))
    assert clorch.load(data).tolist() == [7]
    assert torch.load(data.seek(0) or data, map_location={"vault": "cpu"}).tolist() == [0]


def test_empty_storages_may_be_saved_as_two_dtypes():
    empty = clorch.zeros(0)
    assert [each.dtype for each in torch.load(saved(clorch, [empty, empty.view(clorch.int32)]))] == [
        torch.float32,
        torch.int32,
    ]


def with_a_slice(part):
    """A file as PyTorch 0.3 wrote it, with a storage and a slice of it."""
    whole = ("storage", "kind", "0", "cpu", 3)

    class Pickler(pickle.Pickler):
        def persistent_id(self, obj):
            fields = [torch.ByteStorage if each == "kind" else each for each in whole]
            return (*fields, None) if obj == 1.5 else (*fields, ("1", *part)) if obj == 2.5 else None

    Pickler(pickled := io.BytesIO(), 2).dump([1.5, 2.5])
    _legacy.write(data := io.BytesIO(), pickled.getvalue(), {"0": clorch.ByteStorage([1, 2, 3])}, 2)
    return data.seek(0) or data


def test_the_old_format_may_slice_a_storage():
    whole, part = clorch.load(with_a_slice((1, 2)))
    part[0] = 9
    assert (whole.tolist(), part.tolist()) == ([1, 9, 3], [9, 3])
    for outside in ((2, 2), (-1, 1)):
        with pytest.raises(pickle.UnpicklingError, match="malformed"):
            clorch.load(with_a_slice(outside))


def test_the_old_format_warns_of_a_changed_class(tmp_path, monkeypatch):
    source = tmp_path / "changing_model.py"
    source.write_text("import clorch\nclass Net(clorch.nn.Module):\n    width = 1\n")
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("changing_model")
    data = saved(clorch, module.Net(), _use_new_zipfile_serialization=False).getvalue()
    source.write_text(source.read_text().replace("1", "22"))
    importlib.reload(module)
    with pytest.warns(serialization.SourceChangeWarning, match="Net"):
        assert clorch.load(io.BytesIO(data), weights_only=False).width == 22


def test_any_file_that_has_readinto_is_read_with_it():
    data, sizes = saved(clorch, clorch.ones(100)), []
    file = types.SimpleNamespace(read=data.read, seek=data.seek, tell=data.tell)
    file.readinto = lambda target: sizes.append(len(target)) or data.readinto(target)
    assert clorch.load(file).sum() == 100 and 400 in sizes


def test_the_environment_turns_off_safety_aloud(monkeypatch):
    monkeypatch.setenv("TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD", "1")
    with pytest.warns(UserWarning, match="may run any code"):
        assert clorch.load(saved(clorch, print)) is print


def test_a_safetensors_path_loads(tmp_path):
    safetensors = pytest.importorskip("safetensors.numpy")
    safetensors.save_file({"w": clorch.ones(2).numpy()}, path := tmp_path / "m.safetensors")
    assert clorch.load(path)["w"].tolist() == [1, 1] and clorch.load(path, "meta")["w"].is_meta


@LIBRARIES
def test_versions_compare_by_parts(lib):
    check = lib.serialization.check_module_version_greater_or_equal
    module = types.SimpleNamespace(__name__="dill", __version__="0.10.x")
    assert check(module, (0, 3)) and not check(module, (0, 11))
    with pytest.raises(RuntimeError):
        check(module, (0, 3, 1))


def wrapper_class(lib, monkeypatch):
    class Wrapper(lib.Tensor):
        __qualname__ = "Wrapper"

        @classmethod
        def __torch_dispatch__(cls, func, types, args=(), kwargs=None):
            return NotImplemented

    monkeypatch.setitem(globals(), "Wrapper", Wrapper)
    return Wrapper


@pytest.mark.parametrize(("writer", "reader"), [(clorch, torch), (torch, clorch)])
@pytest.mark.parametrize("device", ["cpu", "meta"])
def test_a_wrapper_subclass_moves_both_ways(writer, reader, device, monkeypatch):
    made = writer.Tensor._make_wrapper_subclass(wrapper_class(writer, monkeypatch), (2, 3), (1, 2), dtype=writer.int8)
    made.inner = writer.ones(2)
    data, kind = saved(writer, made), wrapper_class(reader, monkeypatch)
    with pytest.raises(pickle.UnpicklingError, match="Wrapper"):
        reader.load(io.BytesIO(data.getvalue()))
    with reader.serialization.safe_globals([kind]):
        found = reader.load(data, device)
    assert (type(found), found.shape, found.stride(), found.dtype) == (kind, (2, 3), (1, 2), reader.int8)
    assert found.device.type == found.inner.device.type == device


@LIBRARIES
def test_a_hook_is_left_out_aloud(lib):
    x = lib.ones(1, requires_grad=True)
    x.register_hook(abs)
    with pytest.warns(UserWarning, match="hook"):
        assert not lib.load(saved(lib, x))._backward_hooks


@LIBRARIES
def test_module_load_copies_or_assigns(lib):
    own, other = lib.zeros(1), lib.ones(1)
    assert own.module_load(other, assign=True).is_set_to(other) and own.item() == 0
    assert own.module_load(other).is_set_to(own) and own.item() == 1


def test_complex32_keeps_its_dtype_through_pickles_and_batches():
    x = clorch.tensor([1 + 2j, 3j]).chalf()
    batch = next(iter(clorch.utils.data.DataLoader(clorch.utils.data.TensorDataset(x), 2)))[0]
    for found in (pickle.loads(pickle.dumps(x)), batch, channel.decode(channel.encode(x))):
        assert (found.dtype, found.tolist()) == (clorch.complex32, [1 + 2j, 3j])
