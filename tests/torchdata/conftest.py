import pytest
import torch


@pytest.fixture(autouse=True)
def seeded():
    """A loader with no seed follows PyTorch's, which is new in each process."""
    torch.manual_seed(0)
