"""The whole `audit` target on the same photos as parquet, as tar shards and as a zip.

    python benchmarks/containers.py [--photos 8000] [--repeats 3] [--forms tar zip tfrecord arrow tar.gz]

The forms take turns. Every run starts from an empty results folder and an empty cache, so it includes the indexing.
The shards are written by the `webdataset` library, and the zip is deflated, as `zip -r` makes it.
"""

import argparse
import os
import statistics
import sys
import tempfile
import zipfile
from pathlib import Path

import datasets_for_benchmarks as data
import pyarrow as pa
import pyarrow.parquet as pq
from harness import show, time_command

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))


def rows(shard):
    for batch in pq.ParquetFile(shard).iter_batches(100):
        for row in batch.to_pylist():
            yield row["image"]["bytes"], row["label"]


def write_tars(shards, folder, extension="tar"):
    import webdataset

    for index, shard in enumerate(shards):
        with webdataset.TarWriter(str(folder / f"train-{index:06d}.{extension}")) as writer:
            for row, (image, label) in enumerate(rows(shard)):
                writer.write({"__key__": f"{index:03d}{row:06d}", "jpg": image, "cls": label})


def write_zip(shards, folder):
    with zipfile.ZipFile(folder / "photos.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for index, shard in enumerate(shards):
            for row, (image, label) in enumerate(rows(shard)):
                archive.writestr(f"train/class_{label:02d}/{index:03d}{row:06d}.jpg", image)


def write_tfrecords(shards, folder):
    sys.path.append(str(ROOT / "tests"))
    from container_builders import example_records

    for shard in shards:
        examples = ({"image/encoded": image, "image/class/label": label} for image, label in rows(shard))
        (folder / f"{shard.stem}.tfrecord").write_bytes(example_records(examples))


def write_arrow(shards, folder):
    for shard in shards:
        table = pq.read_table(shard)
        with pa.ipc.new_stream(str(folder / f"{shard.stem}.arrow"), table.schema) as writer:
            writer.write_table(table, max_chunksize=100)


WRITERS = {
    "tar": write_tars,
    "zip": write_zip,
    "tfrecord": write_tfrecords,
    "arrow": write_arrow,
    "tar.gz": lambda shards, folder: write_tars(shards, folder, "tar.gz"),
}


def audit(folder):
    """A first run, and then a launch with nothing to do."""
    with tempfile.TemporaryDirectory() as scratch:
        command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", CORES, "audit"]
        command += ["--config", f"data={folder}", f"results={scratch}/results"]
        options = {"cwd": scratch, "env": os.environ | {"TRAINREADY_CACHE": f"{scratch}/cache"}}
        return time_command(command, **options), time_command(command, **options)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--photos", type=int, default=8000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--forms", nargs="+", choices=list(WRITERS), default=["tar", "zip"])
    arguments = parser.parse_args()
    folders = {"parquet": data.photos(arguments.photos)}
    with tempfile.TemporaryDirectory() as scratch:
        for form in arguments.forms:
            folders[form] = Path(scratch) / form
            folders[form].mkdir()
            WRITERS[form](sorted(folders["parquet"].glob("*.parquet")), folders[form])
        runs = {form: [] for form in folders}
        for _ in range(arguments.repeats):
            for form, folder in folders.items():
                runs[form].append(audit(folder))

    def median(form, figure, run=0):
        return statistics.median(getattr(pair[run], figure) for pair in runs[form])

    table = [
        {
            "Form": form,
            "Seconds": median(form, "seconds"),
            "Times parquet's": median(form, "seconds") / median("parquet", "seconds"),
            "CPU seconds": median(form, "cpu_seconds"),
            "Times parquet's CPU": median(form, "cpu_seconds") / median("parquet", "cpu_seconds"),
            "Nothing to do, seconds": median(form, "seconds", 1),
        }
        for form in folders
    ]
    show(f"The audit of {arguments.photos:,} photos on {CORES} cores: medians of {arguments.repeats}", table)


if __name__ == "__main__":
    main()
