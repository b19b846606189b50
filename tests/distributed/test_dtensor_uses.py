"""DTensors beside autograd, files and modules, and the collectives that ranks start early."""

import pytest

from tests.distributed.jobs import LAUNCHER, PROGRAMS, finish, saved, start
from tests.distributed.programs.dtensor_uses import CHECKS


@pytest.fixture(scope="module", params=["auto", pytest.param("hot", marks=pytest.mark.long)])
def ranks(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uses")
    finish(start(*LAUNCHER, "--nproc-per-node", 2, PROGRAMS / "dtensor_uses.py", folder, CLORCH_EXECUTOR=request.param))
    return saved(folder, 2)


@pytest.mark.parametrize("name", CHECKS)
def test_on_both_ranks(name, ranks):
    for rank in ranks:
        assert rank[name] is None, rank[name]
