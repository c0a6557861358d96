"""Each assumption of _engine/snakemake_internals.py, against the installed Snakemake, on a workflow of two rules."""

import json

import pytest
from workflow_runner import snakemake

SNAKEFILE = """
import atexit, json, os, threading
from trainready._engine.snakemake_internals import Invocation, stop

called = Invocation(workflow)

def look(wildcards):
    if config.get("stop"):
        stop("plain words")
    seen = {
        "runs_jobs": called.runs_jobs,
        "on_cluster": called.on_cluster,
        "main": called.is_main_process,
        "conda": called.uses_conda,
        "cores": called.cores,
        "module": called.is_module,
        "first_argument": called.arguments[0],
        "rules": [[[getattr(each, "__name__", each) for each in r.inputs], *r[1:]] for r in called.rules()],
        "has_output": os.path.exists("made.txt"),
    }
    with open("seen.json", "w") as file:
        json.dump(seen, file)
    if config.get("remove"):
        os.remove("made.txt")
    if config.get("withhold"):
        commands = lambda: workflow.spawned_job_args_factory.general_args(workflow.executor_plugin.common_settings)
        before = commands()
        called.withhold_typed_config()
        print("handed on:", "withhold" in before, "withhold" in commands())
    if config.get("tune"):
        called.quieten(lambda output: False, lambda: bool(config.get("stopped")))
        called.never_retry(lambda output: bool(config.get("stopped")))
        called.lift_default_job_rate()
    atexit.register(lambda: print("at exit, limited:", workflow.scheduler.job_rate_limiter is not None))
    return []

rule last:
    input: "made.txt", look

rule make:
    output: "made.txt"
    shell: "echo the job speaks; touch {output}" + config.get("tail", "")
"""


@pytest.fixture
def run(tmp_path):
    (tmp_path / "Snakefile").write_text(SNAKEFILE)
    return lambda *arguments, **options: snakemake(tmp_path, *arguments, project=tmp_path, **options)


def seen(folder):
    return json.loads((folder / "seen.json").read_text())


def test_an_input_function_knows_how_snakemake_was_called_and_every_rule(run, tmp_path):
    shown = run("--forcerun", "make")
    assert seen(tmp_path) == {
        "runs_jobs": True,
        "on_cluster": False,
        "main": True,
        "conda": False,
        "cores": 2,
        "module": False,
        "first_argument": "--forcerun",
        "has_output": False,
        "rules": [[["made.txt", "look"], [], False, True], [[], ["made.txt"], True, False]],
    }
    assert "Job stats" in shown and "at exit, limited: True" in shown


@pytest.mark.parametrize("option", ["--dry-run", "--rulegraph"])
def test_a_look_at_the_jobs_is_distinguished_from_a_run(run, tmp_path, option):
    run(option)
    assert not seen(tmp_path)["runs_jobs"]


def test_the_first_input_function_runs_before_any_output_is_looked_at(run, tmp_path):
    (tmp_path / "made.txt").touch()
    assert "the job speaks" in run(remove=True)


def test_only_the_jobs_speak_and_the_job_rate_is_lifted(run, tmp_path):
    lines = run(tune=True).splitlines()
    assert lines[lines.index("Building DAG of jobs...") + 1 :] == ["the job speaks", "at exit, limited: False"]
    assert "Job stats" in next(tmp_path.glob(".snakemake/log/*")).read_text()


def test_the_failure_of_a_users_rule_is_still_shown_but_ours_is_left_to_the_job(run):
    assert "Error in rule make" in run(tune=True, tail="; false", succeeds=False)
    assert "Error in rule" not in run(tune=True, tail="; false scripts/job.py", succeeds=False)


def test_a_job_that_has_stopped_is_not_tried_again_nor_called_a_failure(run):
    options = {"tune": True, "tail": "; false scripts/job.py", "succeeds": False}
    failed, stopped = (run("--retries", "1", stopped=each, **options) for each in (False, True))
    assert (failed.count("the job speaks"), stopped.count("the job speaks")) == (2, 1)
    assert "Exiting because" in failed and "Exiting because" not in stopped and "Error" not in stopped


def test_typed_settings_can_be_kept_out_of_a_cluster_jobs_command(run):
    assert "handed on: True False" in run(withhold=True)


def test_a_refusal_has_no_traceback(run):
    assert run(stop=True, succeeds=False).endswith("Building DAG of jobs...\nError: plain words\n")
