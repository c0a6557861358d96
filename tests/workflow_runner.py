"""Runs the real Snakemake on the workflow."""

import json
import os
import re
import signal
import subprocess
import sys
import time
import uuid
from collections import Counter
from contextlib import suppress
from pathlib import Path

import psutil

PROJECT = Path(__file__).resolve().parents[1]

QUICK = {"batching_seconds": 2, "worker_counts": [1], "image_size": 32, "batch_size": 4}
"""Settings under which the measuring stages take seconds."""


def command(*arguments, project=PROJECT, cores=2, **settings):
    pairs = [
        f"{key}={json.dumps(value) if isinstance(value, list | dict) else value}" for key, value in settings.items()
    ]
    words = [sys.executable, "-m", "snakemake", *arguments, "--snakefile", project / "Snakefile"]
    words += ["--cores", cores] if cores else []
    return [str(word) for word in words + (["--config", *pairs] if pairs else [])]


def snakemake(folder, *arguments, succeeds=True, env=None, **options):
    """Launch from `folder`. Returns all that the terminal would show."""
    done = subprocess.run(
        command(*arguments, **options), cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def offered(output):
    """The meaning and the command of each choice that a terminal shows."""
    return re.findall(r"^  If (.*):\n    (.*)$", output, re.MULTILINE)


def paste(line, folder, succeeds=True, env=None):
    """Run a command in a real shell, in `folder`. Returns all that the terminal would show."""
    done = subprocess.run(
        ["bash", "-c", line], cwd=folder, env=env, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
    )
    assert (done.returncode == 0) == succeeds, done.stdout
    return done.stdout


def jobs_in(output):
    """How many jobs of each stage a run finished."""
    return Counter(re.findall(r"^(\w+)(?: \S+)?: done in ", output, re.MULTILINE))


def contents(*folders):
    return {
        f"{folder.name}/{path.relative_to(folder)}": path.read_bytes()
        for folder in folders
        for path in folder.rglob("*")
        if path.is_file()
    }


def interrupt(words, folder, is_time, delay=0.0, sign=signal.SIGKILL, to_all=False):
    """Signal a run, or all of its processes, `delay` after `is_time()`. Returns its status once none is left."""
    mark = str(uuid.uuid4())
    run = subprocess.Popen(
        words,
        cwd=folder,
        env={**os.environ, "TEST_RUN": mark},
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
        # A test started in the background would otherwise hand down an ignored Ctrl-C.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while run.poll() is None and not is_time():
        time.sleep(0.002)
    time.sleep(delay)
    with suppress(ProcessLookupError):
        (os.killpg if to_all else os.kill)(run.pid, sign)
    run.wait(60)
    marked = [p for p in psutil.process_iter(["environ"]) if (p.info["environ"] or {}).get("TEST_RUN") == mark]
    left = [p for p in psutil.wait_procs(marked, timeout=10)[1] if p.status() != psutil.STATUS_ZOMBIE]
    commands = [process.cmdline() for process in left]
    for process in left:
        process.kill()
    assert not commands, f"still running: {commands}"
    return run.returncode
