import pytest

from clorch._core.settings import precision


@pytest.fixture(autouse=True)
def default_precision():
    switches = precision.snapshot()
    yield
    precision.restore(switches)
