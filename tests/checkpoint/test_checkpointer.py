import collections
import copy
import json
import math
import os
import pathlib
import shutil
import threading

import numpy as np
import pytest

import clorch
from clorch._checkpointing import arrays
from clorch.checkpoint import Checkpointer, Progress, _format
from clorch.optim import lr_scheduler
from tests.serialization.test_checkpoints import DTYPES
from tests.serialization.test_library import OPTIMIZERS

# Written by clorch 0.1.0 with `write_kept`. Every later version must restore it.
KEPT = pathlib.Path(__file__).with_name("version-1")


class Box:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def outline(value):
    """Something that is equal only for values of the same types, layout and bits."""
    if isinstance(value, clorch.Tensor):
        bits = value.detach().contiguous().clone().untyped_storage().tolist()
        return value.dtype, value.shape, value.stride(), value.requires_grad, bits
    if isinstance(value, dict):
        return type(value), outline(list(value.items())), getattr(value, "_metadata", None)
    return (type(value), [outline(item) for item in value]) if isinstance(value, list | tuple) else repr(value)


def contents():
    tied = clorch.arange(3.0)
    return {
        "tied": (tied, tied.detach(), tied.clone()),
        "layouts": [clorch.arange(6).view(2, 3).t(), clorch.empty(0, 3), clorch.tensor(-0.0, requires_grad=True)],
        "narrow": [clorch.tensor([1.5, math.inf], dtype=clorch.bfloat16), clorch.tensor([True, False])],
        "keys": {1: "int", "1": "str", (1, None): "tuple", 1.5: "float"},
        "numbers": [2**70, 0.1, -0.0, math.nan, -math.inf, 1 - 2j, True, None, np.float32(0.1), np.arange(2)],
        "others": ["é\ud800", b"\xff", {3}, frozenset(), range(1, 9, 2), collections.Counter("aab"), {"type": "set"}],
        "types": [clorch.float16, clorch.device("cuda:1"), clorch.Size([2, 3])],
        "module": clorch.nn.BatchNorm1d(1).state_dict(),
    }


def kept_loader():
    return clorch.utils.data.DataLoader(range(8), 2, shuffle=True, num_workers=1, collate_fn=list)


def write_kept():
    clorch.manual_seed(0)
    batches = iter(loader := kept_loader())
    next(batches)
    Checkpointer(KEPT, {"box": Box(contents()), "loader": loader}).save(7, epoch=2, metrics={"loss": 0.25})


def test_the_kept_checkpoint():
    box, loader = Box(), kept_loader()
    assert Checkpointer(KEPT, {"box": box, "loader": loader}).restore() == Progress(7, 2, {"loss": 0.25})
    assert outline(box.state) == outline(contents())
    found = list(loader), clorch.rand(1).item()
    clorch.manual_seed(0)
    assert found == (list(kept_loader())[1:], clorch.rand(1).item())


def test_every_kind_of_value_comes_back(tmp_path):
    typed = {name: clorch.tensor([[1, 2], [4, 8]]).to(getattr(clorch, name)) for name in DTYPES}
    saved, restored = Box([contents(), typed, clorch.arange(9)[1::3]]), Box()
    Checkpointer(tmp_path, {"box": saved, "unwanted": Box(clorch.ones(1))}).save(0)
    Checkpointer(tmp_path, {"box": restored}).restore()
    assert outline(restored.state) == outline([contents(), typed, clorch.tensor([1, 4, 7])])
    restored.state[0]["tied"][0].zero_()
    assert [each.tolist() for each in restored.state[0]["tied"]] == [[0, 0, 0], [0, 0, 0], [0, 1, 2]]


def test_gpu_tensors_and_generators(tmp_path, gpu):
    box = Box(clorch.ones(2, device="cuda"))
    checkpoints = Checkpointer(tmp_path, {"box": box})
    checkpoints.save(0)
    expected = clorch.rand(3, device="cuda").tolist()
    checkpoints.restore()
    assert (box.state.is_cuda, clorch.rand(3, device="cuda").tolist()) == (True, expected)


