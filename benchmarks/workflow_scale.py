"""How the workflow grows with the data: workflow_scale.py [files] [parts] [photos] [row-group] [inspect]"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import pyarrow as pa
import pyarrow.parquet as pq
from datasets_for_benchmarks import photos
from harness import show, time_command

TRAINREADY = Path(sys.executable).with_name("trainready")


def run(data, results, target, *settings):
    return [TRAINREADY, "run", data, "--results", results, "--target", target, "--set", "encoder=none", *settings]


def files(folder, *settings):
    """A run with nothing to do."""
    table = pq.read_table(next(photos(13_000).glob("*.parquet")))
    commands = {}
    for count in (10, 1000):
        data = folder / f"{count}"
        data.mkdir()
        for index in range(count):
            pq.write_table(table[index * 4 : index * 4 + 4], data / f"train-{index:05d}-of-{count:05d}.parquet")
        commands[count] = run(data, folder / f"results-{count}", "convert", *settings)
    # The first round does the work. Taking turns spreads any drift over both.
    rounds = [[time_command(command, cwd=folder).seconds for command in commands.values()] for _ in range(8)][1:]
    rows = [
        {"files": count, "median s": statistics.median(seconds), "least": min(seconds), "most": max(seconds)}
        for count, seconds in zip(commands, zip(*rounds, strict=True), strict=True)
    ]
    show(f"Nothing to do: {rows[1]['median s'] / rows[0]['median s']:.2f} times as long with 1,000 files", rows)


def parts(folder):
    """The same where each file is a part, as large files are. Making the 2,000 artifacts takes minutes."""
    files(folder, "part_mb=0.001")


def many_photos(folder):
    rows, edits = [], []
    for count in (13_000, 130_000):
        results = folder / f"results-{count}"
        row = {"photos": count, "seconds": time_command(run(photos(count), results, "convert"), cwd=folder).seconds}
        for stage in ("scan", "audit", "select", "write_parquet", "check_parquet", "write_tfdata", "check_tfdata"):
            artifacts = [json.loads(path.read_text()) for path in (results / "stages" / stage).glob("*.json")]
            seconds, peak = sum(a["seconds"] for a in artifacts), max(a["peak_memory_mb"] for a in artifacts)
            row[stage] = f"{len(artifacts)} × {peak:.0f} MiB, {seconds:.0f} s"
        rows.append(row)
        edits.append({"photos": count} | _relabel_two(photos(count), results))
        shutil.rmtree(results)
    show(f"convert: {rows[1]['seconds'] / rows[0]['seconds']:.1f} times as long at ten times the photos", rows)
    show("convert again, with the first and the last unflagged image relabelled", edits)


def _relabel_two(data, results):
    """They have no flag. The duplicates of a relabelled image would be dropped as conflicts, from every file."""
    images = pq.read_table(results / "audit/images.parquet", columns=["id", "class", "flags"])
    images = images.filter([not flags for flags in images["flags"].to_pylist()])
    edits = results.with_suffix(".csv")
    classes = images["class"].unique().to_pylist()
    chosen = images.take([0, len(images) - 1]).to_pylist()
    lines = [f"{row['id']},relabel,{next(name for name in classes if name != row['class'])}" for row in chosen]
    edits.write_text("\n".join(["id,action,value", *lines]))
    patterns = {"scans": "stages/scan/*.parquet", "clean files": "clean/*/*.parquet", "shards": "tfdata/**/*.snapshot"}

    def written(pattern):
        return {(path, path.stat().st_ino, path.stat().st_mtime_ns) for path in results.glob(pattern)}

    before = {name: written(pattern) for name, pattern in patterns.items()}
    seconds = time_command(run(data, results, "convert", f"edits={edits}"), cwd=results.parent).seconds
    return {"seconds": seconds} | {
        f"{name} rewritten": f"{len(written(pattern) - before[name])} of {len(before[name])}"
        for name, pattern in patterns.items()
    }


def one_row_group(folder):
    """3 GB in one row group, as pyarrow writes it by default. The photos are padded to 1 MB, after their end marker."""
    path = _write_large_file(folder)
    process = psutil.Popen(
        run(path, folder / "results", "audit"), cwd=folder, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL
    )
    peak, started = 0, time.perf_counter()
    while process.poll() is None:
        try:
            peak = max(peak, sum(member.memory_info().rss for member in [process, *process.children(recursive=True)]))
        except psutil.NoSuchProcess:
            continue
        time.sleep(0.05)
    assert process.returncode == 0
    row = {"GB": path.stat().st_size / 1e9, "row groups": pq.read_metadata(path).num_row_groups}
    show(
        "One row group",
        [row | {"seconds": time.perf_counter() - started, "summed RSS of all processes, MB": peak / 1e6}],
    )


def inspect(folder):
    rows = []
    for name, source in (
        ("100-row groups", next(photos(13_000).glob("*00000-of*"))),
        ("3 GB groups", _write_large_file(folder)),
    ):
        data = folder / name
        data.mkdir()
        count = -(-(10**10) // source.stat().st_size)
        for index in range(count):
            shutil.copy(source, data / f"train-{index:05d}.parquet")
        os.sync()
        seconds = []
        for _ in range(3):
            for path in data.iterdir():
                with path.open("rb") as file:
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            seconds.append(time_command([TRAINREADY, "inspect", data]).seconds)
        size = count * source.stat().st_size / 1e9
        rows.append(
            {"layout": name, "files": count, "GB": size, "median s": statistics.median(seconds), "most": max(seconds)}
        )
        shutil.rmtree(data)
    show("trainready inspect, with the data out of the page cache", rows)


def _write_large_file(folder):
    path = folder / "large.parquet"
    cells = pq.read_table(next(photos(13_000).glob("*00000-of*")))["image"][:3000].to_pylist()
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    chunks = [
        pa.array(
            [{"bytes": cell["bytes"] + os.urandom(10**6 - len(cell["bytes"]))} for cell in cells[start : start + 1500]],
            kind,
        )
        for start in (0, 1500)
    ]
    pq.write_table(pa.table({"image": pa.chunked_array(chunks)}), path)
    return path


if __name__ == "__main__":
    benchmarks = {"files": files, "parts": parts, "photos": many_photos, "row-group": one_row_group, "inspect": inspect}
    for chosen in sys.argv[1:] or benchmarks:
        with tempfile.TemporaryDirectory() as scratch:
            benchmarks[chosen](Path(scratch))
