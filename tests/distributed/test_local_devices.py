"""FSDP and DataParallel in one process with four CPU devices, which stand in for GPUs."""

import pytest

from tests.distributed.jobs import PROGRAMS, saved
from tests.distributed.programs.sharded_recipes import assert_same, expected_of
from tests.processes import run_clorch


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    folder = tmp_path_factory.mktemp("local")
    finished = run_clorch(PROGRAMS / "local_devices.py", folder, JAX_NUM_CPU_DEVICES=4, JAX_PLATFORMS="cpu")
    assert "donated" not in finished.stderr
    return saved(folder, 1)[0]


@pytest.mark.parametrize("name", ["with_replicas", "with_its_own_optimizer"])
def test_fsdp_matches_one_device(name, found):
    assert_same(found[name], *expected_of(name))


def test_each_device_holds_a_quarter(found):
    # A quarter each for the parameters, the gradients and Adam's two means.
    for stage, share in {"sharded": 0.25, "forward": 0.25, "backward": 0.5, "step": 0.75, "loaded": 0.75}.items():
        assert found["memory"][stage] == pytest.approx([share] * 4, abs=0.01), stage


def test_a_step_never_has_all_layers_gathered(found):
    # The gradients' quarter, and one of the eight layers with its whole gradient, come to a half.
    assert 0.25 < found["allocated"] < 0.75


def test_extremes_over_devices_keep_nan(found):
    assert str(found["extremes"]) == "[[3.0, nan], [-2.0, nan]]"


def test_what_needs_ranks_is_refused(found):
    expected = ["JAX_NUM_CPU_DEVICES", "no process groups", "use_local_output=False", "CPUOffloadPolicy needs"]
    for message, words in zip(found["refusals"], expected, strict=True):
        assert words in message


def test_replicas_share_a_list_that_they_are_given(found):
    assert found["collected"] == [[0, 1], [2, 3], [4, 5], [6, 7]]


@pytest.mark.parametrize("name", ["plain", "uneven", "reading", "logging", "stashing", "totalling", "checkpointing"])
def test_data_parallel_gives_what_separate_replicas_give(name, found):
    results, expected, (calls, devices) = found[name]
    assert_same(results, expected, 1e-4)
    if name == "plain":
        assert (calls, devices) == (1, 4)
    else:
        assert calls == (4 if name in ("uneven", "logging", "stashing") else 5)
