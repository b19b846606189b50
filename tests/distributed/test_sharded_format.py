"""`distributed.checkpoint` in one process: what it holds, its files, and how it fails."""

import argparse
import collections
import io
import json
import os
import pickle
import shutil
import threading
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.distributed.checkpoint as theirs
from torch.distributed.checkpoint import format_utils as their_utils

import clorch
import clorch.distributed.checkpoint as dcp
from clorch._checkpointing import arrays
from clorch._runtime.ir import dtypes
from clorch.distributed.checkpoint import _plan, filesystem, format_utils, staging
from clorch.distributed.checkpoint._boxes import Box, tile
from clorch.distributed.checkpoint.state_dict_loader import _load_state_dict_from_keys
from tests.distributed.programs.checkpoint_states import counting, nested, plain, tensors
from tests.processes import run_clorch

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

VERSION_1 = Path(__file__).parent / "sharded-version-1"


def failure(call, *arguments, **options):
    with pytest.raises(dcp.CheckpointException) as caught:
        call(*arguments, **options)
    return caught.value.failures[0][0]


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    folder = tmp_path_factory.mktemp("original")
    dcp.save(nested(clorch) | {"large": counting(clorch, (40, 40))}, checkpoint_id=folder)
    return folder


@pytest.fixture
def folder(original, tmp_path):
    return shutil.copytree(original, tmp_path / "checkpoint")


@pytest.fixture(scope="module")
def pytorchs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pytorchs")
    theirs.save(nested(torch) | {"large": counting(torch, (40, 40))}, checkpoint_id=folder)
    return folder


@pytest.mark.parametrize("source", ["original", "pytorchs"])
def test_tensors_are_filled_in_place_and_other_values_replaced(source, request):
    state = nested(clorch, 2)
    weight, groups = state["model"]["weight"].requires_grad_(), state["groups"]
    dcp.load(state, checkpoint_id=request.getfixturevalue(source))
    assert plain(state) == plain(nested(torch))
    assert state["model"]["weight"] is weight and state["groups"] is groups


@pytest.mark.parametrize("source", ["original", "pytorchs"])
def test_metadata_and_conversion_match_pytorchs(source, pytorchs, request, tmp_path):
    def outline(metadata):
        return metadata.planner_data, {
            key: (str(each.properties.dtype), each.size, [(chunk.offsets, chunk.sizes) for chunk in each.chunks])
            for key, each in metadata.state_dict_metadata.items()
            if type(each).__name__ != "BytesStorageMetadata"
        }

    folder = request.getfixturevalue(source)
    expected = outline(theirs.FileSystemReader(pytorchs).read_metadata())
    assert outline(dcp.FileSystemReader(folder).read_metadata()) == expected
    format_utils._main(["dcp_to_torch", str(folder), str(tmp_path / "ours.pt")])
    their_utils.dcp_to_torch_save(pytorchs, tmp_path / "theirs.pt")
    assert plain(torch.load(tmp_path / "ours.pt")) == plain(torch.load(tmp_path / "theirs.pt"))


def test_a_torch_save_file_converts(tmp_path, capsys):
    torch.save(nested(torch), tmp_path / "file.pt")
    format_utils._main(["torch_to_dcp", str(tmp_path / "file.pt"), str(tmp_path / "folder")])
    dcp.load(state := nested(clorch, 2), dcp.FileSystemReader(tmp_path / "folder"))
    assert plain(state) == plain(nested(torch))
    with pytest.raises(SystemExit, match="1"):
        format_utils._main(["dcp_to_torch", str(tmp_path), str(tmp_path / "other.pt")])
    assert "its checkpoints are in the folders ['folder']" in capsys.readouterr().err


def test_version_1_still_loads():
    """Two ranks wrote it, with `programs/checkpoint_ranks.py`."""
    state = nested(clorch, 2) | {"sharded": clorch.zeros(5, 3)}
    dcp.load(state, checkpoint_id=VERSION_1)
    assert plain(state) == plain(nested(torch) | {"sharded": counting(torch, (5, 3))})


def test_every_dtype_keeps_its_bits(tmp_path):
    bits = clorch.arange(3, 35, dtype=clorch.uint8)
    held = {name: dtype for name, dtype in dtypes.by_name.items() if not dtype._refusal}
    state = {name: (bits % 2 if name == "bool" else bits).view(dtype) for name, dtype in held.items()}
    dcp.save(state, checkpoint_id=tmp_path)
    for name, found in _load_state_dict_from_keys(checkpoint_id=tmp_path).items():
        assert found.dtype == state[name].dtype
        assert found.view(clorch.uint8).tolist() == state.pop(name).view(clorch.uint8).tolist()
    assert not state