def test_all_optimizers_and_schedulers_can_be_saved(tmp_path):
    def build():
        weight = clorch.nn.Parameter(clorch.ones(2, 2))
        objects = {name: kind([weight]) for name, kind in optimizers.items()}
        sgd = objects["SGD"]
        parts = [lr_scheduler.MultiStepLR(sgd, [1, 1, 3]), lr_scheduler.LambdaLR(sgd, lambda epoch: 0.5)]
        schedulers = [
            lr_scheduler.SequentialLR(sgd, parts, [2]),
            lr_scheduler.CyclicLR(sgd, 0.1, 1),
            lr_scheduler.OneCycleLR(sgd, 1, 10),
            lr_scheduler.ReduceLROnPlateau(sgd),
            clorch.optim.swa_utils.SWALR(sgd, 0.1),
        ]
        return weight, objects | {type(each).__name__: each for each in schedulers}

    def closure():
        weight.grad = None
        loss = (weight**2).sum()
        loss.backward()
        return loss

    optimizers = {name: getattr(clorch.optim, name) for name in OPTIMIZERS if name != "SparseAdam"}
    (weight, saved), (_, restored) = build(), build()
    for name in optimizers:
        saved[name].step(closure)
    Checkpointer(tmp_path, saved).save(0)
    Checkpointer(tmp_path, restored).restore()
    for name in saved:
        assert outline(restored[name].state_dict()) == outline(saved[name].state_dict()), name


@pytest.mark.parametrize(("mode", "best"), [("min", 2), ("max", 4)])
def test_the_last_few_and_the_best_stay(mode, best, tmp_path):
    box = Box()
    for step, score in enumerate([math.nan, 3, 1, 1, clorch.tensor(9.0, requires_grad=True), 5, None]):
        box.state = step
        checkpoints = Checkpointer(tmp_path, {"box": box}, keep=2, best="score", mode=mode)
        checkpoints.save(step, metrics=None if score is None else {"score": score})
    assert checkpoints.steps() == [best, 5, 6]
    assert [(checkpoints.restore(each).step, box.state) for each in ("best", 5, "latest")] == [
        (best,) * 2,
        (5, 5),
        (6, 6),
    ]


def test_a_run_may_go_back_and_save_a_step_again(tmp_path):
    box = Box()
    checkpoints = Checkpointer(tmp_path, {"box": box}, keep=2)
    for step, box.state in [(10, "a"), (20, "b"), (11, "c"), (11, "d")]:
        checkpoints.save(step)
    assert (checkpoints.steps(), checkpoints.restore().step, box.state) == ([20, 11], 11, "d")
    assert sorted(os.listdir(tmp_path)) == [".lock", "000002-step-20", "000004-step-11"]


def test_a_failed_restore_changes_nothing(tmp_path):
    def build(width):
        model = clorch.nn.Sequential(clorch.nn.Linear(2, 2), clorch.nn.Linear(2, width))
        optimizer = clorch.optim.Adam(model.parameters(), width / 10)
        model(clorch.ones(2)).sum().backward()
        optimizer.step()
        scheduler = lr_scheduler.StepLR(optimizer, 1) if width == 1 else lr_scheduler.ExponentialLR(optimizer, 0.5)
        return {"optimizer": optimizer, "scheduler": scheduler, "model": model}

    def states():
        return outline([copy.deepcopy(each.state_dict()) for each in objects.values()] + [clorch.get_rng_state()])

    loader = clorch.utils.data.DataLoader(range(3), None)
    batches = iter(loader)
    next(batches)
    Checkpointer(tmp_path, {"loader": loader, **build(1)}).save(0)
    objects, loader = build(3), clorch.utils.data.DataLoader(range(3), None)
    before, groups = states(), objects["optimizer"].param_groups
    with pytest.raises(RuntimeError, match=r"(?s)size mismatch.*restoring 'model'"):
        Checkpointer(tmp_path, {"loader": loader, **objects}).restore()
    with pytest.raises(KeyError, match=r"no state for \['extra'\]"):
        Checkpointer(tmp_path, {**objects, "extra": Box()}).restore()
    assert (states(), list(loader)) == (before, [0, 1, 2])
    assert objects["optimizer"].param_groups is groups


def test_layers_after_a_lazy_one_are_put_back(tmp_path):
    nn = clorch.nn
    Checkpointer(tmp_path, {"model": nn.Sequential(nn.Linear(3, 2), nn.Linear(2, 2), nn.Linear(2, 1))}).save(0)
    model = nn.Sequential(nn.LazyLinear(2), nn.Linear(2, 2), nn.Linear(2, 5))
    before = model[1].weight.tolist()
    with pytest.raises(RuntimeError, match=r"size mismatch for 2\.weight"):
        Checkpointer(tmp_path, {"model": model}).restore()
    assert model[1].weight.tolist() == before


@pytest.fixture
def held_back(monkeypatch):
    """Writing waits until this event is set."""
    monkeypatch.setattr("clorch._checkpointing.background._LOSES_WORK_AT_EXIT", False)  # These tests wait.
    released, write = threading.Event(), arrays.write
    monkeypatch.setattr(arrays, "write", lambda *arguments: released.wait(60) and write(*arguments))
    yield released
    released.set()


