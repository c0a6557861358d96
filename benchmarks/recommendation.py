"""A fresh run of the recommended PyTorch text against the best rate in the batching stage's grid.

python benchmarks/recommendation.py [--quick]

The text runs in a new process under a plain loop, which shares no code with the stage's stopwatch.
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

from trainready._engine.run import Run
from trainready._stages.batching.result import LoadersResult, RecommendResult

STAGE_RUNNER = Path(__file__).resolve().parents[1] / "tests" / "stage_runner.py"

FRESH_RUN = """
import json, sys, time

names = {"__name__": "pasted"}
exec(sys.stdin.read(), names)
rates = []
for repeat in range(6):
    started, images = time.perf_counter(), 0
    while time.perf_counter() - started < float(sys.argv[1]):
        for batch, _ in names["loader"]:
            batch.cpu().numpy().max()
            images += len(batch)
    rates.append(images / (time.perf_counter() - started))
print(json.dumps(rates[1:]))
"""


def compare(name, data, results, seconds, **settings):
    assignments = [f"{key}={value}" for key, value in settings.items()]
    time_command([sys.executable, STAGE_RUNNER, data, results, "recommend", *assignments])
    run = Run(results)
    advice = run.result("recommend", RecommendResult)
    timings = [each for each in run.result("time_loaders", LoadersResult).timings if each.warm and each.equivalent]
    best = max(each.warm.median for each in timings if each.setting.batch_size == advice.recommended.batch_size)
    command = [sys.executable, "-c", FRESH_RUN, str(seconds)]
    rates = json.loads(subprocess.check_output(command, input=advice.pytorch_text, text=True))
    fresh = statistics.median(rates)
    return {
        "data": f"{name}, {settings['transform']}",
        "recommended": advice.recommended.title,
        "fresh images/s": f"{fresh:,.0f} ({min(rates):,.0f} to {max(rates):,.0f})",
        "best in the grid": f"{best:,.0f}",
        "fresh / best": fresh / best,
        "best at any batch size": f"{max(each.warm.median for each in timings):,.0f}",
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
    common = {"formats": "parquet", "batching_seconds": 5 if quick else 60}
    with tempfile.TemporaryDirectory() as folder:
        rows = [
            compare(name, data(), Path(folder, name), 0.2 if quick else 1, **common, **settings)
            for name, data, settings in cases[: 1 if quick else None]
        ]
    show("The recommended setting, run afresh (images a second, warm)", rows)


if __name__ == "__main__":
    main()
