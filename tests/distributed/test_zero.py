"""Ranks that divide the optimizer's state train as one PyTorch process does with the whole batch."""

import numpy as np
import pytest

from tests.distributed.jobs import LAUNCHER, PROGRAMS, finish, saved, start
from tests.distributed.programs.zero import RECIPES


def job(folder, launcher, size, **variables):
    finish(start(*launcher, "--nproc-per-node", size, PROGRAMS / "zero.py", folder, **variables))
    return saved(folder, size)


@pytest.fixture(scope="module", params=[2, pytest.param(3, marks=pytest.mark.long)])
def ranks(request, tmp_path_factory):
    return job(tmp_path_factory.mktemp("zero"), LAUNCHER, request.param)


def assert_same(found, expected):
    for one, other in zip(found, expected, strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5, rtol=0)


@pytest.mark.parametrize("name", RECIPES)
def test_replicas_are_identical_and_match_one_process(name, ranks):
    assert all(rank[name] == ranks[0][name] for rank in ranks)
    assert_same(ranks[0][name], RECIPES[name]())


@pytest.mark.long
def test_compiled_replicas_are_identical_and_match_one_process(tmp_path):
    first, second = job(tmp_path, LAUNCHER, 2, CLORCH_EXECUTOR="hot")
    for name, recipe in RECIPES.items():
        assert first[name] == second[name]
        assert_same(first[name], recipe())


@pytest.mark.long
def test_pytorchs_ranks_divide_and_train_alike(ranks, tmp_path):
    for ours, theirs in zip(ranks, job(tmp_path, ("-m", "torch.distributed.run"), len(ranks)), strict=True):
        assert (ours["shares"], ours["in_a_group"]) == (theirs["shares"], theirs["in_a_group"])
        for name in RECIPES:
            assert_same(ours[name], theirs[name])


def test_each_rank_holds_its_share_of_the_state_after_steps_and_after_loading(ranks):
    # Adam has two means for each parameter.
    for rank in ranks:
        assert rank["memory"] == pytest.approx([2 / len(ranks)] * 2, abs=0.01)


def test_a_step_is_one_collective_for_each_dtype_and_bucket(ranks):
    updated = {1 - len(ranks)}
    for rank in ranks:
        assert rank["collectives"] == [(1, updated), (2, updated), (6 // len(ranks), updated)]


def test_a_group_of_some_ranks(ranks):
    updated = [[0] * 2, [0] * 3]
    assert [rank["in_a_group"] for rank in ranks] == [None, (updated, [0, 1]), (updated, [])][: len(ranks)]


def test_it_may_be_the_only_joinable(ranks):
    assert all(rank["joined_alone"] == [[-2] * 2, [-2] * 3] for rank in ranks)


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("tensor", "TypeError", "iterable of tensors"),
        ("empty", "ValueError", "empty parameter list"),
        ("group", "ValueError", "needs the key 'params'"),
        ("sparse", "ValueError", "dense parameters"),
        ("overlap", "NotImplementedError", "Leave out overlap_with_ddp"),
        ("unconsolidated", "RuntimeError", "Call consolidate_state_dict"),
        ("no such rank", "ValueError", "a rank of the group"),
        ("different ranks", "DistBackendError", "rank 1: consolidate_state_dict to 1"),
        ("different sizes", "DistBackendError", "the same collectives"),
        ("other state", "ValueError", "how many parameters"),
    ],
)
def test_refusals_name_the_cause_on_every_rank(name, kind, words, ranks):
    for message in (rank["refusals"][name] for rank in ranks):
        assert message.startswith(kind) and words in message
