"""Two launchers, acting as two machines, train as one PyTorch process does with the whole batch."""

import numpy as np
import pytest

from tests.distributed.jobs import LAUNCHER, PROGRAMS, finish, free_port, saved, start
from tests.distributed.programs.training import RECIPES


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder, flags = tmp_path_factory.mktemp("training"), ["--nnodes", 2, "--master_port", free_port()]
    nodes = [
        start(*launcher, *flags, f"--node-rank={node}", PROGRAMS / "training.py", folder)
        for node, launcher in enumerate([LAUNCHER, ("-m", "clorch.distributed.launch")])
    ]
    try:
        for node in nodes:
            finish(node)
    finally:
        nodes[1].terminate()
    return saved(folder, 2)


@pytest.mark.parametrize("name", RECIPES)
def test_replicas_are_identical_and_match_one_process(name, ranks):
    assert ranks[0][name] == ranks[1][name]
    # Each rank rounds its own gradient to bfloat16's 8 bits, where one process rounds their sum.
    tolerance = 2**-8 if name == "with_autocast" else 1e-4
    expected = RECIPES[name]()
    assert list(ranks[0][name]) == list(expected)
    for key, value in expected.items():
        np.testing.assert_allclose(ranks[0][name][key], value, atol=tolerance, rtol=0, err_msg=key)


def test_tensors_made_before_joining_still_work(ranks):
    assert [rank["early"] for rank in ranks] == [[8, 14, 26, 50]] * 2


def test_the_environment_is_torchruns(ranks):
    assert [rank["environment"] for rank in ranks] == [["0", "0", "0", "2"], ["1", "0", "1", "2"]]


def test_the_older_launcher_passes_the_local_rank(ranks):
    assert [rank["arguments"] for rank in ranks] == [[], ["--local-rank=0"]]


def test_parts_of_different_sizes(ranks):
    assert [rank["uneven"] for rank in ranks] == [[[5], [6, 7, 8], [15]], [[5], [6, 7, 8], [18, 21, 24]]]


def test_a_step_is_one_collective_and_once_it_repeats_one_compiled_update(ranks):
    assert [rank["compiled"] for rank in ranks] == [[(1, []), (1, [1])]] * 2


def test_disagreements_are_explained_on_every_rank(ranks):
    for unused, shapes, mismatch in (rank["refusals"] for rank in ranks):
        assert "right.weight, right.bias, never.weight" in unused
        assert "same model on all ranks" in shapes
        assert "rank 0: all_reduce (SUM) of 2 float32 on cpu\n  rank 1: all_reduce (SUM) of 3 float32" in mismatch


def test_launchers_that_share_a_machine_listen_on_loopback(ranks):
    assert [rank["listening"] for rank in ranks] == [["127.0.0.1"] * 2, ["127.0.0.1"]]
