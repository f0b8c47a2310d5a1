import pytest
import torch


@pytest.fixture
def host_thread_count():
    """Set PyTorch's thread count to a value that training does not use."""
    original_count = torch.get_num_threads()
    torch.set_num_threads(3)
    yield 3
    torch.set_num_threads(original_count)
