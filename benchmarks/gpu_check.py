"""Runs every GPU path of trainready, and prints each prediction beside what was measured.

    python benchmarks/gpu_check.py [--data DATA] [--model resnet50] [--batch-size 128] [--quick]

It needs neither Snakemake nor TensorFlow, and exits with 1 if a path fails or gives wrong pixels. Without --data it
loads the demo's drawings, which decode faster than photos. Without a GPU the same code runs on the CPU, which tests
this script and says nothing of a GPU.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import traceback
from pathlib import Path

import numpy as np
import psutil
import torch
from harness import show

from trainready._models.kept_rows import KeptSplit, write_kept_rows
from trainready._models.spec import TrainingSpec
from trainready._settings import Settings
from trainready._sources.opening import open_dataset
from trainready._sources.rows.index import RowIndex
from trainready._stages.batching.from_disk import read_batch
from trainready._stages.batching.scripts import python_script
from trainready._stages.batching.stopwatch import Queue, time_stream
from trainready._stages.batching.time_device import checked_stream, strategies
from trainready._stages.batching.time_model import StepRecipe, time_steps
from trainready._stages.batching.time_training import train_briefly
from trainready._stages.batching.torch_loaders import Loaders
from trainready._stages.demo.demo import write_demo
from trainready._stages.memory import model_memory, prediction
from trainready._stages.memory.loader_memory import Trial, measure_loaders
from trainready._stages.memory.result import LoaderCosts, LoaderSetting
from trainready._stages.memory.watching import Workload
from trainready._system.device import find_device
from trainready._system.machine import usable_cores
from trainready._system.nvidia import query_gpus
from trainready.torchdata import ImageLoader

MIB = 2**20
SAMPLE = 1000


class Check:
    """Each method yields rows of what was checked, its prediction and its measurement."""

    def __init__(self, arguments, folder):
        self.others, self.folder = query_gpus(), folder
        self.device, note, findings = find_device(arguments.device)
        print(*filter(None, [note]), *(f"{each.message} {each.remedy}" for each in findings), sep="\n")
        self.seconds, self.size = (0.2, 32) if arguments.quick else (10, 224)
        self.batch_size = 4 if arguments.quick else arguments.batch_size
        self.data = arguments.data or folder / "demo"
        if not arguments.data:
            write_demo(self.data)
        dataset = open_dataset(self.data)
        every = RowIndex(dataset, dataset.train_split, None, folder)
        self.valid = [row for row in range(min(len(every), 16 if arguments.quick else SAMPLE)) if decodes(every, row)]
        # Repeated, so that an epoch is long enough to fill every queue.
        positions = np.resize(self.valid, 200 * self.batch_size)
        self.spec = TrainingSpec("classification", max(len(every.classes), 2), self.size, self.batch_size)
        self.loaders = Loaders(every.subset(positions), "random_crop", self.spec, 0)
        self.workload = Workload(dataset, dataset.train_split, positions, folder, self.spec)
        self.costs = LoaderCosts(images=len(positions), image_size=self.size)
        self.recipe = StepRecipe(arguments.model, self.spec, "adamw", arguments.precision, arguments.device)
        self.workers = 1 if arguments.quick else min(max(usable_cores() - 1, 1), 16)
        self.timed = None

    def setting(self, loader):
        return LoaderSetting(loader=loader, batch_size=self.batch_size, num_workers=self.workers)

    def step_memory(self):
        settings = Settings(model=self.recipe.model, precision=self.recipe.precision)
        result = model_memory.trace_model(settings, self.spec)
        if self.device.type == "cpu":
            # The CPU has no allocator to ask, so the process's growth stands in.
            idle, result.device_memory_mb = psutil.Process().memory_info().rss, psutil.virtual_memory().total / MIB
            model_memory._held_mb = lambda device: 2 * ((psutil.Process().memory_info().rss - idle) / MIB,)
        else:
            model_memory.describe_gpu(result, self.device)
        step = model_memory.measure_step(result, self.device, self.others)
        yield (
            f"Step at batch {step.batch_size}: tensors, MiB",
            result.step.peak_mb_at(step.batch_size),
            step.allocated_mb,
        )
        if self.device.type == "cuda":
            yield "Step: CUDA's context, MiB", prediction.CUDA_CONTEXT_MB, step.context_mb
            yield "Step: all GPU memory, MiB", prediction.predict_device(result.step, step.batch_size), step.total_mb
            yield "Step: RAM of CUDA's runtime, MiB", prediction.CUDA_HOST_MB, step.host_mb

    def loader_memory(self):
        trials = [Trial(self.setting("image_loader"))]
        for run in measure_loaders(self.workload, self.costs, trials, prediction.room_for_process(), 1)[1]:
            assert run.status == "measured", run.reason
            if run.on_gpu:
                yield "ImageLoader delivering to the GPU: RAM, MiB", run.predicted_mb, run.peak_mb
            else:
                yield "ImageLoader alone: RAM, MiB", None, run.peak_mb

    def training(self):
        self.timed = time_steps(self.recipe, self.batch_size, self.seconds)
        self.batch_size, model_rate = self.timed.step.batch_size, self.timed.step.rate.median
        yield f"Step alone ({', '.join(self.timed.tuning.names) or 'untuned'}): images/s", None, model_rate
        for name in ("image_loader", "dataloader"):
            setting, before = self.setting(name), self.pinned_mb()
            subject = self.loaders.subject(setting)
            alone = time_stream(subject.stream(read_batch), self.seconds, subject.queue).median
            both = train_briefly(self.recipe, self.loaders, setting, False, subject.images, 2 * self.seconds)
            yield f"{setting.title}: images/s alone", None, alone
            yield "  feeding the model: images/s", min(alone, model_rate), both.rate.median
            yield "  waiting, % of the time", 100 * max(1 - alone / model_rate, 0), 100 * both.waiting_share
            if self.device.type == "cuda":
                made_there = prediction.batches_held(self.costs, setting).total_mb * (name == "image_loader")
                yield "  pinned, MiB", prediction.pinned_mb(self.costs, setting) + made_there, self.pinned_mb() - before

    def pinned_mb(self):
        is_cuda = self.device.type == "cuda"
        return torch.cuda.host_memory_stats().get("allocated_bytes.current", 0) / MIB if is_cuda else 0

    def delivery(self):
        rows, options = self.loaders.sample(20 * self.batch_size).rows, {"image_size": self.size, "random_crop": True}
        # All are kept before any is compared, so that a buffer which is used again too soon shows.
        delivered = list(ImageLoader(rows, batch_size=self.batch_size, device=self.device, **options))
        for moved, plain in zip(delivered, ImageLoader(rows, batch_size=self.batch_size, **options), strict=True):
            assert all(torch.equal(one.cpu(), other) for one, other in zip(moved, plain, strict=True)), "wrong pixels"
        yield "ImageLoader's batches that equal the CPU's", len(delivered), len(delivered)
        images = torch.cat([images for images, _ in delivered[:8]])
        for blank in strategies(self.device, 3):
            rate = time_stream(checked_stream(blank, images, self.batch_size), self.seconds / 10, Queue())
            yield f"{blank.strategy}, {blank.n_distractors} distractors: samples/s", None, rate.median

    def training_job(self):
        rows, split = self.loaders.rows.subset(range(len(self.valid))), self.workload.split
        labelled = np.flatnonzero(rows.labels >= 0)
        whole = RowIndex(self.workload.dataset, split, None, self.folder)
        kept = KeptSplit(split, whole.stamp, np.array(self.valid)[labelled], rows.labels[labelled])
        with (self.folder / "kept.npz").open("wb") as file:
            write_kept_rows(file, str(self.data), {}, {}, rows.classes, {"train": kept, "validation": kept})
        constants = {"DATA": file.name, "MODEL": self.recipe.model, "IMAGE_SIZE": self.size, "EPOCHS": 1}
        constants |= {"BATCH_SIZE": self.batch_size, "NUM_WORKERS": self.workers, "PRECISION": self.recipe.precision}
        constants |= {"GPU_TUNING": self.timed.gpu_tuning, "FIND_UNUSED_PARAMETERS": self.timed.has_unused_parameters}
        gpus = torch.cuda.device_count() if self.device.type == "cuda" else 1
        torchrun = ["-m", "torch.distributed.run", "--master-addr=127.0.0.1", f"--nproc-per-node={gpus}"] * (gpus > 1)
        for name in ("image_loader", "dataloader")[: 1 if self.device.type == "cpu" else 2]:
            script = self.folder / "train.py"
            script.write_text(python_script("train.py", constants | {"LOADER": name}), encoding="utf-8")
            command = [sys.executable, *torchrun, script, "--from-scratch", f"--output={self.folder / name}"]
            printed = subprocess.check_output(command, text=True)
            counted = int(re.search(r"on ([\d,]+) images", printed)[1].replace(",", ""))
            assert counted == len(labelled), f"{counted} images were validated, of {len(labelled)}"
            yield f"train.py, {name}, {gpus} processes: images validated", len(labelled), counted


def decodes(rows, position):
    try:
        rows.pixels(position)
    except Exception:
        return False
    return True


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path)
    parser.add_argument("--model", default="resnet50")
    parser.add_argument("--batch-size", type=int, default=128)
    parser.add_argument("--precision", choices=("float32", "bfloat16"), default="float32")
    parser.add_argument("--device", choices=("auto", "cuda", "mps", "cpu"), default="auto")
    parser.add_argument("--quick", action="store_true", help="a smoke test")
    rows, failures = [("Check", "Predicted", "Measured", "Error")], 0
    with tempfile.TemporaryDirectory() as folder:
        check = Check(parser.parse_args(), Path(folder))
        for part in (check.step_memory, check.loader_memory, check.training, check.delivery, check.training_job):
            try:
                for what, predicted, measured in part():
                    error = f"{predicted / measured - 1:+.0%}" if predicted and measured else ""
                    rows.append((what, "" if predicted is None else f"{predicted:,.0f}", f"{measured:,.0f}", error))
            except Exception as error:
                traceback.print_exc()
                rows.append((part.__name__, "", f"FAILED: {type(error).__name__}", ""))
                failures += 1
    titles = {"cpu": "the CPU, which says nothing of a GPU", "mps": "Apple's GPU"}
    show(f"On {titles.get(check.device.type) or torch.cuda.get_device_name()}; PyTorch {torch.__version__}", rows)
    return int(failures > 0)


if __name__ == "__main__":
    sys.exit(main())
