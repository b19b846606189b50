"""Ranks under `FullyShardedDataParallel` train as one PyTorch process does, and show what PyTorch's wrapper shows."""

import re

import numpy as np
import pytest

from tests.distributed.jobs import LAUNCHER, PROGRAMS, finish, free_port, saved, start
from tests.distributed.programs.first_fsdp import RECIPES

PROGRAM = PROGRAMS / "first_fsdp.py"


def run(folder, size, *names):
    finish(start(*LAUNCHER, "--nproc-per-node", size, PROGRAM, folder, *names))
    return saved(folder, size)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return run(tmp_path_factory.mktemp("first_fsdp"), 2)


def assert_like_one_process(name, ranks):
    assert all(rank[name] == ranks[0][name] for rank in ranks)
    expected = RECIPES[name]()
    assert list(ranks[0][name]) == list(expected)
    for key, value in expected.items():
        np.testing.assert_allclose(ranks[0][name][key], value, rtol=1e-4, atol=1e-5, err_msg=key)


@pytest.mark.parametrize("name", RECIPES)
def test_ranks_agree_and_match_one_process(name, ranks):
    assert_like_one_process(name, ranks)


@pytest.mark.long
@pytest.mark.parametrize("size", [1, 4])
def test_other_numbers_of_ranks(size, tmp_path):
    names = [name for name in RECIPES if size > 1 or name != "hybrid"]
    ranks = run(tmp_path, size, *names)
    for name in names:
        assert_like_one_process(name, ranks)


def test_one_block_is_whole_at_a_time(ranks):
    assert ranks[0]["whole_in_backward"] == [1, 1, 1, 1]


def test_refusals_name_their_cause(ranks):
    expected = [
        "RuntimeError: A backward pass inside summon_full_params",
        "RuntimeError: The parameter 'Embedding.weight' was removed or reshaped",
        "UserWarning: This state dict holds only this rank's parts",
        "UserWarning: Nothing was loaded",
        "TypeError: A sharded module cannot be copied or pickled",
        "NotImplementedError: .* communication hook",
        "(?s)RuntimeError: .*size mismatch for blocks.1.linear.bias",
        "ValueError: .*rekey_optim_state_dict",
        "NotImplementedError: .*keep_low_precision_grads",
    ]
    for rank in ranks:
        for pattern, found in zip(expected, rank["refusals"], strict=True):
            assert re.match(pattern, found), found


@pytest.mark.long
def test_names_dtypes_and_errors_are_those_of_pytorchs_wrapper(ranks, tmp_path):
    place = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    for process in [start(PROGRAM, tmp_path, "like_pytorchs", RANK=str(rank), **place) for rank in range(2)]:
        finish(process)
    for ours, theirs in zip(ranks, saved(tmp_path, 2), strict=True):
        assert ours["like_pytorchs"] == theirs["like_pytorchs"]
