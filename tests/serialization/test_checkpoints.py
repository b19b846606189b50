import collections
import errno
import io
import os
import pathlib
import pickle
import tempfile
import zipfile

import pytest
import torch

import clorch
from clorch.serialization import _archive_writer
from tests.oracle import assert_matches, fail_alike, sample

DTYPES = [name for name in dir(clorch) if repr(getattr(clorch, name)) == f"torch.{name}"]
DTYPES = [
    name for name in DTYPES if isinstance(getattr(clorch, name), clorch.dtype) and not getattr(clorch, name)._refusal
]
DIRECTIONS = pytest.mark.parametrize(("writer", "reader"), [(clorch, torch), (torch, clorch), (clorch, clorch)])
# Written by clorch 0.1.0 from `contents(clorch)`. Every later version must read it.
KEPT = pathlib.Path(__file__).with_name("written_by_0_1_0.pt")


def contents(lib):
    whole, gain = lib.arange(12.0).view(3, 4), lib.nn.Parameter(lib.tensor([1.5, -2.0]))
    noted = lib.ones(2, requires_grad=True)
    noted.note = "kept"
    return {
        "views": [whole, whole.t(), whole[1:, ::2], whole[0].expand(2, 4), whole[:0], whole[1, 1]],
        "computed": (whole.t() * 2, lib.ones(1, 2, 3, 4).contiguous(memory_format=lib.channels_last), lib.empty(0, 3)),
        "tied": collections.OrderedDict(a=gain, b=gain),
        "noted": noted,
        "plain": [1, 2.5, "é", b"\xff", None, {3}, 1j, bytearray(b"x"), collections.Counter("aab")],
        "types": [lib.float16, lib.device("cpu"), lib.Size([2, 3])],
    }


def saved(lib, obj, **options):
    buffer = io.BytesIO()
    lib.save(obj, buffer, **options)
    buffer.seek(0)
    return buffer


def assert_intact(found, lib):
    ours, theirs = (found, contents(torch)) if lib is clorch else (contents(clorch), found)
    assert_matches(ours, theirs, strides=True)
    assert found["tied"]["a"] is found["tied"]["b"]
    assert type(found["tied"]["a"]) is lib.nn.Parameter
    assert found["noted"].note == "kept"
    found["views"][2].fill_(-1)
    assert found["views"][1][2].tolist() == [2, -1, -1]


def model(lib):
    lib.manual_seed(0)
    nn = lib.nn
    layers = [nn.Conv2d(1, 2, 3), nn.BatchNorm2d(2), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Dropout(0.0)]
    return nn.Sequential(*layers, nn.LayerNorm(8), nn.Linear(8, 2))


@DIRECTIONS
@pytest.mark.parametrize("zipped", [True, False])
def test_files_cross_between_the_libraries(writer, reader, zipped):
    assert_intact(reader.load(saved(writer, contents(writer), _use_new_zipfile_serialization=zipped)), reader)


@DIRECTIONS
@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize("protocol", [1, 3, 4, 5])
def test_other_protocols(writer, reader, protocol, zipped):
    file = saved(writer, contents(writer), pickle_protocol=protocol, _use_new_zipfile_serialization=zipped)
    assert_intact(reader.load(file, weights_only=reader is clorch), reader)


@DIRECTIONS
def test_every_dtype(writer, reader):
    tensors = {name: writer.tensor([[0, 1, 2], [3, 4, 6]]).to(getattr(writer, name)).t() for name in DTYPES}
    found = reader.load(saved(writer, [tensors, writer.strided]))
    assert found[1] is reader.strided
    for name, tensor in found[0].items():
        assert (tensor.dtype, tensor.tolist()) == (getattr(reader, name), tensors[name].tolist())


def test_the_kept_file():
    assert_intact(clorch.load(KEPT), clorch)
    assert_intact(torch.load(KEPT), torch)


def test_lazily_conjugated_tensors():
    number = torch.tensor([1 + 2j])
    assert clorch.load(saved(torch, number.conj())).tolist() == [1 - 2j]
    assert clorch.load(saved(torch, number.conj().imag)).tolist() == [-2]


