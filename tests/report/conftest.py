import json
import shutil

import pytest
from builders import encode, jpegs, picture, write_shard
from convert.converting import convert
from playwright.sync_api import sync_playwright
from stage_runner import run_stages

from trainready._engine.run import Run
from trainready._report.finish import write_summary


@pytest.fixture(scope="module")
def browser():
    path = next(filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None)
    if path is None:
        pytest.skip("Chromium is not on PATH")
    with sync_playwright() as playwright, playwright.chromium.launch(executable_path=path) as chromium:
        yield chromium


@pytest.fixture(scope="session")
def awkward_classes():
    return ["<script>alert(1)</script>", "=1+1", "$\\frac{a$ {0} %s", "猫 / ../chat", '@team "a|b" \x1b[31m']


@pytest.fixture(scope="session")
def faulty_run(tmp_path_factory, awkward_classes):
    """Converted and audited. Train's rows 20 to 24 are copies of rows 0 to 4, and row 25 is cut off."""
    folder = tmp_path_factory.mktemp("faulty")
    images = jpegs(20)
    sideways = picture(99)
    sideways.getexif()[0x0112] = 6
    train = [*images, *images[:5], images[5][:300]]
    write_shard(folder / "data" / "train.parquet", train, classes=awkward_classes)
    validation = [*jpegs(5, start=50), encode(sideways, exif=sideways.getexif())]
    write_shard(folder / "data" / "validation.parquet", validation, classes=awkward_classes)
    run_stages(
        folder / "data", folder / "results", "inspect", "audit", "verify", "recheck", formats=["parquet"], image_size=32
    )
    return folder / "results"


@pytest.fixture
def faulty(faulty_run, tmp_path):
    """A copy of that results folder, which a test may change."""
    return shutil.copytree(faulty_run, tmp_path / "results")


@pytest.fixture
def demo(demo_results, tmp_path):
    return shutil.copytree(demo_results, tmp_path / "results")


@pytest.fixture
def artifact_of():
    def path(results, stage, part=None):
        run = Run(results)
        return run.layout.artifact(stage, part)

    return path


@pytest.fixture
def edit_result(artifact_of):
    """Change a stage's stored result, for what a test can't have: a GPU, or a million images."""

    def edit(results, stage, change, part=None):
        path = artifact_of(results, stage, part)
        artifact = json.loads(path.read_bytes())
        change(artifact["result"])
        path.write_text(json.dumps(artifact))

    return edit


@pytest.fixture(scope="session")
def audited(tmp_path_factory, awkward_classes):
    """Train's rows 0 and 1 are also in validation, and its rows 20 to 23 are dark, the last one most."""
    folder = tmp_path_factory.mktemp("review")
    images = jpegs(20)
    dark = [encode(picture(40 + n).point(lambda value, n=n: value // (4 + 2 * n))) for n in range(4)]
    write_shard(folder / "data" / "train.parquet", [*images, *dark], classes=awkward_classes)
    write_shard(folder / "data" / "validation.parquet", [*images[:2], *jpegs(3, 50)], classes=awkward_classes)
    convert(folder / "data", folder / "results", "inspect", "audit", image_size=32)
    write_summary(folder / "results")
    return folder


@pytest.fixture
def results(audited, tmp_path):
    """A copy of its results folder, which a test may change."""
    return shutil.copytree(audited / "results", tmp_path / "results")
