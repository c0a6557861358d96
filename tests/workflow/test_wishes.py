"""The conversion waits for the semantic check where the run has it, where a cut needs it, and ever after."""

import pytest
from builders import write_dataset
from stage_runner import plan_launch

from trainready import TrainreadyError
from trainready._engine import launch as launching


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Plans and stores a run, and runs no job."""
    data = write_dataset(tmp_path / "data")
    monkeypatch.setattr(launching.Launch, "download_for", lambda self, stage: None)

    def begun(*targets, results="results", **settings):
        launch = plan_launch(data, tmp_path / results, targets=targets, **settings)
        launch.begin()
        launch.end()
        return launch

    return begun


def waits(launch):
    return "semantic" in launch.plan.needs["select"]


def test_a_plain_convert_does_without_the_check_until_all_has_had_it(launch):
    first = launch("convert")
    assert not waits(first)
    assert launch("semantic").plan.keys["select"] == first.plan.keys["select"]
    everything = launch()
    assert waits(everything)
    assert (
        launch("audit").plan.keys["select"] == launch("convert").plan.keys["select"] == everything.plan.keys["select"]
    )
    assert waits(launch("convert", "semantic", results="other"))


def test_all_leaves_a_slow_check_out_but_a_cut_runs_it_and_says_how_long_it_takes(launch, monkeypatch):
    monkeypatch.setattr(launching, "_MODEST_SECONDS", 1)
    everything = launch("all")
    assert not waits(everything) and "semantic" in everything.leave_out()
    assert not waits(launch("convert", folds=2, group="none"))
    cut = launch("convert", folds=2)
    assert waits(cut) and "That will take an estimated" in cut.notices[0]


def test_a_cut_goes_on_without_weights_that_can_not_be_fetched(launch, monkeypatch):
    def refuse(self, stage):
        raise TrainreadyError("There is no network.")

    monkeypatch.setattr(launching.Launch, "download_for", refuse)
    cut = launch("convert", resplit=True)
    assert not waits(cut) and cut.notices == ["`select` does without `semantic`. There is no network."]
