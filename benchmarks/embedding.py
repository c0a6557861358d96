"""The `embed` stage against the bare encoder, and what the encoder's input size buys: embedding.py speed | sizes

The bare encoder is transformers' model on tensors that are ready, in the fastest of two precisions and two batch
sizes. It reads and decodes nothing. Both are whole processes on every core, and take turns.
"""

import os
import shutil
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from datasets_for_benchmarks import grocery, photos
from harness import show, time_command

from trainready._stages.semantic import weights

ROOT = Path(__file__).resolve().parents[1]
CORES = len(os.sched_getaffinity(0))
IMAGES, SIDE, TURNS = 2000, 112, 3


def bare(answer, images, *choices):
    """Writes the seconds of the forward passes alone, and the fastest choice. A choice is PRECISION,BATCH."""
    import torch
    from transformers import AutoModel

    timed = []
    for choice in choices:
        precision, size = choice.split(",")
        model = AutoModel.from_pretrained(weights.local_folder("auto"), dtype=getattr(torch, precision))
        # Otherwise the positions would be interpolated again for every batch.
        stored = model.embeddings.position_embeddings
        stored.data = stored.data[:, : 1 + (SIDE // model.config.patch_size) ** 2].clone()
        batch, started = torch.randn(int(size), 3, SIDE, SIDE, dtype=model.dtype), time.perf_counter()
        with torch.inference_mode():
            for start in range(0, int(images), len(batch)):
                model(batch[: int(images) - start])
        timed.append((time.perf_counter() - started, choice))
    Path(answer).write_text(" ".join(map(str, min(timed))))


def speed():
    from trainready._engine.run import Run

    with tempfile.TemporaryDirectory() as scratch:
        answer, results = Path(scratch, "answer"), Path(scratch, "results")
        workflow = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", CORES, "semantic"]
        time_command([*workflow, "--config", f"data={photos(IMAGES)}"], cwd=scratch)
        peer = [sys.executable, __file__, "bare", answer]
        time_command([*peer, 192, *(f"{kind},{size}" for kind in ("float32", "bfloat16") for size in (16, 64))])
        choice, run, turns = answer.read_text().split()[1], Run(results), []
        job = [sys.executable, ROOT / "scripts/job.py"]
        for _ in range(TURNS):
            shutil.rmtree(run.layout.cache("embed"))
            jobs = ([*job, run.layout.artifact("embed", part.name), CORES, os.getpid()] for part in run.plan.parts)
            ours = sum(time_command(each).seconds for each in jobs)
            whole = time_command([*peer, IMAGES, choice]).seconds
            turns.append((ours, whole, ours / whole, ours / float(answer.read_text().split()[0])))
    names = ("embed, s", "Bare encoder, s", "Ratio", "Over the forward passes alone")
    rows = [[name, statistics.median(each), min(each), max(each)] for name, *each in zip(names, *turns, strict=True)]
    show(f"{IMAGES:,} photos on {CORES} cores; the bare encoder as {choice}", [["", "Median", "Least", "Most"], *rows])


def sizes():
    """How often the nearest class mean is right, with the means from one half of a sample and the other half judged."""
    from trainready._stages.semantic.embed import squashed
    from trainready._stages.semantic.encoder import from_folder

    files = {"Grocery": sorted(grocery().glob("*.parquet"))}
    if (cifar := ROOT.parent / "shared/data/cifar-slice/data/test.parquet").is_file():
        files["CIFAR-10"] = [cifar]
    samples = {}
    for name, paths in files.items():
        rows = [list(row.values())[:2] for path in paths for row in pq.read_table(path).to_pylist()]
        samples[name] = [rows[index] for index in np.random.default_rng(0).permutation(len(rows))[:1000]]
    table = []
    for side in (70, 112, 154, 224):
        encoder, row, seconds = from_folder("auto", weights.local_folder("auto"), side), {"Side": side}, 0
        encoder.place("cpu")
        for name, sample in samples.items():
            images = np.stack([squashed(cell["bytes"], side, 10**8) for cell, _ in sample])
            batches, started = np.array_split(images, len(images) // encoder.batch_size), time.perf_counter()
            vectors = np.concatenate([encoder(batch) for batch in batches]).astype(np.float32)
            seconds += time.perf_counter() - started
            labels, is_even = np.array([label for _, label in sample]), np.arange(len(sample)) % 2 == 0
            right = sum(_right(vectors, labels, half) for half in (is_even, ~is_even))
            row[name] = f"{right / len(sample):.1%}"
        table.append(row | {"Images a second": round(sum(map(len, samples.values())) / seconds)})
    show("The accuracy of the nearest class mean, by the encoder's input size", table)


def _right(vectors, labels, is_known):
    classes = np.unique(labels[is_known])
    means = np.stack([vectors[is_known & (labels == each)].mean(axis=0) for each in classes])
    means /= np.linalg.norm(means, axis=1, keepdims=True)
    return int((classes[(vectors[~is_known] @ means.T).argmax(axis=1)] == labels[~is_known]).sum())


if __name__ == "__main__":
    weights.download("auto")
    {"speed": speed, "sizes": sizes, "bare": bare}[sys.argv[1]](*sys.argv[2:])
