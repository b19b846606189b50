"""Four ranks under FSDP train as one PyTorch process does with the whole batch, and each holds a quarter."""

import numpy as np
import pytest
import torch

from tests.distributed.jobs import LAUNCHER, PROGRAMS, finish, saved, start
from tests.distributed.programs.sharded_recipes import RECIPES, Setting, assert_same, expected_of, made, train


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("sharded")
    finish(start(*LAUNCHER, "--nproc-per-node", 4, PROGRAMS / "sharded_ranks.py", folder))
    return saved(folder, 4)


@pytest.mark.parametrize("name", RECIPES)
def test_ranks_agree_and_match_one_process(name, ranks):
    assert all(rank[name] == ranks[0][name] for rank in ranks)
    assert_same(ranks[0][name], *expected_of(name))


def test_each_rank_holds_a_quarter_and_frees_what_it_gathered(ranks):
    # A quarter each for the parameters, the gradients and Adam's two means.
    expected = {"sharded": 0.25, "forward": 0.25, "backward": 0.5, "step": 0.75, "not resharded": 1.75}
    for rank in ranks:
        assert rank["memory"] == pytest.approx(expected, abs=0.03)


def test_mixed_precision_computes_in_bfloat16_and_keeps_float32(ranks):
    found, *dtypes = ranks[0]["mixed_precision"]
    assert dtypes == ["torch.bfloat16", "torch.float32"]
    model, narrow = made(), made().bfloat16()
    train(Setting(), narrow, torch.optim.SGD(narrow.parameters(), 0), [0])
    pairs = zip(model.named_parameters(), narrow.parameters(), strict=True)
    for (name, parameter), twin in pairs:
        np.testing.assert_allclose(found[name], (parameter - 0.1 * twin.grad.float()).tolist(), atol=2**-8)


def test_whole_states_go_from_rank_0_to_another_mesh(ranks):
    for rank in ranks:
        assert_same(rank["whole_states"][0], *expected_of("resumed"))
    model = made()
    assert ranks[0]["whole_states"][1:] == (list(model.state_dict()), list(dict(model.named_parameters())))
    assert ranks[1]["whole_states"][1:] == ([], [])


def test_lists_of_modules_and_registered_methods(ranks):
    widened, weights, kinds = ranks[3]["lists_and_methods"]
    np.testing.assert_allclose(widened, made().blocks[0].widen(torch.eye(8)).tolist(), atol=1e-5)
    assert_same(weights, train(Setting(), made()), 1e-4)
    assert kinds == (True, True, True)


def test_ranks_may_use_different_parameters(ranks):
    assert ranks[2]["used_by_one_rank"] == [[0.25] * 4, [0.75] * 4, None]


def test_replicas_may_delay_their_sum_and_choose_its_divisor(ranks):
    assert [rank["delayed_replicas"] for rank in ranks] == [[None, 2 * (1 + 2 + 3 + 4) / 2]] * 4


def test_meshes(ranks):
    assert ranks[2]["meshes"] == {
        "printed": [
            "DeviceMesh((replicate=2, shard=2), 'cpu', stride=(2, 1))",
            "DeviceMesh((replicate=2), 'cpu', stride=(2,))",
        ],
        "place": ((1, 0), 0, [2, 3]),
        "groups": [[0, 2], [2, 3]],
        "rebuilt": [2, 3],
    }


def test_dtensors(ranks):
    whole = np.arange(15.0).reshape(5, 3)
    for index, found in enumerate(rank["tensors"] for rank in ranks):
        row, column = divmod(index, 2)
        assert found == {
            "rows": ((5, 3), whole[2 * index : 2 * index + 2].tolist(), True),
            "tiles": (whole[3 * row : 3 * row + 3, 2 * column : 2 * column + 2].tolist(), whole.tolist()),
            "columns": whole[:, index : index + 1].tolist(),
            "joined": [(whole[0] + 100 * each).tolist() for each in range(4)],
            "summed": (4 * whole[0] + 600).tolist(),
            "product": (whole.T @ whole).tolist(),
            "loaded": whole.tolist(),
        }


def test_a_part_that_might_not_be_pytorchs_is_refused_and_views_stay_current(ranks):
    for found in (rank["unknown_parts"] for rank in ranks):
        assert all(each.startswith("NotImplementedError") and "Use full_tensor()" in each for each in found["reads"])
        assert found["looked at"] == (True, [0, 4, 8])
        assert found["seen"] == [([value] * 4, [value] * 3) for value in (0, 1, 2)]
        assert "A collective takes plain tensors" in found["collective"]
        rows = [[2, 6, 2], [2, 6, 2], [12, 16, 12], [2, 6, 2]]
        assert found["written"] == [[6, 6, 16, 6], rows[2], rows, np.arange(12).reshape(4, 3).T.ravel().tolist()]


@pytest.mark.parametrize(
    ("name", "kind", "words"),
    [
        ("twice", "AssertionError", "sharded already"),
        ("tied", "ValueError", "share a parameter"),
        ("list", "ValueError", "ModuleList is never called"),
        ("divisor", "ValueError", "divisor of 4"),
        ("meta", "RuntimeError", "to_empty"),
        ("inner", "RuntimeError", "both a DTensor and a plain tensor"),
        ("size", "RuntimeError", "world size is 4"),
        ("name", "KeyError", "no dimension 'tensor'"),
        ("order", "DistBackendError", "the gathering of sharded module"),
        ("input", "RuntimeError", "normalized_shape"),
    ],
)
def test_refusals_name_the_cause_and_lose_nothing(name, kind, words, ranks):
    messages, is_intact = ranks[0]["refusals"]
    assert messages[name].startswith(kind) and words in messages[name]
    assert is_intact
