import pytest
import torch


@pytest.fixture(scope="module", autouse=True)
def oracle_on_one_thread():
    """PyTorch's threads spin, which is many times slower where the cores are shared."""
    earlier = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(earlier)
