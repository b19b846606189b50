"""A deep sharded model's regions, and the accounts that `./run h100 -- llama` keeps of such a step."""

import collections

import numpy as np
import pytest

from tests.distributed.jobs import PROGRAMS, saved
from tests.distributed.programs.deep_on_devices import VARIANTS, WIDTH, prepared, trained
from tests.processes import run_clorch

LAYERS = 18
LAYER_BYTES = 4 * (WIDTH + 1) * WIDTH * 4
MODEL_BYTES = LAYERS * LAYER_BYTES


def observed(folder, *arguments):
    arguments = PROGRAMS / "deep_on_devices.py", folder, *arguments
    assert "donated" not in run_clorch(*arguments, CLORCH_SIMULATED_GPUS=4, JAX_PLATFORMS="cpu").stderr
    return saved(folder, 1)[0]


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return observed(tmp_path_factory.mktemp("deep"), LAYERS)


def assert_trained_as_in_pytorch(results, layers):
    for ours, theirs in zip(results, trained(*prepared(layers)), strict=True):
        for one, other in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(one, other, rtol=1e-5, atol=1e-6)


def test_regions_train_as_one_device_does(found):
    assert_trained_as_in_pytorch(found["trained"], LAYERS)


@pytest.mark.long
@pytest.mark.parametrize("variant", VARIANTS)
def test_other_steps_do_too(variant, tmp_path):
    layers = 120 if variant == "several segments" else LAYERS
    assert_trained_as_in_pytorch(observed(tmp_path, layers, variant), layers)


def test_layers_share_their_programs(found):
    counts = collections.Counter(program for program, _ in found["launches"])
    (_, forward), (_, backward) = counts.most_common(2)
    assert min(forward, backward) >= LAYERS - 3


def test_a_dry_run_holds_what_a_real_one_does(found):
    # A quarter each of the parameters, the gradients and the momentum.
    assert found["accounted"] == found["held"] == 3 * MODEL_BYTES // 4


def test_the_update_is_written_over_the_old_state(found):
    # Beside the state there are activations and two gathered layers, which come to less than a second copy of it.
    assert found["held"] < found["peak"] < found["held"] + MODEL_BYTES // 2


def test_each_layer_is_gathered_twice_and_few_at_once(found):
    gathered = [
        sum(each.operand_bytes * each.group_size for each in own if each.kind == "all-gather")
        for _, own in found["launches"]
    ]
    assert max(gathered) <= 2 * LAYER_BYTES
    assert 1.5 * MODEL_BYTES < sum(gathered) <= 2 * MODEL_BYTES


def test_collectives_are_read_with_their_groups_and_loops(found):
    sent = collections.Counter((each.kind, each.group_size, each.sent_bytes) for each in found["known"])
    assert sent == {("all-gather", 2, 400): 1, ("all-reduce", 4, 600): 5, ("reduce-scatter", 2, 200): 1}
