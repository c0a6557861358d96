"""The `memory_fit` stage: judges the measurements against the training machine. It measures nothing."""

from collections.abc import Iterator
from typing import Literal

from trainready._engine.job import Job
from trainready._findings import Finding
from trainready._models.spec import has_targets
from trainready._settings import Settings
from trainready._stages.memory.prediction import HEADROOM, USUAL_WORKERS, largest_batch, predict, predict_device
from trainready._stages.memory.result import (
    Basis,
    DecodedFit,
    LoaderMemoryResult,
    LoaderSetting,
    MemoryFitResult,
    ModelMemoryResult,
    Prediction,
)
from trainready._stages.memory.training_node import training_node
from trainready._text.phrases import counted, mebibytes

_WORKERS = (0, 2, 4, 8, 16)
_MIB_IN_GIB = 1024


def run(job: Job) -> MemoryFitResult:
    return judge(
        job.result("loader_memory", LoaderMemoryResult), job.result("model_memory", ModelMemoryResult), job.settings
    )


def judge(loaders: LoaderMemoryResult, model: ModelMemoryResult, settings: Settings) -> MemoryFitResult:
    node, device_gb = training_node(settings), settings.device_memory_gb
    # The limits of the machine that measured say nothing of another.
    is_elsewhere = node.source is not None or settings.target_images_per_second is not None
    is_described = is_elsewhere or node.memory_mb is not None
    trains_on = "cuda" if device_gb or is_elsewhere else model.device
    basis = Basis(
        costs=loaders.costs,
        step=model.step,
        measured=model.measured if trains_on == model.device else None,
        trains_on=trains_on,
        gpus_per_node=node.gpus,
        host_limit_mb=node.memory_mb if is_described else loaders.machine_memory_mb,
        host_limit_is_configured=node.memory_mb is not None,
        shm_limit_mb=None if is_described else loaders.machine_shm_mb,
        device_limit_mb=device_gb * _MIB_IN_GIB if device_gb else model.device_memory_mb,
        device_limit_is_configured=device_gb is not None,
    )
    headline = predict(basis, LoaderSetting(batch_size=loaders.batch_size, num_workers=USUAL_WORKERS))
    largest = largest_batch(basis)
    error = None
    if basis.step and basis.measured and basis.measured.total_mb:
        error = predict_device(basis.step, basis.measured.batch_size) / basis.measured.total_mb - 1
    return MemoryFitResult(
        basis=basis,
        node=node,
        headroom=HEADROOM,
        predictions=[
            predict(basis, LoaderSetting(loader=loader, batch_size=loaders.batch_size, num_workers=workers))
            for loader in ("dataloader", "image_loader")
            if loader == "dataloader" or not has_targets(loaders.task)
            for workers in _WORKERS
        ],
        headline=headline,
        decoded=list(_decoded_fits(loaders, basis, headline)),
        largest_batch=largest,
        estimate_error=error,
        findings=list(_shortfalls(basis, headline, largest, has_targets(loaders.task))),
    )


def _decoded_fits(loaders: LoaderMemoryResult, basis: Basis, job: Prediction) -> Iterator[DecodedFit]:
    """Each split in what the job leaves free: one copy in RAM for the node, or one on each GPU."""
    free_host = None if basis.host_limit_mb is None else basis.host_limit_mb - job.host_memory_mb
    free_device = None if basis.device_limit_mb is None else basis.device_limit_mb - (job.device_memory_mb or 0)
    for split in loaders.decoded:
        sizes: dict[Literal["uint8", "float32"], float] = {"uint8": split.uint8_mb, "float32": split.float32_mb}
        for dtype, size in sizes.items():
            on_device = None if free_device is None else size <= free_device
            in_ram = None if free_host is None else size <= free_host
            yield DecodedFit(split=split.split, dtype=dtype, size_mb=size, fits_host=in_ram, fits_device=on_device)


def _shortfalls(basis: Basis, job: Prediction, largest: int | None, needs_dataloader: bool) -> Iterator[Finding]:
    batch_size = job.setting.batch_size
    setting = f"batch {batch_size} and {counted(job.setting.num_workers, 'DataLoader worker')}"
    setting += f" for each of {job.gpus_per_node} GPUs" if job.gpus_per_node > 1 else ""
    lighter = "use fewer workers" if needs_dataloader else "use ImageLoader"
    if not job.fits_host:
        limit = "the training node has" if basis.host_limit_is_configured else "the measuring job had"
        place = " on the CPU" if basis.trains_on == "cpu" else ""
        message = f"Training{place} with {setting} needs {mebibytes(job.host_memory_mb)} of RAM with headroom"
        remedy = f"Ask for more, lower batch_size, or {lighter}."
        if not basis.host_limit_is_configured:
            remedy += " If you will train elsewhere, set host_memory_gb and device_memory_gb to that machine's."
        yield Finding(
            "host_memory_short", "warn", 1, f"{message}, and {limit} {mebibytes(basis.host_limit_mb)}.", remedy
        )
    if not job.fits_shm:
        wanted, present = mebibytes(job.shm_request_mb), mebibytes(basis.shm_limit_mb)
        message = f"With {setting}, /dev/shm should be {wanted}, and it is {present}."
        remedy = f"Enlarge it (docker run --shm-size={job.shm_request_mb}m), or {lighter}."
        yield Finding("shm_short", "warn", 1, message, remedy)
    if job.fits_device is False:
        kind = "predicted from a measured step" if job.device_memory_is_checked else "an unchecked estimate"
        message = (
            f"A training step at batch {batch_size} needs about {mebibytes(job.device_memory_mb)} of GPU memory "
            f"({kind}), and the GPU has {mebibytes(basis.device_limit_mb)}."
        )
        remedy = f"Lower batch_size to {largest:,} or less" if largest else "Not even one image fits: lower image_size"
        yield Finding("device_memory_short", "warn", 1, message, f"{remedy}, or try bfloat16, sgd or a smaller model.")
