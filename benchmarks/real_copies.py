"""How many of the real copies that people found between CIFAR-10's splits the `audit` target finds.

    python benchmarks/real_copies.py [FOLDER]

FOLDER holds a dataset in data/, as train.parquet and test.parquet, and leaks.csv with the columns test_row, train_row
and judgment. The default is a slice of CIFAR-10 (Krizhevsky, 2009) with the pairs of ciFAIR (Barz and Denzler, 2020).
A pair is found if both are in one group. A few test images that the list lacks are true copies too.
"""

import argparse
import csv
import sys
import tempfile
from pathlib import Path

import pyarrow.parquet as pq
from harness import show, time_command

ROOT = Path(__file__).resolve().parents[1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT.parent / "shared/data/cifar-slice")
    folder = parser.parse_args().folder.resolve()
    with tempfile.TemporaryDirectory() as scratch:
        workflow = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "all", "audit"]
        time_command([*workflow, "--config", f"data={folder / 'data'}"], cwd=scratch)
        images = pq.read_table(Path(scratch) / "results/audit/images.parquet").to_pylist()
    train, test = ({image["row"]: image for image in images if image["split"] == split} for split in ("train", "test"))
    with open(folder / "leaks.csv", newline="") as file:
        pairs = list(csv.DictReader(file))
    flagged = {}
    for pair in pairs:
        ours, theirs = test[int(pair["test_row"])]["duplicate_group"], train[int(pair["train_row"])]["duplicate_group"]
        flagged.setdefault(f"Listed as {pair['judgment']}", []).append(ours is not None and ours == theirs)
    listed = {int(pair["test_row"]) for pair in pairs}
    flagged["Not listed"] = ["leak" in image["flags"] for row, image in test.items() if row not in listed]
    rows = [[kind, len(found), sum(found), f"{sum(found) / len(found):.1%}"] for kind, found in flagged.items()]
    show(f"Leaks from {len(train):,} train images", [["Test images", "Count", "Found", "Share"], *rows])


if __name__ == "__main__":
    main()
