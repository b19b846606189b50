"""With no launcher to stop them, all ranks learn at once that one has gone, even those in no group with it."""

import pytest

from tests.distributed.jobs import PROGRAMS, free_port, start


@pytest.mark.parametrize(
    ("victim", "how"),
    [
        (0, "killed"),
        *[pytest.param(*each, marks=pytest.mark.long) for each in [(3, "killed"), (0, "raises"), (1, "strays")]],
    ],
)
def test_every_other_rank_raises(victim, how):
    job = {"WORLD_SIZE": "4", "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
    ranks = [start("-m", "clorch", PROGRAMS / "dying.py", victim, how, RANK=str(rank), **job) for rank in range(4)]
    try:
        outputs = [rank.communicate(timeout=240)[0] for rank in ranks]  # The job's own timeout is 30 minutes.
    finally:
        for rank in ranks:
            rank.kill()
    for index in {0, 1, 2, 3} - {victim}:
        assert ranks[index].returncode == 1, outputs[index]
        assert "DistBackendError" in outputs[index], outputs[index]
