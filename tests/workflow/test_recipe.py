"""A results folder remembers its settings, and nothing is undone unless it is named."""

import shutil
import subprocess
import sys

import pytest
import yaml
from builders import write_dataset
from workflow_runner import PROJECT, command, jobs_in, paste, snakemake

from trainready import SettingsError
from trainready._engine.recipe import Recipe, Request
from trainready._engine.records import Launcher
from trainready._engine.run import Run
from trainready._settings import Settings
from trainready._settings.assignments import parse_assignments
from trainready._settings.loading import load_settings, read_config_file
from trainready._system.user_code import load_function

EVERY_DEFAULT = read_config_file(PROJECT / "config/config.yaml")


@pytest.fixture
def launch(tmp_path, monkeypatch):
    """Begins a run in tmp_path/project, from a checkout whose config.yaml is tmp_path/checkout.yaml."""
    (tmp_path / "project/data").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "project")
    shutil.copy(PROJECT / "config/config.yaml", tmp_path / "checkout.yaml")

    def begin(*words, **files):
        request = Request(tmp_path / "checkout.yaml", files, parse_assignments(words), Launcher(program=["trainready"]))
        recipe = Recipe(request)
        recipe.store()
        return recipe

    return begin


def test_a_setting_that_is_not_named_is_kept_and_the_run_says_so(launch, tmp_path):
    first = launch("data=data", "drop=dark", "holdout={validation: 0.2}", "formats=[]", "thresholds.dark=0.1")
    later = launch("thresholds.tiny=8", "drop=blurry")
    assert later.settings == load_settings(
        first.settings.model_dump() | {"drop": ["blurry"], "thresholds": {"dark": 0.1, "tiny": 8}}
    )
    kept, changed = later.news()
    assert all(word in kept for word in (f"{tmp_path}/project/data", "holdout=", "formats=[]", "thresholds.dark=0.1"))
    assert changed == "No longer: drop=dark"


@pytest.mark.parametrize("word", ["holdout=", "holdout={}", "holdout=null", "drop=", "drop=[]", "thresholds.dark="])
def test_a_setting_is_undone_by_its_name_and_stays_undone(launch, word):
    launch("drop=dark", "holdout={validation: 0.2}", "thresholds.dark=0.1")
    launch(word)
    settings, name = launch().settings, word.partition("=")[0].partition(".")[0]
    for key in ("drop", "holdout", "thresholds"):
        assert (getattr(settings, key) == getattr(Settings(), key)) == (key == name)


def test_a_whole_mapping_replaces_the_remembered_one_and_a_dotted_key_joins_it(launch):
    launch("column_roles={a: omit}", "holdout={validation: 0.2}")
    settings = launch("column_roles.b=mask", "holdout={test: 0.1}").settings
    assert (settings.column_roles, settings.holdout) == ({"a": "omit", "b": "mask"}, {"test": 0.1})


def test_the_file_holds_what_shaped_the_results_and_can_be_edited_or_given_as_a_config(launch, tmp_path):
    first = launch("data=data", "resize=64", "seed=0", "replace=true", "fail_on=warn", 'class_map={"a b": null}')
    path = tmp_path / "project/results/config.yaml"
    stored = yaml.safe_load(path.read_text())
    data = f"{tmp_path}/project/data"
    assert stored == {"format_version": 1, "data": data, "resize": 64, "seed": 0, "class_map": {"a b": None}}
    assert load_settings(stored | {"replace": True, "fail_on": "warn"}) == first.settings
    path.write_text(edited := path.read_text().replace("resize: 64", "# Too small.\nnum_shards: 2"))
    settings = launch().settings
    assert (settings.resize, settings.num_shards, settings.replace, settings.fail_on) == (None, 2, False, "never")
    assert path.read_text() == edited
    path.unlink()
    assert launch().settings == settings
    for text, words in (("format_version: 2", "newer trainready"), ("resise: 3", r"config\.yaml: Unknown setting")):
        path.write_text(text)
        with pytest.raises(SettingsError, match=words):
            launch()


