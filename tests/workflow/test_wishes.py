"""What a copy waits for: the semantic check or, where that would take long, a sample; and the boxes' placement."""

import pytest
from boxes.shapes import write_yolo
from builders import write_dataset
from stage_runner import plan_launch

from trainready import TrainreadyError
from trainready._engine import launch as launching
from trainready._stages.semantic import weights


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Plans and stores a run, and runs no job."""
    photos = write_dataset(tmp_path / "data")
    monkeypatch.setattr(weights, "download", lambda encoder: None)

    def begun(*targets, data=photos, results="results", **settings):
        launch = plan_launch(data, tmp_path / results, targets=targets, **settings)
        launch.begin()
        launch.end()
        return launch

    return begun


@pytest.fixture
def slow(monkeypatch):
    monkeypatch.setattr(launching, "_MODEST_SECONDS", 1)


@pytest.fixture
def offline(launch, monkeypatch):
    """Holds an entry for each attempt to download."""
    attempts = []

    def refuse(encoder):
        attempts.append(encoder)
        raise TrainreadyError("There is no network.")

    monkeypatch.setattr(weights, "download", refuse)
    return attempts


def checks(launch):
    return {"semantic", "leak_sample", "placement"}.intersection(launch.plan.needs["select"])


@pytest.mark.parametrize("target", ["convert", "all", "batching"])
def test_every_target_that_writes_a_copy_has_the_same_checks(launch, tmp_path, monkeypatch, target):
    boxed = write_yolo(tmp_path / "boxed", {"train": range(2), "val": [2]})
    assert checks(launch(target, data=boxed)) == {"semantic", "placement"}
    monkeypatch.setattr(launching, "_MODEST_SECONDS", 1)
    assert checks(launch(target, data=boxed, results="large")) == {"leak_sample", "placement"}


def test_the_copy_stays_current_through_other_targets_and_on_another_device(launch, slow):
    key = launch("convert").plan.keys["select"]
    assert {launch(target).plan.keys["select"] for target in ("audit", "semantic", "all")} == {key}
    assert launch("convert", device="cpu").plan.keys["select"] == key
    key = launch("convert", "semantic").plan.keys["select"]
    assert launch("convert", device="cpu").plan.keys["select"] == key


@pytest.mark.parametrize("settings", [{"folds": 2}, {"resplit": True}, {"drop": "group_leak"}, {"drop": "outlier"}])
def test_a_slow_check_runs_where_the_settings_need_it_and_ever_after(launch, slow, settings):
    assert "semantic" in launch("all").leave_out()
    assert checks(launch("all", **settings)) == {"semantic"}
    later = launch("convert")
    assert checks(later) == {"semantic"} and "That will take an estimated" in later.notices[0]
    assert "leak_sample" not in later.plan.keys


@pytest.mark.parametrize("settings", [{"group": "none", "folds": 2}, {"keep": "group_leak"}, {"encoder": "none"}])
def test_no_sample_is_searched_where_the_settings_waive_the_search(launch, slow, offline, settings):
    assert not checks(launch("convert", **settings)) and not offline


def test_the_audit_never_asks_for_the_encoder(launch, offline):
    assert not checks(launch("audit")) and not offline


@pytest.mark.parametrize("settings", [{}, {"resplit": True}])
def test_a_conversion_goes_on_without_weights_that_can_not_be_fetched(launch, offline, tmp_path, settings):
    made = launch("convert", data=write_yolo(tmp_path / "boxed", {"train": range(2), "val": [2]}), **settings)
    assert not checks(made) and len(offline) == 1
    assert made.notices[0] == "`select` does without `semantic`. There is no network."