def test_a_target_may_be_a_view_of_another_dtype_or_on_meta(original):
    wide = clorch.zeros(2, 6, dtype=clorch.float64)
    state = {"model": {"weight": wide[:, ::2]}, "half": clorch.empty(2, device="meta")}
    dcp.load(state, checkpoint_id=original)
    assert wide.tolist() == [[1, 0, 3, 0, 5, 0], [2, 0, 4, 0, 6, 0]]
    assert plain(state["half"]) == ("torch.float32", (2,), [1, 2])


def test_chosen_keys_load_alone(original):
    found = _load_state_dict_from_keys({"model", "groups.1.lr"}, checkpoint_id=original)
    assert plain(found) == plain({"model": nested(torch)["model"], "groups": [None, {"lr": None}]})


def test_other_values_and_objects(tmp_path):
    state = {"numpy": np.random.RandomState(0).get_state(), "file": io.BytesIO(b"abc"), "set": {1}, "none": np.zeros(0)}
    state |= {"milestones": collections.Counter({30: 2}), "sparse": clorch.eye(2).to_sparse()}
    dcp.save(state | {"options": argparse.Namespace(rate=3)}, checkpoint_id=tmp_path)
    found = dict.fromkeys(state) | {"milestones": collections.Counter({30: 1})}
    dcp.load(found, checkpoint_id=tmp_path)
    assert found.pop("sparse").to_dense().tolist() == state.pop("sparse").to_dense().tolist()
    assert plain(found) == plain(state)
    error = failure(dcp.load, found := {"options": None}, checkpoint_id=tmp_path)
    assert isinstance(error, pickle.UnpicklingError) and "add_safe_globals([Namespace])" in str(error)
    with clorch.serialization.safe_globals([argparse.Namespace]):
        dcp.load(found, checkpoint_id=tmp_path)
    assert found["options"].rate == 3


def test_an_unflattened_dict_is_one_value(tmp_path):
    with pytest.warns(FutureWarning):
        saved = dcp.save_state_dict(
            nested(clorch), dcp.FileSystemWriter(tmp_path), planner=dcp.DefaultSavePlanner(False)
        )
    assert list(saved.state_dict_metadata) == list(nested(clorch))
    with pytest.warns(FutureWarning):
        dcp.load_state_dict(
            state := {"model": {}}, dcp.FileSystemReader(tmp_path), planner=dcp.DefaultLoadPlanner(False)
        )
    assert plain(state["model"]) == plain(nested(torch)["model"])


def test_only_the_blocks_of_a_box_are_read(tmp_path, monkeypatch):
    monkeypatch.setattr(_plan, "BLOCK_BYTES", 64)
    whole = counting(clorch, (7, 8))
    assert len(dcp.save({"a": whole}, checkpoint_id=tmp_path).state_dict_metadata["a"].chunks) == 4
    read, calls = arrays.Reader.read, []
    monkeypatch.setattr(arrays.Reader, "read", lambda *arguments: calls.append(1) or read(*arguments))
    stored = dcp.FileSystemReader(tmp_path)._open()
    (found,) = stored.read([(stored.entries["a"].arrays[0], Box((1, 5), (6, 2)))])
    assert (found.tolist(), len(calls)) == (whole[1:, 5:7].tolist(), 2)


def test_boxes_that_overlap_and_leave_a_gap_do_not_tile():
    top, bottom, left = Box((0, 0), (2, 4)), Box((2, 0), (2, 4)), Box((0, 0), (4, 2))
    assert tile([top, bottom], (4, 4))
    assert not any(tile(boxes, (4, 4)) for boxes in ([top, left], [top, top], [top], [top, Box((3, 0), (2, 4))]))


@pytest.mark.parametrize(
    ("extra", "kind", "words"),
    [
        ({"absent": 1}, RuntimeError, "Missing key in checkpoint: absent"),
        ({"large": clorch.zeros(3)}, ValueError, "saved as [40, 40], and is [3] now"),
        ({"large": None}, ValueError, "cannot load into a NoneType"),
        ({"model.count": 1}, ValueError, "both have the key 'model.count'"),
        ({"large": clorch.zeros(1).expand(40, 40)}, RuntimeError, "memory"),
    ],
)
def test_a_failed_load_changes_nothing(extra, kind, words, original):
    error = failure(dcp.load, state := nested(clorch, 2) | extra, checkpoint_id=original)
    assert type(error) is kind and words in str(error)
    assert plain(state) == plain(nested(clorch, 2) | extra)


