"""Ops on DTensors give PyTorch's values and gradients for the whole tensors, and stay divided where they can."""

import functools
import re

import numpy as np
import pytest
from torch.nn.attention import SDPBackend, sdpa_kernel

from tests.distributed.jobs import LAUNCHER, PROGRAMS, finish, saved, start
from tests.distributed.programs.dtensor_ops import CASES, STAYING, wholes_of, with_gradients

PROGRAM = PROGRAMS / "dtensor_ops.py"
# For the placements that the case names, PyTorch's result lies otherwise.
PLACED_OTHERWISE = {
    # PyTorch masks the rows of other ranks later, and we do at once.
    "F.embedding(x, y, 5)": (["P(sum)"], ["MaskP(sum, torch.Size([7, 5]), 0)"]),
    "x.gather(1, y)": (["P(sum)"], ["MaskP(sum, torch.Size([4, 7]), 1)"]),
    # A rank's part is always one box.
    "x.reshape(-1)": (["R"], ["_S(0, 5)"]),
}


def on_ranks(folder, mesh, count, **variables):
    size = int(np.prod([*map(int, mesh.split("x"))]))
    finish(start(*LAUNCHER, "--nproc-per-node", size, PROGRAM, folder, mesh, count, **variables), seconds=1500)
    return saved(folder, size)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    return on_ranks(tmp_path_factory.mktemp("dtensor"), "2", 1)


@functools.cache
def expected(case, is_second):
    with sdpa_kernel(SDPBackend.MATH):  # It has a second derivative.
        return with_gradients(case, wholes_of(case), is_second)


def assert_right(case, ranks):
    for rank in ranks:
        for (letters, is_second), found in rank[case]["values"].items():
            if isinstance(found, str):  # As in PyTorch.
                assert "cannot work in place" in found and re.search("[PA]", letters), (letters, found)
                continue
            for ours, theirs in zip(found, expected(case, is_second), strict=True):
                np.testing.assert_allclose(ours, theirs, 1e-3, 1e-4, err_msg=f"{case} with {letters}", strict=True)


@pytest.mark.parametrize("case", CASES)
def test_values_and_gradients(case, ranks):
    assert_right(case, ranks)


def test_only_ops_across_the_parts_gather(ranks):
    assert {case for case in CASES if not ranks[0][case]["gathered"]} == set(STAYING)


def test_results_lie_as_in_pytorch(ranks, tmp_path):
    finish(start(PROGRAMS / "dtensor_placements.py", tmp_path))
    (theirs,) = saved(tmp_path, 1)
    assert len(theirs) > 0.8 * len(CASES)
    pairs = {case: (ranks[0][case]["placements"], placements) for case, placements in theirs.items()}
    assert {case: pair for case, pair in pairs.items() if pair[0] != pair[1]} == PLACED_OTHERWISE


@pytest.mark.long
@pytest.mark.parametrize(("mesh", "count", "executor"), [("2x2", 5, "auto"), ("3", 3, "auto"), ("2", 1, "hot")])
def test_many_placements(mesh, count, executor, tmp_path):
    found = on_ranks(tmp_path, mesh, count, CLORCH_EXECUTOR=executor)
    for case in CASES:
        assert_right(case, found)


@pytest.mark.long
def test_local_devices_follow_the_same_rules(ranks, tmp_path):
    finish(start("-m", "clorch", PROGRAM, tmp_path, "2x2", 1, JAX_NUM_CPU_DEVICES="4"), seconds=1500)
    found = saved(tmp_path, 1)
    for case in CASES:
        assert_right(case, found)
        assert found[0][case]["placements"] == ranks[0][case]["placements"], case
