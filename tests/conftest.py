import fcntl
import os
import re
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from slow import is_slow
from workflow_runner import QUICK, snakemake

settings.register_profile(
    "seeded", derandomize=True, database=None, deadline=None, max_examples=30, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    for item in filter(is_slow, items):
        item.add_marker("slow")
    # A default of `-m "not slurm"` would be replaced by any other -m.
    if not re.search(r"(?<!not )\bslurm\b", config.option.markexpr):
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slurm")])
        items[:] = [item for item in items if not item.get_closest_marker("slurm")]


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRAINREADY_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="session")
def demo_results(tmp_path_factory):
    """The results of the whole workflow on the demo, with brief timings. Tests only read them.

    They take minutes, so the first of xdist's workers to want them makes them for all.
    """
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "demo"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (folder / "done").exists():
            snakemake(folder, **QUICK)
            (folder / "done").touch()
    return folder / "results"


@pytest.fixture(scope="session")
def shared():
    """The folder of real datasets beside the checkout, which is not part of the project."""
    folder = Path(__file__).resolve().parents[2] / "shared"
    if not (folder / "data").is_dir():
        pytest.skip(f"the real datasets are not in {folder}")
    return folder
