import contextlib

import pytest

import clorch


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLORCH_CACHE_DIR", str(tmp_path_factory.mktemp("programs")))
        yield


@pytest.fixture(autouse=True)
def nothing_left_pending():
    yield
    with contextlib.suppress(Exception):
        clorch.synchronize()


@pytest.fixture(params=["cold", "hot"])
def executor(request):
    with clorch.executor(request.param):
        yield request.param