def test_a_partial_load_and_an_empty_dict(original):
    state = {"absent": 7, "limit": 0, "model": {}}
    with pytest.warns(UserWarning, match=r"\['model'\] are empty dicts"):
        dcp.load(state, checkpoint_id=original, planner=dcp.DefaultLoadPlanner(allow_partial_load=True))
    assert state == {"absent": 7, "limit": float("inf"), "model": {}}


class Counter:
    def __init__(self, count, largest=100):
        self.count, self.largest = count, largest

    def state_dict(self):
        return {"count": self.count}

    def load_state_dict(self, state):
        self.count = state["count"]
        if self.count > self.largest:
            raise OverflowError


def test_stateful_objects_all_load_or_none(tmp_path):
    saved, model = clorch.nn.Linear(2, 2), clorch.nn.Linear(2, 2)
    dcp.save({"model": saved, "a": Counter(5), "z": Counter(6)}, checkpoint_id=tmp_path)
    before, state = model.weight.tolist(), {"model": model, "a": Counter(1), "z": Counter(2, largest=3)}
    assert type(failure(dcp.load, state, checkpoint_id=tmp_path)) is OverflowError
    assert (model.weight.tolist(), state["a"].count, state["z"].count) == (before, 1, 2)
    state["z"].largest = 6
    dcp.load(state, checkpoint_id=tmp_path)
    assert (state["model"].weight.tolist(), state["a"].count, state["z"].count) == (saved.weight.tolist(), 5, 6)


@pytest.mark.parametrize("source", ["original", "pytorchs"])
def test_a_save_replaces_the_checkpoint_and_leaves_other_files(source, request, tmp_path):
    folder = shutil.copytree(request.getfixturevalue(source), tmp_path / "copy")
    (folder / "meta.pt").touch()
    error = failure(dcp.save, {"a": 1}, storage_writer=dcp.FileSystemWriter(folder, overwrite=False))
    assert type(error) is RuntimeError and "already exists" in str(error)
    saved = dcp.save({"a": 1}, storage_writer=dcp.FileSystemWriter("elsewhere"), checkpoint_id=folder)
    assert set(os.listdir(folder)) == {".lock", ".metadata", "meta.pt", f"parts-{saved.storage_meta.save_id}"}
    assert _load_state_dict_from_keys(checkpoint_id=folder) == {"a": 1}


def test_a_background_save_has_the_state_of_its_call(tmp_path, monkeypatch):
    monkeypatch.setattr("clorch._checkpointing.background._LOSES_WORK_AT_EXIT", False)
    released, write = threading.Event(), arrays.write
    monkeypatch.setattr(arrays, "write", lambda *arguments: released.wait(60) and write(*arguments))
    shared, names = np.ones(4, np.float32), ["a"]
    state = {"weight": clorch.ones(300, 300) * 2, "shared": clorch.from_numpy(shared), "names": names, "raw": shared}
    expected = plain(state)
    response = dcp.async_save(state, checkpoint_id=tmp_path, async_stager=staging.DefaultStager())
    for _ in range(5):
        state["weight"].mul_(3)[0].zero_()
        clorch.synchronize()
    shared[:], names[0] = 9, "b"
    assert response.staging_completion.done() and not response.upload_completion.done()
    released.set()
    assert plain(_load_state_dict_from_keys(checkpoint_id=tmp_path)) == expected  # It waits for the save.
    assert list(response.upload_completion.result().state_dict_metadata) == list(state)


@pytest.mark.long
@pytest.mark.parametrize(("ending", "status"), [("", 1), (".exception()", 0)])
def test_a_background_failure_that_nobody_saw_fails_the_process(ending, status, tmp_path):
    (tmp_path / "broken/.metadata/in the way").mkdir(parents=True)
    script = f"""
import torch, torch.distributed.checkpoint as dcp
dcp.async_save({{"a": torch.ones(2)}}, checkpoint_id={str(tmp_path / "broken")!r}){ending}
dcp.async_save({{"a": torch.ones(2)}}, checkpoint_id={str(tmp_path / "whole")!r})
"""
    finished = run_clorch("-c", script, check=False)
    assert finished.returncode == status
    assert ("IsADirectoryError" in finished.stderr) == bool(status)
    assert _load_state_dict_from_keys(checkpoint_id=tmp_path / "whole")["a"].tolist() == [1, 1]