def test_a_file_that_lists_every_default_names_only_what_was_changed_in_it(launch, tmp_path):
    launch("drop=dark")
    assert launch(**EVERY_DEFAULT | {"resize": 64}).settings.drop == ("dark",)
    assert launch().settings.resize == 64
    assert launch(**EVERY_DEFAULT).settings == load_settings({"drop": "dark"})
    assert launch(drop=[]).settings == Settings()

    def edit_checkout(**values):
        (tmp_path / "checkout.yaml").write_text(yaml.safe_dump(EVERY_DEFAULT | values))

    edit_checkout(batch_size=64, fail_on="warn")
    assert launch().settings.batch_size == 64
    launch("batch_size=16")
    assert launch().settings == load_settings({"batch_size": 16, "fail_on": "warn"})
    edit_checkout(batch_size=128)
    assert launch().settings.batch_size == 128
    edit_checkout()
    assert launch().settings.batch_size is None


def test_relative_paths_keep_their_meaning_from_another_folder_and_after_a_move(launch, tmp_path, monkeypatch):
    project = tmp_path / "project"
    for name in ("edits.csv", "labels.csv", "data/own.csv", "nets/config.json", "recipe_nets/small.py"):
        (project / name).parent.mkdir(exist_ok=True)
        (project / name).write_text("def build():\n    return 'built'\n")
    words = ["data=data", "edits=edits.csv", "label_table=labels.csv,own.csv", "reference=data/*.jpg,hf://datasets/a/b"]
    first = launch(*words, "encoder=nets", "model=recipe_nets.small:build", "transform=json:loads").settings
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    assert launch("results=project/results").settings == first.model_copy(update={"results": "project/results"})
    assert load_function(first.model, "model")() == "built"

    project = project.rename(tmp_path / "moved")
    later = launch("results=moved/results").settings
    assert (later.data, later.edits, later.encoder) == tuple(f"{project}/{n}" for n in ("data", "edits.csv", "nets"))
    assert later.label_table == (f"{project}/labels.csv", "own.csv")
    assert later.reference == (f"{project}/data/*.jpg", "hf://datasets/a/b")
    assert (later.model, later.transform) == (f"{project}/recipe_nets.small:build", "json:loads")


def test_another_dataset_that_takes_the_folder_over_inherits_nothing(launch, tmp_path):
    (tmp_path / "project/other").mkdir()
    launch("resize=64")
    assert launch("data=data", "drop=dark").settings.resize is None
    assert launch("data=./data/", "replace=true").settings.drop == ("dark",)
    assert launch("data=other", "replace=true", "resize=64").settings.drop == ()
    assert launch("data=", "replace=true").settings == load_settings({"replace": True})


@pytest.mark.parametrize("word", ["data=data,other", "data=[data, other]", 'data=["data", "other"]'])
def test_several_datasets_are_remembered_in_their_order(launch, tmp_path, word):
    (tmp_path / "project/other").mkdir()
    launch(word)
    assert launch().settings.data == (f"{tmp_path}/project/data", f"{tmp_path}/project/other")
    (tmp_path / "project" / word[5:]).mkdir()
    assert launch(word).settings.data == f"{tmp_path}/project/{word[5:]}"


def test_the_recipe_holds_through_snakemake_and_the_command(tmp_path):
    write_dataset(tmp_path / "007")
    words = command("inspect", data="007", drop="dark")
    subprocess.run([*words, "drop=blurry", "--config", "resize=64"], cwd=tmp_path, check=True)
    shown = snakemake(tmp_path, "inspect")
    assert "Keeping from" in shown and "drop=blurry,dark resize=64" in shown and not jobs_in(shown)
    (tmp_path / "elsewhere").mkdir()
    line = f"{sys.executable.rpartition('/')[0]}/trainready run --results ../results --target inspect"
    assert not jobs_in(paste(line, tmp_path / "elsewhere"))
    settings = Run(tmp_path / "results").settings
    assert (settings.data, settings.drop, settings.resize) == (f"{tmp_path}/007", ("blurry", "dark"), 64)
