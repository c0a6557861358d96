import tempfile
from pathlib import Path

import pytest
from cluster.slurm_cluster import running_cluster, why_unavailable


@pytest.fixture(scope="session")
def cluster():
    if reason := why_unavailable():
        pytest.skip(reason)
    # A socket's path must be short, which pytest's own folders are not.
    with tempfile.TemporaryDirectory(prefix="slurm") as root, running_cluster(Path(root)) as running:
        yield running
