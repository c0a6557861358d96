"""The job's loader at the recommended setting against every other setting near the grid's best, in turns.

python benchmarks/recommendation.py [--quick]

The loaders run in a new process under a plain loop, which shares no code with the stage's stopwatch.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from datasets_for_benchmarks import fashion_mnist, grocery
from harness import show, time_command

from trainready._engine.job import Job
from trainready._stages.batching.result import LoadersResult, RecommendResult
from trainready._stages.catalog import STAGES

STAGE_RUNNER = Path(__file__).resolve().parents[1] / "tests" / "stage_runner.py"

OTHERS = 3
FRESH_RUN = """
import json, sys, time
from trainready.training import TrainingData

data, cache, settings = json.load(sys.stdin)
loaders = [TrainingData(*data).loader("train", True, *setting, cache=cache) for setting in settings]
rates = [[] for _ in loaders]
for repeat in range(7):
    for loader, own in list(zip(loaders, rates))[:: -1 if repeat % 2 else 1]:
        started, images = time.perf_counter(), 0
        while time.perf_counter() - started < float(sys.argv[1]):
            for batch, _ in loader:
                batch.cpu().numpy().max()
                images += len(batch)
        own.append(images / (time.perf_counter() - started))
print(json.dumps([own[1:] for own in rates]))
"""


def compare(name, data, results, seconds, **settings):
    assignments = [f"{key}={value}" for key, value in settings.items()]
    time_command([sys.executable, STAGE_RUNNER, data, results, "recommend", *assignments])
    job = Job(results, STAGES["recommend"], None, 1)
    advice, timed = job.result("recommend", RecommendResult), job.result("time_loaders", LoadersResult)
    chosen, data = advice.recommended, (str(job.layout.clean), "classification", timed.spec.image_size, timed.transform)
    grid = [t for t in timed.timings if t.warm and t.equivalent and t.setting.batch_size == chosen.batch_size]
    others = [t.setting for t in sorted(grid, key=lambda t: -t.warm.median) if t.setting.name != chosen.name][:OTHERS]
    loading = [(each.loader, each.batch_size, each.num_workers, each.prefetch_factor) for each in (chosen, *others)]
    request = json.dumps([data, str(results / "job/cache"), loading])
    command = [sys.executable, "-c", FRESH_RUN, str(seconds)]
    ours, *theirs = json.loads(subprocess.check_output(command, input=request, text=True))
    ratios = [statistics.median(one / other for one, other in zip(ours, rates, strict=True)) for rates in theirs]
    return {
        "data": f"{name}, {settings['transform']}",
        "recommended": chosen.title,
        "reported images/s": f"{advice.rate.median:,.0f}",
        "fresh images/s": f"{statistics.median(ours):,.0f} ({min(ours):,.0f} to {max(ours):,.0f})",
        "strongest other": others[ratios.index(min(ratios))].title,
        "recommended / that, in turns": min(ratios),
        "said to be too noisy": any("too noisy" in note for note in advice.notes),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    quick = parser.parse_args().quick
    cases = [
        ("grocery", grocery, {"transform": "center_crop"}),
        ("grocery", grocery, {"transform": "random_crop"}),
        ("Fashion-MNIST", fashion_mnist, {"transform": "center_crop", "image_size": 28, "batch_size": 256}),
    ]
    common = {"formats": "parquet", "batching_seconds": 5 if quick else 40}
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            compare(name, data(), Path(folder, name), 0.2 if quick else 1, **common, **settings)
            for name, data, settings in cases[: 1 if quick else None]
        ]
    show("The recommended setting, run afresh (images a second, warm)", rows)


if __name__ == "__main__":
    main()
