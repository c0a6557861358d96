"""Which tests a `-m` selects."""

import subprocess
import sys

import pytest
from workflow_runner import PROJECT


def collected(*arguments):
    words = [sys.executable, "-m", "pytest", "--collect-only", "-q", *arguments]
    done = subprocess.run(words, cwd=PROJECT, capture_output=True, text=True)
    assert done.returncode in (pytest.ExitCode.OK, pytest.ExitCode.NO_TESTS_COLLECTED), done.stdout
    return {line for line in done.stdout.splitlines() if "::" in line}


def test_the_slurm_tests_start_only_when_they_are_named():
    on_cluster = collected("tests/cluster", "-m", "slurm")
    assert on_cluster
    for arguments in ([], ["-m", "slow"], ["-m", "not gpu or not slurm"]):
        assert not on_cluster & collected("tests/cluster", *arguments)


def test_a_test_is_slow_if_a_helper_starts_a_process(request):
    assert request.node.get_closest_marker("slow")
    assert collected("tests/project/test_layers.py", "-m", "not slow")


@pytest.fixture
def through_a_fixture():
    return collected


def test_a_test_is_slow_if_its_fixture_may_start_a_process(request, through_a_fixture):
    assert request.node.get_closest_marker("slow")
