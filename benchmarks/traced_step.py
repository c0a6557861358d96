"""The predicted memory of the training job's step against the peak of the real CPU allocator, at another batch size.

    python benchmarks/traced_step.py [--quick] [--only WORD]

The prediction is the `model_memory` stage's. The real steps are the job's own, in a fresh process under PyTorch's
profiler, with no tracer about. The process's growth in private memory is shown beside what `host_memory_mb` allows for
the model when training on the CPU.
"""

import argparse
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import accumulate
from pathlib import Path

import psutil
import torch
from harness import show

from trainready._models.spec import TrainingSpec
from trainready._models.step import random_batch
from trainready._settings import Settings
from trainready._stages.memory.model_memory import trace_model
from trainready._stages.memory.prediction import CPU_HEAP_SLACK, HEADROOM
from trainready.training import TrainingStep, build_model

MIB = 2**20
CLASSIFIER = TrainingSpec("classification", 1000, 224, 32)
DETECTOR = TrainingSpec("detection", 20, 256, 8, most_objects=30)
SEGMENTER = TrainingSpec("segmentation", 21, 160, 2)
CASES = [
    # The model, what it is sized for, and the batch and optimiser that really run.
    ("resnet18", CLASSIFIER, 8, "adamw"),
    ("mobilenet_v3_small", CLASSIFIER, 16, "sgd"),
    ("vit_b_32", CLASSIFIER, 8, "adamw"),
    ("fasterrcnn_resnet50_fpn", DETECTOR, 6, "adamw"),
    ("facebook/detr-resnet-50", DETECTOR, 8, "adamw"),
    ("rt_detr", DETECTOR, 6, "adamw"),
    ("deeplabv3_resnet50", SEGMENTER, 7, "adamw"),
]


def real_steps(name, spec, optimizer):
    """The allocator's peak over two steps, and the process's growth, in MiB."""
    idle = psutil.Process().memory_info()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profiler:
        model = build_model(name, spec.task, spec.classes, spec.image_size, "placeholder")
        step = TrainingStep(model, optimizer)
        # The first step only makes the optimiser's state.
        for batch_size in (2, spec.batch_size):
            step(*random_batch(model, batch_size, spec.image_size, spec.most_objects))
        libraries = psutil.Process().memory_info().shared - idle.shared
        growth = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - idle.rss - libraries
    events = [event for event in profiler.profiler.kineto_results.events() if event.name() == "[memory]"]
    return max(accumulate(event.nbytes() for event in sorted(events, key=lambda e: e.start_ns()))) / MIB, growth / MIB


def compare(name, spec, batch_size, optimizer, folder):
    model = name
    if name == "rt_detr":
        # The library's default configuration, which is RT-DETR with a ResNet-50.
        Path(model := folder, "config.json").write_text('{"model_type": "rt_detr"}')
    sized = trace_model(Settings(model=model, optimizer=optimizer), spec)
    assert sized.step, sized.reason
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        real, growth = pool.submit(real_steps, model, replace(spec, batch_size=batch_size), optimizer).result()
    predicted, run_at = sized.step.peak_mb_at(batch_size), sized.step.real_batches
    print(f"{name}: {predicted:.0f} MiB predicted, {real:.0f} MiB measured", flush=True)
    return {
        "Model": name,
        "Pixels": spec.image_size,
        "Sized by": f"runs at {run_at[0]} and {run_at[1]}"
        if run_at
        else f"a trace at {spec.batch_size} and twice that",
        "Checked at": f"{batch_size}, {optimizer}",
        "Predicted MiB": round(predicted),
        "Allocator MiB": round(real),
        "Error": f"{predicted / real - 1:+.1%}",
        "Process grew MiB": round(growth),
        "Allowed MiB": round(predicted * CPU_HEAP_SLACK * (1 + HEADROOM)),
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only the first model")
    parser.add_argument(
        "--only", nargs="+", default=[""], metavar="WORD", help="the models with such a word in their name"
    )
    arguments = parser.parse_args()
    cases = [
        case for case in CASES[: 1 if arguments.quick else None] if any(word in case[0] for word in arguments.only)
    ]
    with tempfile.TemporaryDirectory() as folder:
        show("A training step in float32", [compare(*case, folder) for case in cases])
