"""Fine-tunes a pretrained model, evaluates it after each epoch, and keeps the best and the last checkpoint.

    python train.py                          on one GPU, or the CPU
    torchrun --nproc-per-node 4 train.py     on several GPUs
    sbatch train.sbatch                      on SLURM

If it is stopped, the same command goes on from the last checkpoint. trainready wrote this script, and it is yours to
edit: a script that you have changed is never replaced.
"""

import argparse
import hashlib
import math
import os
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist

from trainready import TrainreadyError
from trainready.training import TrainingData, TrainingStep, Tuning, batches_from, build_model, evaluate, process_device

# The data
DATA = "results/clean"
TASK: Any = "classification"
TRAIN_SPLIT = "train"
VALIDATION_SPLIT: str | None = "validation"
FOLD: int | None = None
MASK_VALUES: tuple[int, ...] = ()  # For segmentation: each class's value in the masks. Other values are ignored.
IMAGE_SIZE = 224
TRANSFORM = "random_crop"  # Or "center_crop" for no augmentation, or a transform of your own with "dataloader".

# The loader, as it was timed
LOADER = "image_loader"
BATCH_SIZE = 32  # For each GPU.
NUM_WORKERS = 2
PREFETCH_FACTOR: int | None = 2
CACHE: str | None = None

# The model and its step, as they were measured
MODEL = "resnet18"
NUM_CLASSES: int | None = None  # The data's, unless this is more.
OPTIMIZER = "adamw"
PRECISION = "float32"
GPU_TUNING = Tuning(tf32=True, cudnn_benchmark=True, channels_last=True, fused_optimizer=True)
FIND_UNUSED_PARAMETERS = False

# The schedule
EPOCHS = 10
LEARNING_RATE = 3e-4  # Of the pretrained weights. A new head gets ten times as much.
WARM_UP = 0.1  # The share of the steps over which the rate rises. It then falls along a cosine.
SEED = 0
CHECKPOINT_SECONDS = 300


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=EPOCHS)
    parser.add_argument("--learning-rate", type=float, default=LEARNING_RATE)
    parser.add_argument("--fold", type=int, default=FOLD, help="validate on this fold of train, and train on the rest")
    parser.add_argument("--output", type=Path, help="the checkpoints' folder; checkpoints/ beside this script if unset")
    parser.add_argument("--from-scratch", action="store_true", help="start from random weights")
    parser.add_argument("--download", action="store_true", help="only fetch the weights, for nodes with no network")
    return parser.parse_args()


def start_process() -> tuple[int, int, torch.device]:
    """There is one process for each GPU, started by torchrun or srun. Returns its rank, their number and its device."""
    rank = int(os.environ.get("RANK", os.environ.get("SLURM_PROCID", 0)))
    processes = int(os.environ.get("WORLD_SIZE", os.environ.get("SLURM_STEP_NUM_TASKS", 1)))
    device = process_device()
    if processes > 1:
        dist.init_process_group("nccl" if device.type == "cuda" else "gloo", rank=rank, world_size=processes)
    return (rank if processes > 1 else 0), processes, device


def rate_factor(done: int, total: int) -> float:
    rising = max(round(WARM_UP * total), 1)
    if done < rising:
        return (done + 1) / rising
    return (1 + math.cos(math.pi * (done - rising) / total / (1 - WARM_UP))) / 2


def data_checksum() -> str:
    path = Path(DATA)
    return hashlib.sha256((path / "manifest.json" if path.is_dir() else path).read_bytes()).hexdigest()


def save(checkpoint: dict[str, Any], path: Path) -> None:
    """A job that is killed here still has its earlier checkpoint."""
    path.parent.mkdir(parents=True, exist_ok=True)
    torch.save(checkpoint, path.with_suffix(".partial"))
    path.with_suffix(".partial").replace(path)


