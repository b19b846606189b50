import argparse
import collections
import io
import os
import pickle
import struct
import sys
import zipfile

import pytest
import torch

import clorch
from tests.serialization.test_checkpoints import saved


class Call:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def rezipped(file, compression=zipfile.ZIP_STORED, **changes):
    """The archive, with each record named in `changes` ("pickled", "first", "byteorder") passed through a function."""
    names = {"archive/data.pkl": "pickled", "archive/data/0": "first", "archive/byteorder": "byteorder"}
    result = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(result, "w", compression) as new:
        for name in old.namelist():
            data = changes.get(names.get(name), bytes)(old.read(name))
            if data is not None:
                new.writestr(name, data)
    result.seek(0)
    return result


def holding(pickled):
    return rezipped(saved(clorch, None), pickled=lambda _: pickled)


def window(offset, size, stride):
    return Call(clorch._utils._rebuild_tensor_v2, clorch.ones(4).storage(), offset, size, stride, False, {})


def test_code_runs_only_when_asked(tmp_path, monkeypatch):
    marker = tmp_path / "ran"
    file = saved(clorch, Call(os.mkdir, str(marker))).read()
    with pytest.raises(pickle.UnpicklingError, match=r"mkdir.*blocked"):
        clorch.load(io.BytesIO(file))
    with monkeypatch.context() as patch, pytest.raises(pickle.UnpicklingError):
        patch.setenv("TORCH_FORCE_WEIGHTS_ONLY_LOAD", "1")
        clorch.load(io.BytesIO(file), weights_only=False)
    assert not marker.exists()
    clorch.load(io.BytesIO(file), weights_only=False)
    assert marker.exists()


def test_safe_globals_end_with_their_block():
    options, before = argparse.Namespace(rate=0.1), clorch.serialization.get_safe_globals()
    with clorch.serialization.safe_globals([argparse.Namespace]):
        assert clorch.load(saved(torch, options)) == options
    assert clorch.serialization.get_safe_globals() == before
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace.*add_safe_globals"):
        clorch.load(saved(torch, options))


@pytest.mark.parametrize("lib", [clorch, torch])
@pytest.mark.parametrize(
    ("content", "allowed", "cause"),
    [
        (Call(os.getpid), os.getpid, "blocked"),
        (Call(os.getenv, "HOME"), os.getenv, "blocked"),
        (Call(sys.getrecursionlimit), sys.getrecursionlimit, "blocked"),
        (collections.defaultdict(None, a=1), collections.defaultdict, "defaultdict"),
        (collections.defaultdict(None, a=1, b=2), collections.defaultdict, "defaultdict"),
        (collections.deque([1]), collections.deque, "deque"),
        (collections.deque([1, 2]), collections.deque, "deque"),
    ],
)
def test_what_safe_globals_cannot_allow(lib, content, allowed, cause):
    with lib.serialization.safe_globals([allowed]), pytest.raises(pickle.UnpicklingError, match=cause):
        lib.load(saved(torch, content))


@pytest.mark.parametrize("lib", [clorch, torch])
def test_a_module_in_the_old_format_cannot_be_allowed(lib):
    file = saved(torch, torch.nn.ReLU(), _use_new_zipfile_serialization=False)
    with lib.serialization.safe_globals([lib.nn.ReLU]), pytest.raises(pickle.UnpicklingError):
        lib.load(file)


@pytest.mark.parametrize(
    ("pickled", "cause"),
    [
        (b"ctorch\nfloat32\nN}Vitemsize\nK\x01s\x86b.", "sets the state of a dtype"),
        (b"ctorch\nTensor\nJ\xff\xff\xff\x7f\x85R.", "calls Tensor"),
        (b"cbuiltins\nbytearray\nJ\xff\xff\xff\x7f\x85R.", "plain data"),
        (b"c_codecs\nencode\nVa\nVhex\n\x86R.", "encoded as 'hex'"),
        (b"ccollections\nOrderedDict\n)R}Vitems\nctorch\nTensor\nsb.", "replaces a method"),
        (b"(ibuiltins\nset\n.", "instruction"),
        (b"ctorch\nload\n.", "torch.load, which is not on the allowlist"),
        (b")" + b"\x85" * 10_000 + b".", "nest past"),
        (b")" + b"2\x86" * 100 + b".", "nest past"),
        (b"\x96" + struct.pack("<Q", 1 << 50) + b".", "damaged"),
        (b"K\x01Q.", "malformed reference"),
        (b"\x80\x02]q", "damaged"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refused_pickles(pickled, cause):
    with pytest.raises(pickle.UnpicklingError, match=cause):
        clorch.load(holding(pickled))


def test_attributes_cannot_reach_a_tensors_fields():
    call = Call(
        clorch._utils._rebuild_parameter_with_state, clorch.ones(2), True, collections.OrderedDict(), {"_offset": 9}
    )
    with pytest.raises(pickle.UnpicklingError, match="_offset"):
        clorch.load(saved(clorch, call))


@pytest.mark.parametrize(
    "outside",
    [(0, (5,), (1,)), (3, (2,), (1,)), (0, (2,), (4,)), (-1, (1,), (1,)), (3, (2,), (-1,)), (0, (2, 2), (1,))],
)
def test_views_must_lie_inside_their_storage(outside):
    with pytest.raises(RuntimeError, match=r"outside its storage|Invalid window|unequal size"):
        clorch.load(saved(clorch, window(*outside)))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"first": lambda data: data[:-4]}, "should have 16 bytes"),
        ({"first": lambda data: None}, "data/0 is missing"),
        ({"pickled": lambda data: None}, "not a checkpoint"),
        ({"pickled": lambda data: data.replace(b"K\x04t", b"\x8a\x06\0\0\0\0\0\x01t", 1)}, "its record has 16"),
        ({"pickled": lambda data: b"N0" * (4 << 20) + data}, "past the limit"),
    ],
)
def test_records_are_checked(changes, cause):
    with pytest.raises(RuntimeError, match=cause):
        clorch.load(rezipped(saved(clorch, clorch.ones(4)), zipfile.ZIP_DEFLATED, **changes))


