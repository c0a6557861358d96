import pytest

from trainready._stages.convert import order


@pytest.fixture
def small_files(monkeypatch):
    """Clean files of about six of the tests' images."""
    monkeypatch.setattr(order, "BLOCK_BYTES", 50_000)
