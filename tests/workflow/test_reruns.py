"""What reruns after each kind of change, through the real Snakemake."""

import os
import re
import shutil
from collections import Counter

import pytest
import yaml
from builders import jpegs, write_dataset, write_shard, write_table
from stage_runner import plan_launch
from workflow_runner import PROJECT, QUICK, jobs_in, snakemake

PARQUET = ["write_parquet", "check_parquet", "assemble"]
TFDATA = ["write_tfdata", "check_tfdata", "pack"]
CONVERSION = ["select", *PARQUET, *TFDATA, "verify", "recheck"]
ONE_PART = ["scan", "repair", "inspect", "audit", *CONVERSION]
GRID = ["time_loaders", "time_tfdata", "time_training", "recommend"]
ON_DEVICE = ["model_memory", "memory_fit", "time_device", "time_model", "time_training", "recommend"]
BELOW_SELECT = {*CONVERSION, *GRID, "loader_memory", "model_memory", "memory_fit", "time_device", "time_model"}


def planned(folder, *arguments, **options):
    """The stages that a dry run lists, which is as sure as running them and leaves the results as they are."""
    shown = snakemake(folder, "--dry-run", *arguments, **options)
    return Counter(re.findall(r"^ +output: .*/stages/(\w+)/", shown, re.MULTILINE))


@pytest.fixture(scope="module")
def finished(demo_results):
    return lambda *arguments, **options: planned(demo_results.parent, *arguments, **{**QUICK, **options})


@pytest.fixture
def installed_copy(tmp_path):
    """The package as if installed anew, somewhere else. Returns its folder, and the variables that select it."""
    shutil.copytree(PROJECT / "src/trainready", tmp_path / "trainready", copy_function=shutil.copy)
    return tmp_path / "trainready", {**os.environ, "PYTHONPATH": str(tmp_path)}


def test_a_second_run_from_anywhere_on_any_cores_only_prints_the_verdict(demo_results, tmp_path):
    before = {path: path.stat().st_mtime_ns for path in demo_results.rglob("*") if path.suffix in (".html", ".parquet")}
    config = {**QUICK, "formats": ["tfdata", "parquet"], "results": str(demo_results)}
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(dict(reversed(config.items())), sort_keys=False))
    shown = snakemake(demo_results.parent, **QUICK, cores=8)
    assert not jobs_in(shown)
    assert shown.rstrip().endswith("report.html")
    assert {path: path.stat().st_mtime_ns for path in before} == before
    assert not planned(tmp_path, "--configfile", "config.yaml")


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"thresholds": {"dark": 0.1}}, sorted({"audit", "semantic", *BELOW_SELECT})),
        ({"num_shards": 3}, [*TFDATA, "verify", "time_tfdata", "recommend"]),
        ({"formats": ["parquet"]}, ["verify", "recommend"]),
        ({"model": "resnet34"}, [stage for stage in ON_DEVICE if stage != "time_device"]),
        ({"worker_counts": [1, 2]}, GRID),
        ({"device": "cpu"}, ON_DEVICE),
        ({"slurm_gpu_type": "a100"}, ON_DEVICE),
        ({"slurm_gpu_partition": "gpus"}, ON_DEVICE),
        ({"slurm_partition": "big"}, sorted({*ON_DEVICE, *GRID, "loader_memory"})),
        ({"task": "none"}, sorted({*ON_DEVICE, *GRID, "loader_memory"})),
        ({"host_memory_gb": 64}, ["memory_fit", "recommend"]),
        ({"slurm_account": "lab"}, ["recommend"]),
        ({"fail_on": "warn", "replace": True}, []),
    ],
    ids=str,
)
def test_a_setting_reruns_only_what_it_touches(finished, change, expected):
    assert finished(**change) == Counter(expected)


def test_reinstalling_or_editing_the_report_reruns_nothing(finished, installed_copy):
    package, env = installed_copy
    for template in (package / "_report/templates").rglob("*.*"):
        template.write_text(template.read_text() + "\n")
    assert not finished(env=env)


