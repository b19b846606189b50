"""A run that two ranks saved goes on with two, with three, and in one process."""

from pathlib import Path

import pytest
import torch

import clorch
from clorch.checkpoint import Checkpointer
from clorch.distributed import run
from clorch.utils.data import DataLoader, DistributedSampler
from tests.checkpoint.test_checkpointer import Box, outline
from tests.distributed.jobs import PROGRAMS, ROOT, finish, free_port, saved, start

KEPT = Path(__file__).parents[1] / "checkpoint" / "version-1-two-ranks"
SAMPLES = range(42)


def epoch_of(ranks, rank, number=2):
    sampler = torch.utils.data.DistributedSampler(SAMPLES, ranks, rank, seed=5)
    sampler.set_epoch(number)
    return list(sampler)


def keys(batches):
    return [key for batch in batches for key in batch.reshape(-1).tolist()]


def interleaved(shares):
    return [key for turn in zip(*shares, strict=True) for key in turn]


class Jobs:
    def __init__(self, folder):
        self.folder, loader = folder, DataLoader(SAMPLES, 6, shuffle=True)
        batches = iter(loader)
        self.alone_before = keys([next(batches), next(batches)])
        Checkpointer(folder / "alone", {"loader": loader}).save(2)
        self.alone_rest = keys(batches)
        self.output = finish(start("-m", "clorch", PROGRAMS / "resuming.py", folder, free_port(), free_port()))
        self.two, self.three = saved(folder / "2", 2), saved(folder / "3", 3)


@pytest.fixture(scope="module")
def jobs(tmp_path_factory):
    return Jobs(tmp_path_factory.mktemp("checkpoints"))


def test_the_same_ranks_go_on_exactly(jobs):
    for rank, seen in enumerate(jobs.two):
        assert seen["resumed"] == seen["uninterrupted"]
        assert seen["before"] + seen["resumed"][0] == epoch_of(2, rank)
    assert jobs.two[0]["resumed"][1]["draws"][0] != jobs.two[1]["resumed"][1]["draws"][0]


def test_three_ranks_and_then_one_process_finish_the_epoch(jobs):
    before = interleaved(seen["before"] for seen in jobs.two) + interleaved(seen["before"] for seen in jobs.three)
    assert before + interleaved(seen["rest"] for seen in jobs.three) == epoch_of(1, 0)
    assert [seen["next epoch"] for seen in jobs.three] == [epoch_of(3, rank) for rank in range(3)]
    loader, model = DataLoader(SAMPLES, 4, shuffle=True), clorch.nn.Linear(2, 2)
    assert Checkpointer(jobs.folder / "run", {"loader": loader, "model": model}).restore().step == 4
    assert before + keys(loader) == epoch_of(1, 0)
    assert model.weight.tolist() == jobs.two[0]["resumed"][1]["weight"]


def test_three_ranks_finish_the_epoch_of_one_process(jobs):
    assert interleaved(seen["after one process"] for seen in jobs.three) == jobs.alone_rest
    assert sorted(jobs.alone_before + jobs.alone_rest) == list(SAMPLES)


def test_an_added_rank_follows_only_generators_that_are_seeded_alike(jobs):
    first, second = (seen["uninterrupted"][1] for seen in jobs.two)
    torch.manual_seed(2)
    torch.nn.Linear(2, 2)
    added = first | {"draws": [torch.rand(1).item(), first["draws"][1]]}
    assert [seen["state"] for seen in jobs.three] == [first, second | {"box": 0}, added]
    for ((file, message),) in (seen["warnings"] for seen in jobs.three):
        assert (Path(file).name, message[:35]) == ("resuming.py", "['box'] differed among the 2 ranks ")


def test_sharded_tensors_are_divided_again(jobs):
    model = clorch.nn.Linear(3, 5)
    optimizer = clorch.optim.Adam(model.parameters())
    Checkpointer(jobs.folder / "sharded", {"model": model, "optimizer": optimizer}).restore()
    model(clorch.full((1, 3), 2.0)).square().sum().backward()
    optimizer.step()
    weights, rows = zip(*(seen["sharded"] for seen in jobs.two + jobs.three), strict=True)
    assert rows == (3, 2, 2, 2, 1)
    torch.testing.assert_close(torch.tensor(weights), torch.tensor([model.weight.tolist()] * 5))


