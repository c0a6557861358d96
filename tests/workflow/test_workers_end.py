import subprocess
import sys

import psutil
import pytest

STARTER = """
import multiprocessing, os, sys, time
from trainready._system.processes import start_worker

def work():
    start_worker(0)
    os.write(1, b"%d\\n" % os.getpid())
    time.sleep(60)

if __name__ == "__main__":
    for _ in range(2):
        multiprocessing.get_context(sys.argv[1]).Process(target=work).start()
    time.sleep(60)
"""


@pytest.mark.parametrize("method", ["fork", "forkserver", "spawn"])
def test_a_loaders_workers_end_when_its_process_is_killed(tmp_path, method):
    (tmp_path / "starter.py").write_text(STARTER)
    with subprocess.Popen([sys.executable, tmp_path / "starter.py", method], stdout=subprocess.PIPE) as starter:
        workers = [psutil.Process(int(starter.stdout.readline())) for _ in range(2)]
        starter.kill()
    left = [each for each in psutil.wait_procs(workers, timeout=5)[1] if each.status() != psutil.STATUS_ZOMBIE]
    for worker in left:
        worker.kill()
    assert not left
