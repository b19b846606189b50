"""A tensor-parallel Llama trains as one PyTorch process does, and each rank holds and sends what theory says."""

import collections

import numpy as np
import pytest

from tests.distributed.jobs import LAUNCHER, PROGRAMS, finish, saved, start
from tests.distributed.programs.llama import BATCH, HIDDEN, LAYERS, LENGTH, RECIPES, WIDTH, WORDS, trained
from tests.distributed.programs.styles import OBSERVATIONS

PROGRAM = PROGRAMS / "tensor_parallel.py"
QUICK = ["columns and rows", "sequence", "from meta"]
FLOAT = 4
ACTIVATION = BATCH * LENGTH * WIDTH * FLOAT
# A layer's elements on each of two ranks: half of the seven weights and of the queries' bias, the output's bias, and
# two norms.
LAYER = (3 * WIDTH * WIDTH + 3 * WIDTH * HIDDEN + WIDTH) // 2 + 3 * WIDTH
# In a forward pass, two for each layer and one for the embedding. In a backward pass, the head takes the last's place.
SUMS = 2 * (2 * LAYERS + 1)


def job(folder, dimensions, names, launcher=LAUNCHER, **variables):
    size = 2 ** len(dimensions.split())
    finish(start(*launcher, "--nproc-per-node", size, PROGRAM, folder, dimensions, *names, **variables))
    return saved(folder, size)


@pytest.fixture(scope="module")
def pair(tmp_path_factory):
    return job(tmp_path_factory.mktemp("pair"), "tp", [*QUICK, "traffic", "memory", "refusals"])


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return job(tmp_path_factory.mktemp("grid"), "dp tp", [*RECIPES, "traffic", "memory"])


def assert_trained_as_one_process(name, ranks):
    """Ranks with different batches have different losses, whose mean is the whole batch's."""
    found = [dict(rank[name]) for rank in ranks]
    losses = [each.pop("losses") for each in found]
    assert all(each == found[0] for each in found)
    found, expected = {"losses": np.mean(losses, 0)} | found[0], trained(RECIPES[name])
    assert list(found) == list(expected)
    for key, value in expected.items():
        np.testing.assert_allclose(found[key], value, atol=1e-5, rtol=0, err_msg=f"{name}: {key}")


@pytest.mark.parametrize("name", QUICK)
def test_two_ranks_match_one_process(name, pair):
    assert_trained_as_one_process(name, pair)


@pytest.mark.long
@pytest.mark.parametrize("name", RECIPES)
def test_with_fully_shard_four_ranks_match_one_process(name, grid):
    assert_trained_as_one_process(name, grid)


@pytest.mark.long
@pytest.mark.parametrize(
    ("dimensions", "executor", "names"),
    [("tp", "cold", [*RECIPES]), ("tp", "hot", [*RECIPES]), ("dp tp", "hot", ["sequence"])],
    ids=["cold", "compiled", "compiled with fully_shard"],
)
def test_each_executor(dimensions, executor, names, tmp_path):
    ranks = job(tmp_path, dimensions, names, CLORCH_EXECUTOR=executor)
    for name in names:
        assert_trained_as_one_process(name, ranks)


@pytest.mark.long
@pytest.mark.parametrize(("dimensions", "replicas"), [("tp", 1), ("dp tp", 2)])
def test_local_devices_match_one_device(dimensions, replicas, tmp_path):
    names = ["dtensors", "sequence of dtensors", "from meta"]
    finish(start("-m", "clorch", PROGRAM, tmp_path, dimensions, *names, "parts", JAX_NUM_CPU_DEVICES="4"))
    (found,) = saved(tmp_path, 1)
    for name in names:
        assert_trained_as_one_process(name, [found])
    assert found["parts"] == [(HIDDEN // 2 // replicas, WIDTH), (WIDTH // replicas, HIDDEN // 2)]


def assert_holds(rank, elements, extra=0):
    """The parameters, their gradients and Adam's two means. Its count of steps takes a few bytes more."""
    assert rank["memory"] == pytest.approx(((4 * elements + extra) * FLOAT, 3 * elements * FLOAT), abs=8)


def test_each_of_two_ranks_holds_half_of_each_weight(pair):
    for rank, words in zip(pair, [6, 5], strict=True):
        assert_holds(rank, LAYERS * LAYER + WIDTH + 2 * words * WIDTH)


@pytest.mark.long
def test_with_fully_shard_each_rank_holds_a_quarter(grid):
    for rank, words in zip(grid, [3, 3, 3, 2], strict=True):
        # The gradients arrive in a buffer with room for the longest part, and a flag for each parameter.
        extra = 2 * (3 - words) * WIDTH + 11 * LAYERS + 3
        assert_holds(rank, (LAYERS * LAYER + WIDTH) // 2 + 2 * words * WIDTH, extra)


def test_columns_and_rows_sum_activations_and_gather_only_the_logits(pair):
    logits = BATCH * LENGTH * -(-WORDS // 2) * FLOAT
    for rank in pair:
        sent = collections.Counter(rank["traffic"]["columns and rows"])
        assert sent == {("all_reduce", ACTIVATION): SUMS, ("all_gather", logits): 1}


def test_sequence_parallelism_splits_each_sum_in_two_and_the_loss_sends_no_logits(pair):
    for rank in pair:
        sent = collections.Counter(rank["traffic"]["sequence"])
        assert 1 <= sent.pop(("all_reduce", BATCH * LENGTH * FLOAT)) <= 4
        assert sent == {("reduce_scatter", ACTIVATION): SUMS, ("all_gather", ACTIVATION // 2): SUMS}


@pytest.mark.long
def test_fully_shard_moves_only_a_ranks_half_of_each_layer(grid):
    for rank in grid:
        sent = collections.Counter(rank["traffic"]["sequence"])
        assert sent["reduce_scatter", ACTIVATION // 2] == sent["all_gather", ACTIVATION // 4] == SUMS
        assert sent["all_gather", LAYER * FLOAT // 2] == 2 * LAYERS
        largest = sorted(nbytes for _, nbytes in sent.elements())[-LAYERS:]
        # Flags for the parameters that were used travel with the gradients.
        assert largest == pytest.approx([LAYER * FLOAT] * LAYERS, rel=0.03)


def test_refusals_name_the_cause(pair):
    for rank in pair:
        assert {words: found for words, found in rank["refusals"].items() if not found or words not in found[1]} == {}


@pytest.mark.long
def test_each_style_gives_each_rank_what_pytorchs_does(tmp_path_factory):
    ours, theirs = (
        job(tmp_path_factory.mktemp(name), "tp", OBSERVATIONS, ("-m", f"{name}.distributed.run"))
        for name in ("clorch", "torch")
    )
    for rank in (*ours, *theirs):
        rank["refusals"] = {words: found[0] for words, found in rank["refusals"].items()}
    assert ours == theirs
