"""Memory figures as the terminal shows them."""

from trainready._stages.memory.prediction import HEADROOM, capped_sentence
from trainready._stages.memory.result import (
    Basis,
    LoaderMemoryResult,
    MemoryFitResult,
    ModelMemoryResult,
    Prediction,
)
from trainready._text.phrases import MIB, counted, mebibytes
from trainready._text.tables import text_table

_ANSWERS = {True: "yes", False: "no", None: "unknown"}


def prediction_text(basis: Basis, job: Prediction) -> str:
    def verdict(fits: bool | None, limit_mb: float | None) -> str:
        return "" if limit_mb is None else f"; {'fits' if fits else 'DOES NOT FIT'} in {mebibytes(limit_mb)}"

    ranks = f", for each of {job.gpus_per_node} GPUs" if job.gpus_per_node > 1 else ""
    rows = [("Loader", mebibytes(job.loader_memory_mb), f"with {mebibytes(job.shm_mb)} of shared memory")]
    if job.pinned_mb:
        rows.append(("Pinned batches", mebibytes(job.pinned_mb), "for copies to the GPU"))
    if job.model_host_mb is None:
        rows.append(("Model", "unknown", "it was not sized, and is left out"))
    else:
        parts = {"cpu": "the whole step, on the CPU; set device_memory_gb to plan for a GPU", "mps": "the whole step"}
        rows.append(
            ("Model", mebibytes(job.model_host_mb), parts.get(basis.trains_on, "its weights and CUDA's runtime"))
        )
    rows += [
        ("Headroom", mebibytes(job.headroom_mb), f"{HEADROOM:.0%}"),
        ("RAM to ask for", mebibytes(job.host_memory_mb), f"--mem={job.host_memory_mb}M"),
        ("/dev/shm to ask for", mebibytes(job.shm_request_mb), "part of that RAM"),
    ]
    notes = [verdict(job.fits_host, basis.host_limit_mb), verdict(job.fits_shm, basis.shm_limit_mb)]
    rows[-2:] = [(name, size, text + note) for (name, size, text), note in zip(rows[-2:], notes, strict=True)]
    if job.device_memory_mb is not None:
        kind = "from a measured step" if job.device_memory_is_checked else "an unchecked estimate"
        rows.append(
            ("Each GPU", mebibytes(job.device_memory_mb), kind + verdict(job.fits_device, basis.device_limit_mb))
        )
    table = text_table([(f"  {name}", *rest) for name, *rest in rows], right=(1,))
    heading = f"Predicted for {job.setting.title}{ranks}, at {basis.costs.image_size} px:"
    return "\n".join(filter(None, [heading, table, capped_sentence(job, basis.costs.images)]))


def overview_text(loaders: LoaderMemoryResult, model: ModelMemoryResult, fit: MemoryFitResult) -> str:
    """All that `trainready memory` prints."""
    workers = [
        (f"  {each.setting.num_workers}", *map(mebibytes, (each.loader_memory_mb, each.shm_mb, each.host_memory_mb)))
        for each in fit.predictions
        if each.setting.loader == "dataloader"
    ]
    decoded = [
        (f"  {each.split}", each.dtype, mebibytes(each.size_mb), _ANSWERS[each.fits_host], _ANSWERS[each.fits_device])
        for each in fit.decoded
    ]
    blocks = [
        f"A batch of {counted(loaders.batch_size, 'float32 image')} at {loaders.image_size} px is "
        f"{mebibytes(loaders.batch_bytes / MIB)} ({mebibytes(loaders.sample_bytes / MIB)} each; a quarter as uint8).",
        _model_text(model, fit),
        prediction_text(fit.basis, fit.headline),
        "With other numbers of workers:\n"
        + text_table([("  Workers", "Loader", "Shared", "RAM to ask for"), *workers], right=(0, 1, 2, 3)),
        "Training holds only a few batches. If you want to keep a whole split decoded beside it:\n"
        + text_table([("  Split", "As", "Size", "Fits in RAM", "Fits on the GPU"), *decoded], right=(2,)),
        *(f"{finding.message} {finding.remedy}" for finding in fit.findings),
    ]
    return "\n\n".join(blocks)


def _model_text(model: ModelMemoryResult, fit: MemoryFitResult) -> str:
    if model.summary is None or (step := model.step) is None:
        return model.reason or ""
    place = "RAM" if fit.basis.device_limit_mb is None else "the GPU"
    largest, objects = "", f", {model.most_objects} objects in each image" * bool(model.most_objects)
    if fit.largest_batch is not None:
        largest = f"\n  The largest batch that fits {place} is estimated at {fit.largest_batch:,}."
    return (
        f"{model.model} with {model.num_classes:,} classes has {model.summary.total_parameters:,} parameters. "
        f"Its step ({model.optimizer}, {model.precision}{objects}) peaks at {mebibytes(step.peak_mb)}:\n"
        f"  weights {mebibytes(step.weights_mb)}, gradients {mebibytes(step.gradients_mb)}, "
        f"optimiser {mebibytes(step.optimizer_mb)}, activations {mebibytes(step.activations_mb)}{largest}"
    )
