"""A results folder remembers its dataset, and nothing of the user's is ever lost."""

import json
import shlex

import pytest
from builders import jpegs, write_dataset, write_shard
from stage_runner import plan_launch, run_stages
from workflow_runner import contents, snakemake

from trainready import TrainreadyError
from trainready._engine import locks
from trainready._engine.run import Run
from trainready._settings.assignments import parse_assignments


def test_another_dataset_is_refused_until_replace_and_then_nothing_of_the_old_is_left(tmp_path):
    old, new, results = tmp_path / "old", write_dataset(tmp_path / "new"), tmp_path / "results"
    write_shard(old / "oldsplit-00000-of-00001.parquet", jpegs(4, 50))
    run_stages(old, results, "audit", "verify")
    mine = [results / name for name in ("notes.txt", "clean/notes.txt", "logs/mine.log", "stages/scan/notes.txt")]
    for path in mine:
        path.write_text("mine")
    before = contents(results)
    for data in (new, None):
        with pytest.raises(TrainreadyError, match="replace=true"):
            plan_launch(data, results)
    assert contents(results) == before

    run_stages(new, results, "inspect", replace=True)
    assert not [name for name, content in contents(results).items() if "oldsplit" in name or b"oldsplit" in content]
    assert not (results / "tfdata").exists() and not (results / "audit").exists()
    run_stages(new, results, "assemble")
    assert [path.read_text() for path in mine] == ["mine"] * 4


def test_the_demo_gives_way_without_replace(tmp_path):
    run_stages(None, tmp_path / "results", "inspect")
    run_stages(write_dataset(tmp_path / "data"), tmp_path / "results", "inspect")
    assert not (tmp_path / "results/demo").exists()


@pytest.mark.parametrize("name", ["report.html", "config.yaml", "clean/photo.jpg", "logs/audit.log"])
def test_a_folder_with_a_users_file_where_ours_would_go_is_refused(tmp_path, name):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(TrainreadyError, match=name):
        plan_launch(None, tmp_path)


@pytest.mark.parametrize(
    ("data", "results", "words"),
    [
        ("d", "r{1}", "braces"),
        ("d", "d/train/a.parquet/r", "not a folder"),
        ("d", "d", "holds the data"),
        ("d", "d/train", "holds the data"),
        ("d", "d/annotations", "is part of the data.*boxes.json"),
    ],
)
def test_a_results_path_that_cannot_work_is_refused(tmp_path, data, results, words):
    write_shard(tmp_path / "d/train/a.parquet", jpegs(1))
    (tmp_path / "d/annotations").mkdir()
    (tmp_path / "d/annotations/boxes.json").write_text("{}")
    with pytest.raises(TrainreadyError, match=words):
        plan_launch(tmp_path / data, tmp_path / results)


def test_each_of_several_datasets_is_guarded_but_not_the_folder_that_holds_them(tmp_path):
    data = [
        write_shard(tmp_path / name / "train.parquet", jpegs(2, start)).parent for start, name in ((0, "a"), (2, "b"))
    ]
    for notes in ("b/notes/1.txt", "results/edits.csv"):
        (tmp_path / notes).parent.mkdir()
        (tmp_path / notes).touch()
    for results in ("b", "b/notes"):
        with pytest.raises(TrainreadyError, match="only ever read"):
            plan_launch(data, tmp_path / results)
    plan_launch(data, tmp_path)
    launch = plan_launch(data, tmp_path / "results")
    launch.begin()
    launch.end()
    with pytest.raises(TrainreadyError, match="replace=true") as refusal:
        plan_launch(data[0], tmp_path / "results")
    word = shlex.split(str(refusal.value).splitlines()[1])[-1]
    assert parse_assignments([word]) == {"data": list(map(str, data))}


def test_converted_data_is_not_converted_over_itself(tmp_path):
    run_stages(write_dataset(tmp_path / "data"), tmp_path / "results", "assemble")
    with pytest.raises(TrainreadyError, match="holds the data"):
        plan_launch(tmp_path / "results/clean", tmp_path / "results", replace=True)


def test_a_second_run_on_one_folder_is_refused(tmp_path):
    first = plan_launch(None, tmp_path / "results")
    first.begin()
    try:
        assert "Another run" in snakemake(tmp_path, "inspect", succeeds=False)
    finally:
        first.end()
    assert not (tmp_path / "results/demo").exists()


def test_where_files_cannot_be_locked_a_left_lock_says_how_to_remove_it(tmp_path, monkeypatch):
    def unsupported(*arguments):
        raise OSError(locks.errno.ENOSYS, "no locks")

    monkeypatch.setattr(locks.fcntl, "flock", unsupported)
    with locks.run_lock(tmp_path, tmp_path / "lock"), pytest.raises(TrainreadyError, match=r"delete .*lock\.held"):
        locks.run_lock(tmp_path, tmp_path / "lock").__enter__()
    assert not (tmp_path / "lock.held").exists()


def test_results_of_a_newer_format_are_refused(tmp_path):
    plan = run_stages(None, tmp_path, "demo").layout.plan
    plan.write_text(json.dumps({**json.loads(plan.read_text()), "format_version": 3}))
    with pytest.raises(TrainreadyError, match="newer trainready"):
        Run(tmp_path)