@DIRECTIONS
def test_training_resumes(writer, reader):
    def step(lib, net, optimizer):
        optimizer.zero_grad()
        loss = (net(sample(lib, 4, 1, 6, 6)) ** 2).mean()
        loss.backward()
        optimizer.step()
        return loss.item()

    first, second = model(writer), model(reader)
    old, new = writer.optim.Adam(first.parameters(), 0.01), reader.optim.Adam(second.parameters(), 0.5)
    step(writer, first, old)
    state = reader.load(saved(writer, {"model": first.state_dict(), "optimizer": old.state_dict()}))
    assert state["model"]._metadata == first.state_dict()._metadata
    second.load_state_dict(state["model"])
    new.load_state_dict(state["optimizer"])
    for _ in range(2):
        assert step(reader, second, new) == pytest.approx(step(writer, first, old), rel=1e-5)


@DIRECTIONS
def test_whole_modules(writer, reader):
    net = model(writer)
    net.functions = [writer.nn.functional.relu, writer.nn.functional.gelu, writer.tanh]
    found = reader.load(saved(writer, net), weights_only=False)
    assert type(found[0]) is reader.nn.Conv2d
    assert found.functions == [reader.nn.functional.relu, reader.nn.functional.gelu, reader.tanh]
    assert_matches(found(sample(reader, 4, 1, 6, 6)).tolist(), net(sample(writer, 4, 1, 6, 6)).tolist())
    assert list(found.state_dict()) == list(net.state_dict())


@DIRECTIONS
def test_modules_can_be_allowed_by_class(writer, reader):
    file = saved(writer, writer.nn.Linear(2, 3))
    assert reader.serialization.get_unsafe_globals_in_checkpoint(file) == ["torch.nn.modules.linear.Linear"]
    with reader.serialization.safe_globals([reader.nn.Linear]):
        file.seek(0)
        assert reader.load(file).weight.shape == (3, 2)


@DIRECTIONS
def test_paths_and_mmap(writer, reader, tmp_path):
    path = tmp_path / "modèle 1.pt"
    writer.save(contents(writer), path)
    before = path.read_bytes()
    assert_intact(reader.load(str(path), mmap=True), reader)
    assert path.read_bytes() == before


def test_a_mapped_file_can_be_saved_over(tmp_path):
    path = tmp_path / "a.pt"
    clorch.save(clorch.arange(5000), path)
    mapped = clorch.load(path, mmap=True)
    clorch.save(mapped[:2] + 1, path)
    assert (mapped[-1].item(), clorch.load(path).tolist()) == (4999, [1, 2])


@pytest.mark.parametrize("reader", [clorch, torch])
def test_zip64(reader, monkeypatch, tmp_path):
    monkeypatch.setattr(_archive_writer, "_ZIP64_FROM", 0)
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    clorch.save(contents(clorch), tmp_path / "a.pt")
    assert b"PK\x06\x06" in (tmp_path / "a.pt").read_bytes()
    assert_intact(reader.load(tmp_path / "a.pt", mmap=True), reader)


@DIRECTIONS
def test_a_checkpoint_may_follow_other_data(writer, reader):
    file = io.BytesIO()
    file.write(b"header")
    writer.save(writer.arange(3), file)
    file.seek(6)
    assert reader.load(file).tolist() == [0, 1, 2]


def test_old_format_checkpoints_may_follow_each_other():
    file = io.BytesIO(
        b"".join(saved(torch, torch.ones(n), _use_new_zipfile_serialization=False).read() for n in (1, 2))
    )
    assert [clorch.load(file).tolist(), clorch.load(file).tolist()] == [[1], [1, 1]]


def test_map_location(monkeypatch):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
    file = saved(torch, torch.arange(3)).read()
    for place in ["cpu", clorch.device("cpu"), {"cuda:7": "cpu"}, lambda storage, _: storage, lambda s, _: s.cpu()]:
        assert clorch.load(io.BytesIO(file), place).tolist() == [0, 1, 2]
    assert clorch.load(io.BytesIO(file), "meta").is_meta
    for place in [None, {"cuda:0": "cpu"}, lambda storage, _: None]:
        with pytest.raises(RuntimeError, match=r"cuda:7.*map_location"):
            clorch.load(io.BytesIO(file), place)
    with pytest.raises(ZeroDivisionError):
        clorch.load(io.BytesIO(file), lambda *_: 1 / 0)


