import functools
import gc
from importlib.machinery import EXTENSION_SUFFIXES

import jax
import pytest

import clorch
from clorch._runtime.ir import devices
from tests.processes import ROOT


def pytest_configure():
    """An extension hides the source beside it, so after an edit the tests would run the old code."""
    for declarations in ROOT.glob("clorch/**/*.pxd"):
        built = declarations.with_suffix(EXTENSION_SUFFIXES[0])
        edited = max(path.stat().st_mtime for path in (declarations, declarations.with_suffix(".py")))
        if built.exists() and built.stat().st_mtime < edited:
            raise pytest.UsageError(f"{built} is older than its source. Run `python hatch_build.py`")
    edited = max(path.stat().st_mtime for path in ROOT.glob("clorch/_runtime/loops/c/*"))
    for built in ROOT.glob(f"clorch/_runtime/loops/_*{EXTENSION_SUFFIXES[0]}"):
        if built.stat().st_mtime < edited:
            raise pytest.UsageError(f"{built} is older than its source. Run `python hatch_build.py`")


def pytest_collection_finish():
    """Every full collection would otherwise walk through PyTorch, JAX and all the tests."""
    gc.freeze()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLORCH_CACHE_DIR", str(tmp_path_factory.mktemp("programs")))
        yield


@pytest.fixture(autouse=True)
def nothing_left_pending():
    """Unread work would join the next test's first program. An error that it holds fails the test that left it."""
    yield
    clorch.synchronize()


@pytest.fixture(params=["cold", "hot"])
def executor(request):
    with clorch.executor(request.param):
        yield request.param


@pytest.fixture
def gpu(monkeypatch):
    """As `CLORCH_SIMULATED_GPUS=1`, in a process whose JAX has one CPU device."""
    if not devices.gpus():
        monkeypatch.setattr(devices, "gpus", functools.cache(lambda: jax.local_devices(backend="cpu")))


@pytest.fixture
def compiles_repeats():
    """A test's small programs would never repay compiling, so by default they all run cold."""
    with clorch.executor("repeats"):
        yield
