import pytest

import clorch
from clorch._runtime.execute import accelerating


@pytest.fixture(autouse=True)
def fresh_gpu(gpu):
    clorch.kernel_cache.clear()


@pytest.fixture
def never_on_the_host(monkeypatch):
    monkeypatch.setattr(accelerating, "_MOST_BORROWED_BYTES", -1)
