"""Counts the datasets with known answers that are read right, that stop, and that come out wrong.

    python benchmarks/reading_cases.py FOLDER... [--only NAME...] [--jobs N]

Each folder holds small datasets and an expected.json. A case that says what the copy must hold is converted with no
settings but its own, and the others are audited. A stop is right only where the case asks for one.
"""

import argparse
import io
import json
import re
import subprocess
import sys
import tempfile
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from harness import show
from PIL import Image

AUDITED = {"images", "status", "flags", "duplicate_groups", "refused", "or_refused", "columns"}
NO_ANSWERS = {"what", "data", "set", "stops", "or_stops", "refused", "or_refused"}


class Outcome:
    """One run. Each answer of expected.json has a method of its name, which says whether it holds."""

    def __init__(self, data, case, results, is_converted):
        self.results, self.is_converted = results, is_converted
        settings = {"formats": "parquet", "encoder": "none"} | case.get("set", {})
        command = [Path(sys.executable).with_name("trainready"), "run", data, "--results", results, "--cores", "1"]
        command += [
            "--target",
            "convert" if is_converted else "audit",
            "--set",
            *(f"{k}={v}" for k, v in settings.items()),
        ]
        done = subprocess.run(command, cwd=results.parent, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        self.said = done.stdout.lower()
        summary = results / "summary.json"
        self.summary = json.loads(summary.read_text()) if summary.exists() else {"findings": []}
        self.has_doubt = any(finding["stops"] for finding in self.summary["findings"])
        self.has_stopped = bool(done.returncode) and not (results / "clean").exists() and "traceback" not in self.said

    @cached_property
    def rows(self):
        files = sorted((self.results / "clean").glob("*/*.parquet"))
        return [row | {"_split": file.parent.name} for file in files for row in pq.read_table(file).to_pylist()]

    @cached_property
    def audit(self):
        return pq.read_table(self.results / "audit/images.parquet").to_pydict()

    @cached_property
    def class_names(self):
        manifest = self.results / "clean/manifest.json"
        return (json.loads(manifest.read_text()) if self.is_converted else self.summary)["classes"]

    def pixels(self, row):
        return np.asarray(Image.open(io.BytesIO(row["image"]["bytes"])).convert("L"))

    def targets(self):
        from trainready.torchdata import ParquetImageDataset

        dataset = ParquetImageDataset(self.results / "clean", annotations=True)
        return [dataset[index][1] for index in range(len(dataset))]

    def images(self, due):
        return {split: counts["images"] for split, counts in self.summary["splits"].items()} == due

    def status(self, due):
        return Counter(self.audit["status"]) == due

    def flags(self, due):
        counts = Counter(flag for flags in self.audit["flags"] for flag in flags)
        return {flag: counts[flag] for flag in due} == due

    def duplicate_groups(self, due):
        return len(set(self.audit["duplicate_group"]) - {None}) == due

    def mentions(self, words):
        return all(word.lower() in json.dumps(self.summary["findings"]).lower() for word in words)

    def columns(self, names):
        return set(names) <= self.rows[0].keys()

    def kept(self, due):
        return Counter(row["_split"] for row in self.rows) == due

    def classes(self, due):
        return self.class_names == due

    def class_count(self, due):
        return len(self.class_names) == due

    def labels(self, due):
        ids = [row["label"] for row in self.rows] if self.is_converted else self.audit["label"]
        return Counter(self.class_names[i] for i in ids if 0 <= i < len(self.class_names)) == due

    def boxes(self, due):
        names = self.summary["object_classes"]
        return Counter(names[i] for row in self.rows for i in (row["objects"] or {}).get("category", ())) == due

    def object_class_count(self, due):
        return len(self.summary["object_classes"]) == due

    def box(self, due):
        return all(np.allclose(row["objects"]["bbox"][0], due, atol=0.01) for row in self.rows)

    def loaded_box(self, due):
        return all(np.allclose(target["boxes"][0], due, atol=0.01) for target in self.targets())

    def background(self, due):
        return sum(not (row["objects"] or {}).get("bbox") for row in self.rows if row["_split"] == "train") == due

    def apart(self, pattern):
        splits = defaultdict(set)
        for row in self.rows:
            splits[re.search(pattern, row["id"])[1]].add(row["_split"])
        return max(map(len, splits.values())) == 1 < len({row["_split"] for row in self.rows})

    def levels(self, due):
        return min(len(np.unique(self.pixels(row))) for row in self.rows) >= due

    def one_corner_value(self, due):
        return len({int(target["mask"][0, 0]) for target in self.targets()}) == 1

    def never_passes(self, due):
        return "pass" not in (self.summary["verdict"], self.summary["repaired_verdict"])


def judge(folder, name, case, is_audited):
    """`right`, `stopped` or `wrong`, and why."""
    is_converted = not is_audited or bool(case.keys() & {"columns", "set"})
    with tempfile.TemporaryDirectory() as scratch:
        outcome = Outcome(folder / name / case.get("data", ""), case, Path(scratch, "results"), is_converted)
        due, allowed = case.get("stops") or case.get("refused"), case.get("or_stops") or case.get("or_refused")
        if outcome.has_stopped:
            is_explained = all(word.lower() in outcome.said for word in due or allowed or ())
            if due or case.get("never_passes"):
                return ("right", "") if is_explained else ("wrong", f"the message lacks {due}")
            return "stopped", "as the case allows" if allowed and is_explained else f"unasked: {outcome.said[-300:]}"
        if due:
            return "wrong", "it did not stop"
        try:
            failed = [key for key in case.keys() - NO_ANSWERS if not getattr(outcome, key)(case[key])]
        except Exception as error:
            return "wrong", f"{error!r}: {outcome.said[-300:]}"
        if failed:
            return "wrong", ", ".join(failed)
        return ("stopped", "audited right, with a doubt") if outcome.has_doubt else ("right", "")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folders", nargs="+", type=lambda path: Path(path).resolve())
    parser.add_argument("--only", nargs="+")
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    table = []
    for folder in arguments.folders:
        cases = json.loads((folder / "expected.json").read_text(encoding="utf-8"))
        is_audited = any(case.keys() & AUDITED for case in cases.values())
        names = [name for name in cases if name in (arguments.only or cases)]
        with ThreadPoolExecutor(arguments.jobs) as pool:
            futures = [pool.submit(judge, folder, name, cases[name], is_audited) for name in names]
            for name, future in zip(names, futures, strict=True):
                if future.result()[0] != "right":
                    print(f"{folder.name}/{name}: {': '.join(future.result())}", flush=True)
        counts = Counter(future.result()[0] for future in futures)
        table.append({"cases": folder.name, **{verdict: counts[verdict] for verdict in ("right", "stopped", "wrong")}})
    show("Datasets with known answers", table)


if __name__ == "__main__":
    main()
