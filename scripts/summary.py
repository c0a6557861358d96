"""What the report's rule calls: summary.py RESULTS PARENT_PID"""

import sys
from pathlib import Path

from trainready._report.finish import finish
from trainready._system.processes import collect_garbage_rarely, die_with_parent, do_without_pandas

if __name__ == "__main__":
    results, parent = sys.argv[1:]
    die_with_parent(int(parent))
    do_without_pandas()
    collect_garbage_rarely()
    # The Snakemake process says how it went, as its last words.
    finish(Path(results))