def main() -> None:
    arguments = parse_arguments()
    if arguments.download:
        build_model(MODEL, TASK, 2, IMAGE_SIZE)
        return
    rank, processes, device = start_process()
    torch.manual_seed(SEED + rank)
    fold, epochs = arguments.fold, arguments.epochs
    output = arguments.output or Path(__file__).with_name("checkpoints" if fold is None else f"checkpoints-fold{fold}")

    def say(text: str) -> None:
        if rank == 0:
            print(text, flush=True)

    data = TrainingData(DATA, TASK, IMAGE_SIZE, TRANSFORM, MASK_VALUES, fold, SEED)
    data.check_transform(TRAIN_SPLIT)
    classes, loading = data.classes(TRAIN_SPLIT), (LOADER, BATCH_SIZE, NUM_WORKERS, PREFETCH_FACTOR)
    classes = [*classes, *map(str, range(len(classes), NUM_CLASSES or 0))]
    # Batch normalisation can't train on a last batch of one image. A dataset of under one batch is used as it is.
    loader = data.loader(TRAIN_SPLIT, True, *loading, device=device, cache=CACHE, drop_last=True)
    loader = loader or data.loader(TRAIN_SPLIT, True, *loading, device=device, cache=CACHE)
    validation = None
    if split := VALIDATION_SPLIT if fold is None else "validation":
        validation = data.loader(split, False, *loading, device=device, cache=CACHE)
    else:
        say(
            "There is no validation split, so nothing is evaluated and no best.pt is kept. For one, run trainready "
            "again with holdout='{validation: 0.1}', or with folds=5."
        )

    # What a checkpoint has to agree with. One from other data could have trained on today's validation images.
    job = {"data": data_checksum(), "fold": fold, "model": MODEL, "from_scratch": arguments.from_scratch}
    job |= {"task": TASK, "optimizer": OPTIMIZER, "classes": classes, "splits": [TRAIN_SPLIT, split]}
    job |= {"image_size": IMAGE_SIZE, "epochs": epochs, "batches": len(loader), "rate": arguments.learning_rate}
    last = torch.load(output / "last.pt", "cpu", weights_only=True) if (output / "last.pt").is_file() else None
    if last and (changed := [name for name in job if job[name] != last["job"].get(name)]):
        sys.exit(
            f"{output} is from a job with other settings ({', '.join(changed)}). Move it, or give another --output."
        )

    weights: Any = "random" if arguments.from_scratch else "pretrained"
    model = build_model(MODEL, TASK, len(classes), IMAGE_SIZE, weights).to(device)
    say(f"Training {MODEL} for {TASK} on {processes} × {device.type}, with {len(loader):,} steps in an epoch.")
    if model.new_weights:
        say(f"The pretrained weights lack these, which start at random: {', '.join(model.new_weights)}")
    tuning = GPU_TUNING if device.type == "cuda" else Tuning()
    step = TrainingStep(model, OPTIMIZER, PRECISION, arguments.learning_rate, tuning, FIND_UNUSED_PARAMETERS)
    schedule = torch.optim.lr_scheduler.LambdaLR(step.optimizer, lambda done: rate_factor(done, epochs * len(loader)))

    # The epoch under way, its batches that are done, and the best score so far.
    progress: dict[str, Any] = {"epoch": 0, "batch": 0, "best": -math.inf}
    if last:
        model.load_state_dict(last["model"])
        step.optimizer.load_state_dict(last["optimizer"])
        schedule.load_state_dict(last["schedule"])
        progress, last = last["progress"], None
        torch.manual_seed(SEED + rank + processes * schedule.last_epoch)
        say(f"Resuming from {output / 'last.pt'}, after {schedule.last_epoch:,} of {epochs * len(loader):,} steps.")

    def checkpoint(name: str, **more: Any) -> None:
        if rank == 0:
            save({"model": model.state_dict(), "classes": classes, "job": job, **more}, output / name)

    def save_last() -> None:
        checkpoint("last.pt", optimizer=step.optimizer.state_dict(), schedule=schedule.state_dict(), progress=progress)

    saved_at = time.monotonic()
    for epoch in range(progress["epoch"], epochs):
        losses = []
        for images, targets in batches_from(loader, epoch, progress["batch"]):
            losses.append(step(images, targets))
            schedule.step()
            progress["batch"] += 1
            if time.monotonic() - saved_at > CHECKPOINT_SECONDS and progress["batch"] < len(loader):
                save_last()
                saved_at = time.monotonic()
                say(f"Epoch {epoch + 1}, step {progress['batch']:,}: loss {losses[-1]:.4f}")
        loss = torch.stack(losses).mean().item()
        if not math.isfinite(loss):
            sys.exit(f"The loss is {loss} in epoch {epoch + 1}. Start again with a lower --learning-rate.")
        line = f"Epoch {epoch + 1} of {epochs}: loss {loss:.4f}"
        if validation is not None:
            scores = evaluate(step, validation)
            count = scores.pop("images")
            line += "".join(f", {name} {value:.4f}" for name, value in scores.items()) + f" on {count:,} images"
            if (score := next(iter(scores.values()))) > progress["best"]:
                progress["best"] = score
                checkpoint("best.pt", epoch=epoch + 1, scores=scores)
        progress |= {"epoch": epoch + 1, "batch": 0}
        save_last()
        say(line)
    say(f"Done. The checkpoints are in {output}.")
    if processes > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    try:
        main()
    except TrainreadyError as error:
        sys.exit(str(error))
