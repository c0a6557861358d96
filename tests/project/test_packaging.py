"""The wheel, the pins and the install script."""

import json
import os
import re
import runpy
import subprocess
import sys
import tomllib

import pytest
import yaml
from builders import write_dataset
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name
from workflow_runner import PROJECT, jobs_in

INSTALL = runpy.run_path(str(PROJECT / "scripts/install.py"))


def pins():
    return dict(re.findall(r"^(\S+)==(\S+)", (PROJECT / "envs/requirements.txt").read_text(), re.MULTILINE))


def test_every_dependency_is_pinned_within_its_range():
    for text in tomllib.loads((PROJECT / "pyproject.toml").read_text())["project"]["dependencies"]:
        requirement = Requirement(text)
        assert requirement.specifier.contains(pins()[canonicalize_name(requirement.name)]), text


def test_the_conda_environment_has_the_same_pins():
    dependencies = yaml.safe_load((PROJECT / "envs/conda.yaml").read_text())["dependencies"]
    assert dict(pin.split("==") for pin in dependencies[-1]["pip"]).items() <= pins().items()


def test_the_wheel_runs_inside_a_data_folder_outside_the_checkout(tmp_path):
    subprocess.run([sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path], cwd=PROJECT, check=True)
    site = tmp_path / "site with space"
    install = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "-q",
        "--no-deps",
        "--no-index",
        "--no-compile",
        "--target",
        site,
    ]
    subprocess.run([*install, next(tmp_path.glob("*.whl"))], check=True)
    data = write_dataset(tmp_path / "007 [a]")
    (data / "numpy.py").write_text("raise SystemExit('a file in the data was imported')")

    def run():
        words = [
            sys.executable,
            site / "bin/trainready",
            "run",
            ".",
            "--target",
            "audit",
            "--set",
            "thresholds.tiny=100",
        ]
        done = subprocess.run(
            words, cwd=data, env={**os.environ, "PYTHONPATH": str(site)}, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        return done.stderr

    shown = run()
    assert "_bundle/profiles/default" in shown and jobs_in(shown)["scan"] == 2
    assert not jobs_in(run())
    assert json.loads((data / "results/summary.json").read_text())["splits"]["train"]["images"] == 24


def test_the_install_refuses_a_folder_that_holds_other_files(tmp_path):
    (tmp_path / "thesis.tex").touch()
    done = subprocess.run(
        [PROJECT / "scripts/run"], env={**os.environ, "TRAINREADY_VENV": str(tmp_path)}, capture_output=True, text=True
    )
    assert done.returncode == 1 and "holds other files" in done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.tex"]


@pytest.mark.parametrize(
    ("arguments", "steps"),
    [
        ("audit --config data=all", ["core"]),
        ("--cores 8 inspect", ["core"]),
        ("audit --forcerun convert", ["core"]),
        ("audit semantic", ["core", "pytorch"]),
        ("audit convert", ["core", "pytorch", "tensorflow"]),
        ("--forcerun audit", ["core", "pytorch", "tensorflow"]),
        ("", ["core", "pytorch", "tensorflow"]),
    ],
)
def test_a_target_installs_only_what_it_needs(arguments, steps):
    assert list(INSTALL["steps_for"](arguments.split())) == steps


def test_the_audit_runs_without_the_libraries_of_later_targets(tmp_path):
    absent = [*INSTALL["WITH_PYTORCH"], "tensorflow"]
    (tmp_path / "sitecustomize.py").write_text(f"import sys; sys.modules.update(dict.fromkeys({absent}))")
    data = write_dataset(tmp_path / "data")
    words = [sys.executable, "-m", "snakemake", "-s", PROJECT / "Snakefile", "-c", "2", "audit", "--config"]
    path = os.pathsep.join([str(tmp_path), *filter(None, [os.environ.get("PYTHONPATH")])])
    subprocess.run([*words, f"data={data}"], cwd=tmp_path, env={**os.environ, "PYTHONPATH": path}, check=True)
    assert json.loads((tmp_path / "results/summary.json").read_text())["audited"]
