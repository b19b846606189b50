"""`distributed.checkpoint` between ranks."""

import os

import pytest
import torch

from clorch.distributed.checkpoint.state_dict_loader import _load_state_dict_from_keys
from tests.distributed.jobs import LAUNCHER, PROGRAMS, finish, saved, start
from tests.distributed.programs.checkpoint_states import counting, nested, plain, tensors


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
    assert contents(folder / "sum")["sum"][2] == [3]


def test_what_is_a_ranks_own(ranks, folder):
    assert contents(folder / "own") == plain({"rank 0": torch.tensor(0), "rank 1": torch.tensor(1), "same key": 0})
    assert "['same key'] differ among the ranks" in ranks[1]["own_values"][0]
    assert [contents(folder / name)["alone"] for name in ("group", "no_dist 0", "no_dist 1")] == [1, 0, 1]


def test_collectives_go_on_beside_saves_in_the_background(ranks, folder):
    assert [rank["in_the_background"] for rank in ranks] == [([["a"]] * 3, [*range(135, 435, 15)])] * 2
    for name in ("later", "beside"):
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
