import csv
import os
import subprocess
import sys
import threading
from multiprocessing.shared_memory import SharedMemory

import pytest

from trainready import TrainreadyError
from trainready._system.memory_usage import tree_usage
from trainready.memory import MemoryLog

MIB = 2**20
linux = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's proportional sizes and /dev/shm")

FORKING = """
import os, sys
block = b"x" * (100 << 20)
for _ in range(3):
    if not os.fork():
        break
else:
    print(flush=True)
sys.stdin.read()
"""

GROWING = """
import os, sys, torch
from trainready.memory import MemoryLog
log = MemoryLog(sys.argv[1])
log.append("before")
private, shared = b"x" * (64 << 20), torch.ones(8 << 20, dtype=torch.uint8).share_memory_()
log.append("=epoch 1, step 2")
print(log.peak_mb, flush=True)
os.kill(os.getpid(), 9)
"""


def rows(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


@linux
def test_shared_pages_count_once_and_a_neighbours_shared_memory_not_at_all():
    neighbour = SharedMemory(create=True, size=16 * MIB)
    try:
        neighbour.buf[:] = bytes(16 * MIB)
        with subprocess.Popen([sys.executable, "-c", FORKING], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as tree:
            tree.stdout.readline()
            usage = tree_usage(tree.pid)
    finally:
        neighbour.close()
        neighbour.unlink()
    assert 100 < usage.private / MIB < 130
    assert (usage.shared, usage.processes) == (0, 4)


@linux
def test_each_row_is_on_disk_at_once_and_follows_the_process(tmp_path):
    # In a process of its own: this one has free heap, and workers, that earlier tests left.
    path = tmp_path / "new" / "memory.csv"
    killed = subprocess.run([sys.executable, "-c", GROWING, path], capture_output=True, text=True)
    assert killed.returncode == -9, killed.stderr
    before, after = rows(path)
    assert float(after["process_private_mb"]) - float(before["process_private_mb"]) == pytest.approx(64, abs=16)
    assert float(after["process_shm_mb"]) - float(before["process_shm_mb"]) == pytest.approx(8, abs=0.2)
    assert [before["note"], after["note"]] == ["before", "'=epoch 1, step 2"]
    assert float(after["process_mb"]) == float(killed.stdout) < float(after["system_total_mb"])


def test_as_a_context_it_samples_until_the_block_fails(tmp_path):
    sampled = threading.Event()

    class Watched(MemoryLog):
        def append(self, note=""):
            row = super().append(note)
            if not note:
                sampled.set()
            return row

    with pytest.raises(KeyError), Watched(tmp_path / "memory.csv", interval=0.01):
        assert sampled.wait(60)
        raise KeyError
    notes = [row["note"] for row in rows(tmp_path / "memory.csv")]
    assert (notes[0], notes[1], notes[-1]) == ("start", "", "KeyError")
    assert "MemoryLog" not in [thread.name for thread in threading.enumerate()]


def test_an_earlier_log_is_continued_and_another_file_is_refused(tmp_path):
    for note in ("first", "second"):
        MemoryLog(tmp_path / "memory.csv").append(note)
    assert [row["note"] for row in rows(tmp_path / "memory.csv")] == ["first", "second"]
    (tmp_path / "scores.csv").write_text("a,b\n")
    with pytest.raises(TrainreadyError, match="another path"):
        MemoryLog(tmp_path / "scores.csv")
    assert (tmp_path / "scores.csv").read_text() == "a,b\n"


def test_a_log_that_cannot_be_written_does_not_stop_training(tmp_path):
    log = MemoryLog(tmp_path / "folder" / "memory.csv", interval=1000)
    with pytest.warns(UserWarning, match="can't write"), log:
        log.path.parent.rename(tmp_path / "moved")


def test_each_gpu_that_the_driver_lists_has_its_columns(tmp_path, monkeypatch):
    fake = tmp_path / "nvidia-smi"
    fake.write_text(
        "#!/bin/sh\necho '0, GPU-a, 512, 81559'\necho '1, GPU-b, 3, 81559'\necho '2, GPU-c, [N/A], [N/A]'\n"
    )
    fake.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    row = MemoryLog(tmp_path / "memory.csv").append()
    gpus = {name: value for name, value in row.items() if name.startswith("gpu")}
    assert gpus == {"gpu0_used_mb": 512, "gpu0_total_mb": 81559, "gpu1_used_mb": 3, "gpu1_total_mb": 81559}
