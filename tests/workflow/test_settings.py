"""Settings, however they are typed and saved."""

import pytest
from builders import write_dataset
from hypothesis import example, given
from hypothesis import strategies as st
from snakemake.cli import parse_config
from stage_runner import plan_launch
from workflow_runner import snakemake

from trainready import SettingsError
from trainready._engine.run import Run
from trainready._settings.assignments import as_assignment, parse_assignments
from trainready._settings.loading import load_settings, read_config_file


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ({"batchsize": 4}, "'batchsize'.*'batch_size'"),
        ({"batchsize": None}, "'batchsize'.*'batch_size'"),
        ({"thresholds": {"drak": 1}}, "'thresholds.drak'.*'dark'"),
        ({"blurry": 1}, "'thresholds.blurry'"),
        ({"batch_size": "many"}, "batch_size: 'many'"),
        ({"batch_size": True}, "batch_size: True"),
        ({"image_size": 0}, "image_size: 0"),
    ],
)
def test_a_wrong_key_or_value_is_named_with_the_nearest_valid_one(config, words):
    with pytest.raises(SettingsError, match=words):
        load_settings(config)


def test_a_wrong_format_is_named_with_the_nearest_valid_one(tmp_path):
    with pytest.raises(SettingsError, match=r"formats: tfrecord is not a format\. Did you mean tfdata"):
        plan_launch(None, tmp_path / "results", formats=["tfrecord"])


def test_values_typed_on_a_command_line_mean_what_they_do_in_a_file():
    typed = [
        "formats=[tfdata, source, parquet]",
        "drop=leak,dark",
        "thresholds.dark=0.1",
        "thresholds={tiny: 8}",
        "num_shards=",
    ]
    saved = {"drop": ["dark", "leak"], "thresholds": {"tiny": 8, "dark": 0.1}}
    assert load_settings(parse_assignments(typed)) == load_settings(saved)
    assert load_settings(parse_assignments(["formats=[]"])).formats == ()
    assert load_settings({"thresholds": {"dark": None}}) == load_settings({})


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_config_saved_on_windows_reads_as_a_clean_one(tmp_path, encoding):
    (tmp_path / "config.yaml").write_text('batch_size: "64"\nsubset: é\n', encoding=encoding, newline="\r\n")
    assert load_settings(read_config_file(tmp_path / "config.yaml")) == load_settings({"batch_size": 64, "subset": "é"})


def test_snakemake_takes_a_config_with_a_byte_order_mark_crlf_quotes_and_a_tilde(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    write_dataset(tmp_path / "data")
    text = 'data: ~/data\nresults: "~/out"\nbatch_size: "64"\nreplace: "false"\n'
    (tmp_path / "config.yaml").write_text(text, encoding="utf-8-sig", newline="\r\n")
    snakemake(tmp_path, "inspect", "--configfile", "config.yaml")
    clean = {"data": f"{tmp_path}/data", "results": f"{tmp_path}/out", "batch_size": 64}
    # Parquet has no format of its own kind, so the plan has nothing in the place of `source`.
    assert Run(tmp_path / "out").settings == load_settings(clean | {"formats": ["parquet", "tfdata"]})


@pytest.mark.parametrize(
    ("settings", "words"), [({"imagesize": 3}, "image_size"), ({"data": "bad.parquet"}, "is empty")]
)
def test_a_mistake_stops_the_run_before_any_job_without_a_traceback(tmp_path, settings, words):
    (tmp_path / "bad.parquet").touch()
    shown = snakemake(tmp_path, succeeds=False, **settings)
    assert words in shown and "Traceback" not in shown and "Snakefile" not in shown
    assert not (tmp_path / "results").exists()


def test_a_config_of_nested_aliases_is_refused_at_once(tmp_path):
    levels = [f"a{level}: &a{level} [{', '.join([f'*a{level - 1}'] * 9)}]" for level in range(1, 10)]
    (tmp_path / "config.yaml").write_text("\n".join(["a0: &a0 [x]", *levels, "drop: *a9"]))
    with pytest.raises(SettingsError, match=r"config\.yaml.*aliases"):
        read_config_file(tmp_path / "config.yaml")
    assert "without YAML aliases" in snakemake(tmp_path, "--configfile", "config.yaml", "--dry-run", succeeds=False)


def test_a_list_or_mapping_given_twice_is_merged_and_anything_else_is_refused(tmp_path):
    twice = ["drop=leak", "drop=dark,leak", "thresholds.dark=0.1", "thresholds={tiny: 8}", "seed=1", "seed=1"]
    once = {"drop": ["dark", "leak"], "thresholds": {"tiny": 8, "dark": 0.1}, "seed": 1}
    assert load_settings(parse_assignments(twice)) == load_settings(once)
    for words in (["seed=1", "seed=2"], ["drop=dark", "drop="], ["holdout={a: 0.1}", "holdout.a=0.2"]):
        with pytest.raises(SettingsError, match="given twice"):
            parse_assignments(words)
    (tmp_path / "config.yaml").write_text("drop: [leak]\nseed: 1\ndrop: [dark]\n")
    with pytest.raises(SettingsError, match="drop twice, on lines 1 and 3"):
        read_config_file(tmp_path / "config.yaml")


AWKWARD = st.text(" ,:#-{}[]*'\"$()`\\\n\x1bé7a", min_size=1, max_size=8)


@given(AWKWARD, st.lists(AWKWARD, max_size=3))
@example("{split}/{label}/*", ["x,y.csv", "a b/**"])
@example("# of legs", ["[ab]*", "null"])
def test_any_text_survives_as_a_word_that_snakemake_lets_through(text, items):
    config = {"layout": text, "data": text, "exclude": items, "splits": {text: items}}
    words = [as_assignment(key, value) for key, value in config.items()]
    parse_config(words)
    assert parse_assignments(words) == config and all(word.isprintable() for word in words)


@pytest.mark.parametrize(
    ("text", "items"),
    [
        ('["x,y.csv", "a b/**"]', ("x,y.csv", "a b/**")),
        ("['x,y.csv']", ("x,y.csv",)),
        ("[*.txt, *.csv]", ("*.txt", "*.csv")),
        ("[ab]*.png,c", ("[ab]*.png", "c")),
    ],
)
def test_a_list_is_split_at_commas_outside_quotes(text, items):
    assert load_settings({"exclude": text}).exclude == items
