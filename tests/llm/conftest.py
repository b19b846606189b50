import pytest


@pytest.fixture(autouse=True)
def compiled_replays(compiles_repeats):
    """By default a small function's replay would run op by op."""