def test_a_bomb_is_refused_from_the_directory_alone():
    data = bytearray(rezipped(saved(clorch, clorch.ones(4)), zipfile.ZIP_DEFLATED).read())
    struct.pack_into("<I", data, data.rindex(b"archive/data/0") - 22, 1 << 31)
    with pytest.raises(RuntimeError, match="past the limit"):
        clorch.load(io.BytesIO(data))


def test_recompressed_and_big_endian_files_load():
    assert clorch.load(rezipped(saved(torch, torch.zeros(1 << 20)), zipfile.ZIP_DEFLATED)).shape == (1 << 20,)
    big = rezipped(
        saved(torch, torch.tensor([0j])), first=lambda _: struct.pack(">2f", 1, 2), byteorder=lambda _: b"big"
    )
    assert clorch.load(big).tolist() == [1 + 2j]


def test_the_checksum_covers_each_chunk_of_a_large_record():
    data = saved(clorch, clorch.zeros(5 << 20)).read()
    assert not clorch.load(io.BytesIO(data)).any()
    for position in (1 << 20, 19 << 20):
        with pytest.raises(RuntimeError, match="checksum of archive/data/0"):
            clorch.load(io.BytesIO(data[:position] + b"\1" + data[position + 1 :]))


def test_a_changed_byte_is_harmless_or_reported():
    data = saved(clorch, {"a": clorch.arange(4)}).read()
    for position in range(len(data)):
        changed = bytearray(data)
        changed[position] ^= 0x81
        try:
            found = clorch.load(io.BytesIO(changed))
        except (RuntimeError, pickle.UnpicklingError):
            continue
        assert found["a"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize("zipped", [True, False])
def test_every_truncation_is_reported(zipped):
    data = saved(clorch, clorch.arange(4), _use_new_zipfile_serialization=zipped).read()
    for length in range(1, len(data)):
        with pytest.raises((RuntimeError, pickle.UnpicklingError), match=r"damaged|not written by"):
            clorch.load(io.BytesIO(data[:length]))


@pytest.mark.parametrize(
    ("data", "hint"),
    [(b"version https://git-lfs", "Git LFS"), (b"\n<!DOCTYPE html>", "web page"), (pickle.dumps(1), "plain pickle")],
)
def test_other_files_are_named(data, hint):
    with pytest.raises(pickle.UnpicklingError, match=hint):
        clorch.load(io.BytesIO(data))


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("zipped", [True, False])
def test_quantized_tensors_are_refused_by_name(zipped):
    quantized = torch.quantize_per_tensor(torch.ones(2), 0.1, 0, torch.qint8)
    torch.save(quantized, file := io.BytesIO(), _use_new_zipfile_serialization=zipped)
    with pytest.raises(NotImplementedError, match="quantized"):
        clorch.load(io.BytesIO(file.getvalue()))


def test_a_folder_zipped_again_by_a_desktop_loads():
    file = io.BytesIO()
    with zipfile.ZipFile(saved(torch, torch.arange(3))) as old, zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as new:
        new.mkdir("my model")
        for name in reversed(old.namelist()):
            new.writestr(name.replace("archive", "my model"), old.read(name))
        new.writestr("__MACOSX/my model/._data.pkl", b"")
    file.seek(0)
    assert clorch.load(file).tolist() == [0, 1, 2]


@pytest.mark.parametrize(
    "as_text",
    [
        lambda data: data.replace(b"\n", b"\r\n"),
        lambda data: b"\xef\xbb\xbf" + data,
        lambda data: data.decode("latin1").encode(),
    ],
)
def test_a_transfer_in_text_mode_is_reported(as_text):
    with pytest.raises((RuntimeError, pickle.UnpicklingError), match="damaged"):
        clorch.load(io.BytesIO(as_text(saved(torch, torch.arange(300)).read())))