def test_training_and_forking_leave_a_background_snapshot_alone(tmp_path, held_back):
    weight, array = clorch.zeros(64, 64), np.zeros(2)
    box = Box([weight, clorch.from_numpy(array), array, [0]])
    checkpoints = Checkpointer(tmp_path, {"box": box}, background=True)
    with clorch.executor("hot"):
        for step in range(6):
            if step == 3:
                checkpoints.save(step)
            weight.add_(1)
            clorch.synchronize()
    array += 1
    box.state[3].append(1)
    batches = iter(clorch.utils.data.DataLoader(range(3), None, num_workers=1, timeout=60))
    held_back.set()
    checkpoints.save(6)  # The worker, which is still alive, does not hold the directory's lock.
    checkpoints.restore(3)
    assert outline(box.state) == outline([clorch.full((64, 64), 3.0), clorch.zeros(2).double(), np.zeros(2), [0]])
    assert list(batches) == [0, 1, 2]


@pytest.mark.parametrize(
    "call", [Checkpointer.wait, Checkpointer.steps, Checkpointer.restore, lambda each: each.save(1)]
)
def test_a_background_error_is_raised_once(call, tmp_path):
    (tmp_path / "file").touch()
    checkpoints = Checkpointer(tmp_path / "file" / "run", {}, background=True)
    checkpoints.save(0)
    with pytest.raises(NotADirectoryError):
        call(checkpoints)
    checkpoints.wait()


def edit_manifest(folder, change):
    manifest = json.loads((folder / "checkpoint.json").read_text())
    change(manifest)
    manifest["crc32"] = _format._checksum(manifest["contents"])
    (folder / "checkpoint.json").write_text(json.dumps(manifest))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda manifest: manifest.update(version=2, contents=None), "version 2.*Upgrade clorch"),
        (lambda manifest: manifest["contents"]["ranks"].append({}), "damaged or incomplete: KeyError"),
        (lambda manifest: manifest["contents"]["ranks"].clear(), "lists no rank"),
    ],
)
def test_other_formats_are_refused(change, cause, tmp_path):
    shutil.copytree(KEPT, tmp_path, dirs_exist_ok=True)
    edit_manifest(tmp_path / "000001-step-7", change)
    with pytest.raises(RuntimeError, match=cause):
        Checkpointer(tmp_path, {}).restore()


def test_an_unreadable_checkpoint_is_neither_counted_nor_removed(tmp_path):
    checkpoints = Checkpointer(tmp_path, {}, keep=2)
    checkpoints.save(1)
    checkpoints.save(2)
    (tmp_path / "000002-step-2" / "checkpoint.json").write_text("")
    with pytest.raises(RuntimeError, match="step-2 is damaged"):
        checkpoints.restore()
    checkpoints.save(3)
    assert checkpoints.steps() == [1, 2, 3]


def test_bad_input(tmp_path):
    endless = []
    endless.append(endless)
    checkpoints = Checkpointer(tmp_path / "run", {})
    for call, error, cause in [
        (lambda: Checkpointer(tmp_path, [Box()]), TypeError, "dict from names"),
        (lambda: Checkpointer(tmp_path, {"w": clorch.ones(1)}), TypeError, "'w' is a Tensor"),
        (lambda: Checkpointer(tmp_path, {}, keep=0), ValueError, "keep must be at least 1"),
        (lambda: Checkpointer(tmp_path, {}, mode="low"), ValueError, "mode"),
        (lambda: Checkpointer(tmp_path, {}, best=True), TypeError, "name of a metric"),
        (lambda: Checkpointer("scheme://run", {}), ValueError, "mounted"),
        (lambda: Checkpointer(tmp_path, {"b": Box({"f": [print]})}).save(0), TypeError, r"b\['f'\]\[0\].*no code"),
        (lambda: Checkpointer(tmp_path, {"b": Box(np.array([None]))}).save(0), TypeError, "numeric arrays"),
        (lambda: Checkpointer(tmp_path, {"b": Box(clorch.ones(1, device="meta"))}).save(0), TypeError, "meta"),
        (lambda: Checkpointer(tmp_path, {"b": Box(endless)}).save(0), ValueError, "holds itself"),
        (lambda: checkpoints.save(1.0), TypeError, "step must be an integer"),
        (lambda: checkpoints.save(-1), ValueError, "at least 0"),
        (lambda: checkpoints.save(0, metrics={"loss": "1"}), TypeError, "numbers"),
        (lambda: checkpoints.restore("best"), ValueError, "best="),
        (lambda: checkpoints.restore("last"), ValueError, "'latest'"),
        (lambda: checkpoints.restore(), FileNotFoundError, "no checkpoint"),
    ]:
        with pytest.raises(error, match=cause):
            call()
    assert (checkpoints.restore(missing_ok=True), os.listdir(tmp_path)) == (None, [])
    with pytest.warns(UserWarning, match="not among the metrics"):
        Checkpointer(tmp_path, {}, best="los").save(0, metrics={"loss": 1})