@pytest.mark.parametrize(
    ("module", "expected"),
    [
        ("_writers/tfdata.py", {*TFDATA, "verify", "time_tfdata", "recommend"}),
        ("_stages/convert/selection.py", BELOW_SELECT),
        ("_stages/demo/pictures.py", {*BELOW_SELECT, *ONE_PART, "demo", "embed", "semantic"}),
    ],
)
def test_changed_code_reruns_its_stage_and_those_below(finished, installed_copy, module, expected):
    package, env = installed_copy
    (package / module).write_text((package / module).read_text() + "\nassert True\n")
    assert set(finished(env=env)) == expected


def test_an_upgraded_library_reruns_the_stages_that_import_it(finished, tmp_path):
    info = tmp_path / "tensorflow-99.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: tensorflow\nVersion: 99\n")
    assert set(finished(env={**os.environ, "PYTHONPATH": f"{tmp_path}:{PROJECT / 'src'}"})) == {
        *TFDATA,
        "verify",
        "time_tfdata",
        "recommend",
    }


def test_changing_one_file_rescans_only_its_part(tmp_path):
    data = write_dataset(tmp_path / "data")

    def rerun(**settings):
        # Each shard is a part of its own at this size.
        settings |= {"part_mb": 0.05, "formats": ["parquet"], "encoder": "none"}
        return jobs_in(snakemake(tmp_path, "convert", data="data", **settings))

    whole = Counter(["inspect", "audit", "select", *PARQUET, "verify", "recheck"])
    one_part = whole + Counter(["scan", "repair"])
    assert rerun()["scan"] == 3
    write_shard(data / "test.parquet", jpegs(4, 100))
    assert rerun() == one_part
    (data / "test.parquet").unlink()
    assert rerun() == whole

    shard = data / "train-00001-of-00002.parquet"
    size = write_shard(shard, jpegs(12, 12), [0, 1, 2, 3] * 3).stat().st_size
    os.utime(write_shard(shard, jpegs(12, 12), [0, 1, 2, 3, 1, 0, 2, 3, 0, 1, 2, 3]), (1e9, 1e9))
    assert shard.stat().st_size == size
    assert rerun() == one_part

    assert rerun(thresholds={"dark": 0.1}) == whole - Counter(["inspect"])
    assert rerun(drop="dark") == whole - Counter(["inspect", "audit"])


def test_a_changed_image_that_a_row_points_to_rescans_only_that_part(tmp_path):
    data = tmp_path / "data"
    for split, image in zip(("train", "test"), jpegs(2), strict=True):
        write_table(data / f"{split}.parquet", {"image": [{"bytes": None, "path": f"{split}.jpg"}]})
        (data / f"{split}.jpg").write_bytes(image)
    snakemake(tmp_path, "audit", "select", data="data", encoder="none")
    (data / "test.jpg").write_bytes(jpegs(1, 5)[0])
    assert planned(tmp_path, "convert", data="data") == Counter(ONE_PART)

    snakemake(tmp_path, "pack", data="data")
    next((tmp_path / "results/tfdata/train").rglob("*.snapshot")).unlink()
    assert jobs_in(snakemake(tmp_path, "pack", data="data")) == Counter(TFDATA)


def test_a_users_model_is_keyed_on_the_modules_that_it_imports(tmp_path, monkeypatch):
    keys = []
    for place, layers in enumerate(("width = 1", "width = 1  # Narrow.", "width = 2")):
        folder = tmp_path / str(place)
        folder.mkdir()
        (folder / "mine.py").write_text("from layers import build\n")
        (folder / "layers.py").write_text(f"{layers}\ndef build():\n    return globals()['width']\n")
        monkeypatch.chdir(folder)
        keys.append(plan_launch(None, "results", model="mine:build").plan.lineages["model_memory"])
    assert keys[0] == keys[1] != keys[2]