def test_one_ranks_failure_is_raised_on_all_and_changes_nothing(jobs):
    for rank, seen in enumerate(jobs.two):
        steps, missing, unsavable, refused, state, unseen, unwritable = seen["failures"]
        assert steps.startswith("ValueError: All ranks must save the same step")
        assert missing.startswith("FileNotFoundError") and "Its steps are [1]" in missing
        assert unsavable.startswith("TypeError") and ("on rank 1" in unsavable) == (rank == 0)
        assert (refused.endswith("the box refuses"), state) == (True, ("changed", "refusing")[rank])
        assert "shared file system" in unseen
        assert "NotADirectoryError" in unwritable


def test_a_rank_that_is_killed_in_a_save_leaves_the_last_checkpoint(jobs):
    assert "On 2 ranks, process 1 terminated with signal SIGKILL" in jobs.output
    assert "On 3 ranks" not in jobs.output
    assert Checkpointer(jobs.folder / "failures", {}).restore().step == 1


def test_the_example_learns(jobs):
    assert float(jobs.output.partition("Epoch 3: accuracy ")[2].partition("%")[0]) > 90


def test_a_restarted_job_ends_with_the_weights_of_an_uninterrupted_one(jobs, tmp_path, capfd, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(ROOT))
    flags = ["--standalone", "--nproc_per_node=2", "--max_restarts=1", f"--log-dir={tmp_path}", "--tee=1"]
    run.main([*flags, str(PROGRAMS / "interrupted.py"), str(tmp_path / "run")])
    output = "".join(capfd.readouterr())
    assert "rank 0 failed first: it was ended by a signal: Killed" in output
    assert f"[default0]:XLA's threads: {max(1, run.cores() // 2)}" in output
    assert "[default0]:Resuming after step 20" in output
    assert "Resuming after step 20" in next(tmp_path.glob("*/attempt_1/0/stdout.log")).read_text()
    restarted, uninterrupted = Box(), Box()
    for folder, box in ((tmp_path / "run", restarted), (jobs.folder / "example", uninterrupted)):
        assert Checkpointer(folder, {"model": box}).restore().step == 48
    assert outline(restarted.state) == outline(uninterrupted.state)


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"batch_size": None}, epoch_of(1, 0)[12:]),
        ({"batch_size": 4, "drop_last": True}, epoch_of(1, 0)[12:40]),
        # As in any epoch, the sampler pads the shares to one length, or cuts them.
        ({"sampler": DistributedSampler(SAMPLES, 4, 3)}, [*epoch_of(1, 0)[15::4], epoch_of(1, 0)[13]]),
        ({"sampler": DistributedSampler(SAMPLES, 4, 0, drop_last=True)}, epoch_of(1, 0)[12:40:4]),
    ],
)
def test_the_kept_checkpoint_of_two_ranks_still_loads(options, expected):
    loader, model, box = DataLoader(SAMPLES, **options), clorch.nn.Linear(2, 2), Box()
    with pytest.warns(UserWarning, match="differed among the 2 ranks"):
        assert Checkpointer(KEPT, {"loader": loader, "model": model, "box": box}).restore().epoch == 2
    torch.manual_seed(0)
    assert (model.weight.tolist(), box.state) == (torch.nn.Linear(2, 2).weight.tolist(), {"state": 0})
    assert keys(map(clorch.as_tensor, loader)) == expected


@pytest.mark.parametrize(
    ("loader", "cause"),
    [
        (DataLoader(range(43), 3), "through 42 samples, but has 43"),
        (DataLoader(SAMPLES, sampler=[0, 1]), "needs a DistributedSampler"),
    ],
)
def test_an_epoch_that_cannot_be_dealt_again_is_refused(loader, cause):
    with pytest.raises(ValueError, match=cause):
        Checkpointer(KEPT, {"loader": loader}).restore()