def edited(change):
    def edit(folder):
        header = json.loads((folder / ".metadata").read_text())
        change(header["contents"])
        header["crc32"] = zlib.crc32(json.dumps(header["contents"], separators=(",", ":")).encode())
        (folder / ".metadata").write_text(json.dumps(header))

    return edit


def replaced(old, new):
    return lambda folder: (folder / ".metadata").write_bytes((folder / ".metadata").read_bytes().replace(old, new))


def flip_a_bit(folder):
    sought = np.float32([801, 802]).tobytes()
    (path,) = [path for path in folder.rglob("*") if path.is_file() and sought in path.read_bytes()]
    path.write_bytes(path.read_bytes().replace(sought, np.float32([801, -802]).tobytes()))


def large(**fields):
    return edited(lambda contents: contents["entries"]["large"]["arrays"][0].update(fields))


DAMAGE = {
    "Upgrade clorch": replaced(b'"version":1', b'"version":2'),
    "checksum of .metadata": replaced(b"0.5", b"0.6"),
    "starts with b'version https": lambda folder: (folder / ".metadata").write_text("version https://git-lfs"),
    "damaged or incomplete": lambda folder: os.truncate(folder / ".metadata", 100),
    "limit of 512 MiB": lambda folder: os.truncate(folder / ".metadata", 513 << 20),
    "without its hidden files": lambda folder: (folder / ".metadata").unlink(),
    "missing or too small": lambda folder: shutil.rmtree(next(folder.glob("parts-*"))),
    "checksum of array": flip_a_bit,
    "too small": large(shape=[10**6] * 2, blocks=[[0, 0, [0, 0], [10**6] * 2]]),
    "do not make it up": large(shape=[40, 41]),
    "should be": large(dtype="int32"),
    "not the id": edited(lambda contents: contents.update(id="../other")),
    "lists lack": edited(lambda contents: contents["entries"]["limit"].update(steps=["limit", 10**12])),
}


@pytest.mark.parametrize("words", DAMAGE)
def test_damage_is_named(words, folder):
    DAMAGE[words](folder)
    with pytest.raises((dcp.CheckpointException, ValueError), match=words):
        _load_state_dict_from_keys(checkpoint_id=folder)


def test_metadata_may_have_passed_through_an_editor(folder):
    text = json.dumps(json.loads((folder / ".metadata").read_text()), indent=1)
    (folder / ".metadata").write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert _load_state_dict_from_keys("limit", checkpoint_id=folder) == {"limit": float("inf")}


def test_pytorchs_metadata_runs_no_code(tmp_path):
    class Maker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / ".metadata").write_bytes(pickle.dumps(Maker()))
    with pytest.raises(RuntimeError, match="damaged"):
        dcp.FileSystemReader(tmp_path).read_metadata()
    assert not (tmp_path / "made").exists()


def test_pytorchs_damaged_and_unusual_folders(pytorchs, tmp_path):
    os.truncate(shutil.copytree(pytorchs, tmp_path / "cut") / "__0_0.distcp", 100)
    assert "__0_0.distcp is missing, or has fewer" in str(
        failure(dcp.load, nested(clorch), checkpoint_id=tmp_path / "cut")
    )
    theirs.save(tensors(torch), checkpoint_id=tmp_path / "dtypes")
    assert plain(_load_state_dict_from_keys(checkpoint_id=tmp_path / "dtypes")) == plain(tensors(torch))


def test_what_cannot_be_honoured_is_refused(tmp_path):
    class Renaming(dcp.DefaultSavePlanner):
        def set_up_planner(self, *arguments): ...

    class Remote(dcp.FileSystemReader):
        def read_metadata(self): ...

    with pytest.raises(NotImplementedError, match="Renaming defines set_up_planner"):
        dcp.save({}, checkpoint_id=tmp_path, planner=Renaming())
    with pytest.raises(NotImplementedError, match="Remote defines read_metadata"):
        dcp.load({}, storage_reader=Remote(tmp_path))
    with pytest.raises(NotImplementedError, match="only the default planners"):
        dcp.HuggingFaceStorageWriter(tmp_path)
    with pytest.raises(NotImplementedError, match="only its own format"):
        dcp.FileSystemWriter(tmp_path, serialization_format=filesystem.SerializationFormat.SAFETENSORS)
    with pytest.raises(ValueError, match="mounted file system"):
        dcp.FileSystemWriter("memory://run")
    with pytest.raises(RuntimeError, match="checkpoint_id"):
        dcp.save({})
    assert "meta device" in str(failure(dcp.save, {"a": clorch.empty(1, device="meta")}, checkpoint_id=tmp_path))
    assert not os.listdir(tmp_path)
