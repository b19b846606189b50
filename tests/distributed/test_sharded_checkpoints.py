"""`distributed.checkpoint` between ranks."""

import os
import random
import threading
import time

import numpy as np
import pytest
import torch

from clorch.distributed.checkpoint import CheckpointException, _signals
from clorch.distributed.checkpoint._team import Team
from clorch.distributed.checkpoint.state_dict_loader import _load_state_dict_from_keys
from tests.distributed.jobs import LAUNCHER, PROGRAMS, finish, saved, start
from tests.distributed.programs.checkpoint_states import STAGES, counting, made, nested, plain, step, tensors
from tests.processes import run_clorch


def contents(folder):
    return plain(_load_state_dict_from_keys(checkpoint_id=folder))


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("checkpoints")


@pytest.fixture(scope="module")
def ranks(folder):
    finish(start(*LAUNCHER, "--nproc-per-node", 2, PROGRAMS / "checkpoint_ranks.py", folder))
    return saved(folder, 2)


def test_rows_load_as_columns_as_copies_and_in_one_process(ranks, folder):
    for index, rank in enumerate(ranks):
        columns = plain({key: each.chunk(2, 1)[index] for key, each in tensors(torch).items()})
        assert rank["resharded"] == [columns, plain(tensors(torch)), {"uneven": columns["uneven"]}]
    assert contents(folder / "rows") == plain(tensors(torch))
    assert contents(folder / "small")["groups"] == nested(torch)["groups"]


def test_each_rank_writes_half_and_reads_only_its_part(ranks):
    assert [rank["traffic"] for rank in ranks] == [(3 << 20, [(256, 1024)])] * 2


def test_a_partial_tensor_is_stored_as_its_sum(ranks, folder):
    assert [rank["partial"] for rank in ranks] == [[3], [3]]
    assert contents(folder / "sum")["sum"][2] == [3]


def test_what_is_a_ranks_own(ranks, folder):
    assert contents(folder / "own") == plain({"rank 0": torch.tensor(0), "rank 1": torch.tensor(1), "same key": 0})
    assert "['same key'] differ among the ranks" in ranks[1]["own_values"][0]
    assert [contents(folder / name)["alone"] for name in ("group", "no_dist 0", "no_dist 1")] == [1, 0, 1]


def test_collectives_go_on_beside_saves_in_the_background(ranks, folder):
    assert [rank["in_the_background"] for rank in ranks] == [([["a"]] * 3, [*range(135, 435, 15)])] * 2
    for name in ("later", "beside", "at exit"):
        assert contents(folder / name) == {"a": plain(counting(torch, (5, 3)))}
        assert len(os.listdir(folder / name)) == 3


@pytest.mark.parametrize(
    ("name", "culprits", "words"),
    [
        ("full", [1], "OSError: [Errno 28] No space left"),
        ("full later", [1], "OSError: [Errno 28] No space left"),
        ("key", [1], "RuntimeError: Missing key"),
        ("shape", [0], "ValueError: Size mismatch"),
        ("folders", [1], "must share one folder"),
        ("shapes", [0, 1], "Put the rank in the key"),
        ("part", [0, 1], "do not make up the whole"),
        ("tuple", [0, 1], "would lose the other ranks' parts"),
    ],
)
def test_a_failure_on_one_rank_raises_on_all(name, culprits, words, ranks):
    for found, _ in (rank["failing"] for rank in ranks):
        assert [at for at, text in found[name].items() if words in text] == list(found[name]) == culprits


def test_failures_change_neither_the_state_nor_the_checkpoint(ranks, folder):
    assert ranks[0]["failing"][1] == 0
    assert contents(folder / "kept") == {"a": plain(counting(torch, (5, 3)))}
    assert len(os.listdir(folder / "kept")) == 3


