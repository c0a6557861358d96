"""Check converted data against its manifests, and exit non-zero on any damage.

It reads every file, and needs neither the source nor TensorFlow.

examples:
  trainready verify results
  trainready verify /scratch/copy/tfdata/train
"""

import argparse
from pathlib import Path


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "results",
        metavar="RESULTS",
        nargs="?",
        default="results",
        help="a results folder, one of its converted folders, or one tf.data split (default: results)",
    )


def run(arguments: argparse.Namespace) -> int:
    from trainready._system.machine import usable_cores
    from trainready._text.phrases import byte_size, counted
    from trainready._writers.integrity import check

    folders = check(Path(arguments.results).expanduser(), usable_cores())
    for checked in folders:
        if checked.damage:
            print(f"{checked.folder}: DAMAGED", *checked.damage, sep="\n  ")
        else:
            files = counted(checked.shards, "shard") if checked.shards else counted(checked.count, "file")
            print(f"{checked.folder}: intact, {counted(checked.rows, 'row')} in {files}, {byte_size(checked.bytes)}")
    if not any(checked.damage for checked in folders):
        return 0
    print("Restore each named file from a good copy, or delete it and run the workflow again.")
    return 1
