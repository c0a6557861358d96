"""What loose images cost before any is read: loose_files.py launch [OTHER_CHECKOUT] | join"""

import hashlib
import os
import re
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from harness import show

from trainready._settings.source import SourceSettings
from trainready._sources.listing import Entry, Listing
from trainready._sources.model import Location
from trainready._sources.openers.loose_images import open_loose_images

PROJECT = Path(__file__).resolve().parents[1]
FEW, MANY = 200, 200_000


def launch(folder, *others):
    """The peak memory of Snakemake's own process, and the stored plan, for each file past the first 200."""
    for count in (FEW, MANY):
        for index in range(count):
            name = f"n{index % 200:08d}"
            path = (
                folder
                / f"{count}/{'val' if index % 2000 >= 1800 else 'train'}/{name}/{name}_{index * 7919 % 10**6}.JPEG"
            )
            path.parent.mkdir(parents=True, exist_ok=True)
            with path.open("wb") as file:
                # Sparse, and as large as photos are.
                file.truncate(20_000 + index * 7919 % 200_000)
    rows = []
    for number, checkout in enumerate([*map(Path, others), PROJECT]):
        few, many = (_launch(checkout.resolve(), folder / str(n), folder / f"run-{number}-{n}") for n in (FEW, MANY))
        memory, plan = ((after - before) / (MANY - FEW) for before, after in zip(few, many, strict=True))
        rows.append(
            {"checkout": checkout, "peak MB at 200": few[0] / 1e6, "peak MB": many[0] / 1e6}
            | {"memory, B a file": memory, "plan, B a file": plan}
        )
    show(f"Launching `inspect` on {MANY:,} loose files", rows)


def _launch(checkout, data, folder):
    folder.mkdir()
    command = ["snakemake", "inspect", "-s", checkout / "Snakefile", "--cores", "1", "--config", f"data={data}"]
    environment = os.environ | {"PYTHONPATH": str(checkout / "src")}
    with open(folder / "log", "wb") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", *command], cwd=folder, env=environment, stdout=log, stderr=log
        )
    peak = 0
    while process.poll() is None:
        with suppress(OSError, TypeError):
            peak = int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) * 1024
        time.sleep(0.05)
    assert process.returncode == 0, (folder / "log").read_text()[-3000:]
    state = folder / "results/.trainready"
    return peak, sum(path.stat().st_size for path in [state / "dataset.json", *(state / "parts").iterdir()])


def join(folder):
    """Opening a listing of images with a CSV that labels them, in another order. The images are never opened."""
    rows = []
    for count in (10_000, 100_000, 1_000_000):
        stems = [hashlib.sha256(str(index).encode()).hexdigest()[:16] for index in range(count)]
        table = folder / "train.csv"
        table.write_text("id,label,age\n" + "".join(f"{s},c{n % 100},{n % 90}\n" for n, s in enumerate(stems)))
        listing = Listing(folder, is_whole_folder=True)
        listing.add(Entry(table.name, table.stat().st_size, 1))
        for stem in stems:
            listing.add(Entry(f"train/{stem}.jpg", 1000, 1))
        listing.finish()
        started = time.process_time()
        found = open_loose_images(listing, Location(str(folder), None, 1), SourceSettings())
        seconds = time.process_time() - started
        assert not found.notes and found.files.table["label"].null_count == 0
        rows.append({"rows": f"{count:,}", "CPU seconds": seconds, "µs a row": seconds / count * 1e6})
    show("Joining a table to loose images", rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        {"launch": launch, "join": join}[sys.argv[1]](Path(scratch), *sys.argv[2:])