@pytest.mark.long
def test_four_ranks_on_a_grid_load_what_two_saved(ranks, folder):
    finish(start(*LAUNCHER, "--nproc-per-node", 4, PROGRAMS / "checkpoint_ranks.py", folder))
    assert [rank["tiles"] for rank in saved(folder, 4)] == [[[], [], []]] * 4
    assert contents(folder / "tiles 2") == plain(tensors(torch))


@pytest.mark.long
def test_training_resumes_under_other_kinds_of_parallelism(tmp_path):
    finish(start(*LAUNCHER, "--nproc-per-node", 4, PROGRAMS / "checkpoint_models.py", tmp_path))
    model, optimizer = made(torch, 0)
    expected = [step(torch, model, optimizer) for _ in range(len(STAGES) + 1)]
    for losses, weights in saved(tmp_path, 4):
        np.testing.assert_allclose(losses, expected, rtol=1e-5)
        assert list(weights) == list(model.state_dict())
        for name, value in model.state_dict().items():
            np.testing.assert_allclose(weights[name], value, atol=1e-5)


@pytest.mark.long
def test_tensors_that_are_spread_over_local_devices(tmp_path):
    run_clorch(PROGRAMS / "checkpoint_devices.py", tmp_path, JAX_NUM_CPU_DEVICES=4, JAX_PLATFORMS="cpu")
    (found,) = saved(tmp_path, 1)
    assert found["chunks"] == {"m.0.weight": [(2, 8)] * 4, "m.1.bias": [(3,)]}
    assert found["is loaded"] and found["held"] == [(8, 4)] * 4
    assert found["DTensor"] == ([(2, 3)] * 4, True)
    for name, (_, _, values) in found["went on"][0].items():
        np.testing.assert_allclose(found["resumed"][0][name][2], values, rtol=1e-10)


def test_in_the_background_a_slow_rank_is_awaited_and_a_dead_one_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(_signals, "_LONGEST_SILENCE", 1.0)
    monkeypatch.setattr(_signals, "_HEARTBEAT", 0.02)
    teams = [Team("save", None, True) for _ in range(2)]
    for rank, team in enumerate(teams):
        team.rank, team.size = rank, 2
    first, second = (_signals.Signals(team, tmp_path) for team in teams)

    def take_only_one_step():
        with second.present():
            second.step("writing", lambda: time.sleep(1.5) or "slow")

    threading.Thread(target=take_only_one_step).start()
    with first.present():
        assert first.step("writing", lambda: "quick") == ["quick", "slow"]
        with pytest.raises(CheckpointException, match="On rank 1: TimeoutError: It showed no sign of life"):
            first.step("committing", lambda: None)


@pytest.mark.long
def test_thirty_kills_leave_the_last_checkpoint_whole(tmp_path):
    chance = random.Random(0)
    kills = [(turn % 2, "seconds", chance.uniform(0, 0.6)) for turn in range(16)]
    kills += [(0, "calls", count) for count in (*range(11), 14, 20, 30)]
    in_drafts = 0
    for turn, (victim, clock, moment) in enumerate(kills):
        manner = ("save", "async_save")[turn // 2 % 2]
        arguments = PROGRAMS / "checkpoint_killed.py", tmp_path, victim, manner, clock, moment
        finish(start(*LAUNCHER, "--nproc-per-node", 2, *arguments), status=1)
        (tmp_path / "killed").unlink()
        returned = max(int(path.name.split()[1]) for path in tmp_path.glob("saved *"))
        state = _load_state_dict_from_keys(checkpoint_id=tmp_path / "checkpoint")
        number = state.pop("round")
        assert number in (returned, returned + 1)
        assert {name: each.unique().tolist() for name, each in state.items()} == {
            name: [number] for name in (*"abcd", "copied")
        }
        # What earlier kills left has been removed.
        drafts, parts = (list((tmp_path / "checkpoint").glob(name)) for name in (".unfinished-*", "parts-*"))
        assert len(drafts) <= 1 and len(parts) <= 2
        in_drafts += len(drafts)
        print(victim, manner, clock, moment, "new" if number > returned else "old", len(drafts), len(parts))
    assert in_drafts >= 20
