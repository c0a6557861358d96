"""What every stage's rule calls: job.py ARTIFACT THREADS PARENT_PID"""

import sys
from pathlib import Path

from trainready._engine.runner import run_job
from trainready._stages.catalog import STAGES
from trainready._system.processes import collect_garbage_rarely, die_with_parent

if __name__ == "__main__":
    artifact, threads, parent = sys.argv[1:]
    die_with_parent(int(parent))
    collect_garbage_rarely()
    sys.exit(run_job(STAGES, Path(artifact), int(threads)))