def test_a_failed_save_keeps_the_old_file(tmp_path, monkeypatch):
    def interrupted(file, data):
        raise KeyboardInterrupt

    path = tmp_path / "a.pt"
    clorch.save(1, path)
    with pytest.raises((pickle.PicklingError, AttributeError)):
        clorch.save(lambda: 0, path)
    monkeypatch.setattr(_archive_writer, "write_chunks", interrupted)
    with pytest.raises(KeyboardInterrupt):
        clorch.save(2, path)
    assert (clorch.load(path), os.listdir(tmp_path)) == (1, ["a.pt"])


def test_saving_keeps_links_and_modes(tmp_path):
    target, link = tmp_path / "a.pt", tmp_path / "latest.pt"
    target.touch(0o600)
    link.symlink_to(target)
    clorch.save(2, link)
    assert (link.is_symlink(), clorch.load(target), target.stat().st_mode & 0o777) == (True, 2, 0o600)


@pytest.mark.parametrize("lib", [clorch, torch])
def test_other_names_and_open_handles_see_a_save(lib, tmp_path):
    path, link = tmp_path / "a.pt", tmp_path / "link.pt"
    with tempfile.NamedTemporaryFile(dir=tmp_path) as named, tempfile.TemporaryFile(dir=tmp_path) as nameless:
        for file, name in ((named, named.name), (nameless, f"/dev/fd/{nameless.fileno()}")):
            for content in ("first, and longer", "second"):
                lib.save(content, name)
                assert lib.load(io.BytesIO(os.pread(file.fileno(), 1 << 20, 0))) == content
    path.touch()
    with path.open("rb") as reader:
        lib.save(1, path)
        assert lib.load(reader) == 1
    link.hardlink_to(path)
    lib.save(2, path)
    assert (lib.load(link), sorted(os.listdir(tmp_path))) == (2, ["a.pt", "link.pt"])


@pytest.mark.parametrize("obstacle", ["closed folder", "mounted file"])
def test_a_file_that_cannot_be_replaced_is_overwritten(obstacle, tmp_path, monkeypatch):
    def busy(*paths):
        raise OSError(errno.EBUSY, "Device or resource busy")

    clorch.save(1, path := tmp_path / "a.pt")
    if obstacle == "closed folder":  # Modes would not stop root.
        monkeypatch.setattr(os, "access", lambda name, mode: not os.path.isdir(name))
        monkeypatch.setattr(os, "mkdir", busy)
    else:
        monkeypatch.setattr(os, "replace", busy)
    clorch.save(2, path)
    assert (clorch.load(path), os.listdir(tmp_path)) == (2, ["a.pt"])


def test_errors(tmp_path):
    for body in [
        lambda lib: lib.save(1, tmp_path / "missing" / "a.pt"),
        lambda lib: lib.save(1, tmp_path),
        lambda lib: lib.save([x := lib.ones(2), x.view(lib.int32)], io.BytesIO()),
        lambda lib: lib.load(tmp_path / "missing.pt"),
        lambda lib: lib.load(io.BytesIO()),
        lambda lib: lib.load(saved(lib, 1), mmap=True),
        lambda lib: lib.load(saved(lib, 1), pickle_module=pickle, weights_only=True),
        lambda lib: lib.load(saved(lib, lib.ones(1)), "nowhere"),
        lambda lib: lib.load(saved(lib, lib.nn.ReLU())),
        lambda lib: lib.load(io.BytesIO(saved(lib, lib.ones(9)).read()[:-30])),
    ]:
        fail_alike(body)
    with pytest.raises(AttributeError, match="'write' attribute"):
        clorch.save(1, 3)
    with pytest.raises(AttributeError, match="BytesIO"):
        clorch.load(b"bytes")
