"""Turns the timings into one setting to train with. It measures nothing, and imports no framework."""

from collections.abc import Iterator
from dataclasses import replace

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._findings import Finding
from trainready._stages.batching.choice import (
    Candidate,
    candidates,
    cheapest_of_the_best,
    fastest,
    nearest_in_batch_size,
    without_stallers,
)
from trainready._stages.batching.fitting import MemoryJudge
from trainready._stages.batching.pytorch_text import pytorch_text
from trainready._stages.batching.result import (
    Alternative,
    LoadersResult,
    LoaderTiming,
    ModelResult,
    Recommended,
    RecommendResult,
    TrainingResult,
)
from trainready._stages.batching.sbatch_text import sbatch_text
from trainready._stages.batching.tensorflow_text import tensorflow_text
from trainready._stages.batching.verdict import judge
from trainready._stages.batching.what_to_load import what_to_load
from trainready._stages.convert.result import PublishResult
from trainready._stages.memory.result import MemoryFitResult
from trainready._text.phrases import GIB, MIB, byte_size, counted, duration

_NOISY_SPREAD = 0.15


def run(job: Job) -> RecommendResult:
    settings = job.settings
    timed, model = job.result("time_loaders", LoadersResult), job.result("time_model", ModelResult)
    ram = settings.host_memory_gb * GIB if settings.host_memory_gb else timed.memory_bytes
    rivals = candidates(timed, ram)
    if not rivals:
        first = timed.timings[0]
        raise TrainreadyError(
            f"No loader could be timed, so none can be recommended. {first.setting.title}: {first.reason} "
            "Try a smaller batch_size or image_size."
        )
    memory = MemoryJudge(job.result("memory_fit", MemoryFitResult).basis, model)
    finalists, batch_size, batch_note = memory.finalists(rivals, settings.batch_size)
    finalists = without_stallers(finalists, settings.target_images_per_second or model.gpu_pace)
    timed_choice, best = cheapest_of_the_best(finalists, memory.host_mb), fastest(finalists)
    setting = timed_choice.setting.model_copy(update={"batch_size": batch_size})
    chosen = replace(timed_choice, timing=timed_choice.timing.model_copy(update={"setting": setting}))
    need = memory.predict(setting)
    recommended = Recommended(**setting.model_dump(), host_memory_mb=need.host_memory_mb, shm_mb=need.shm_request_mb)
    verdict = judge(chosen, model, job.result("time_training", TrainingResult), settings.target_images_per_second)
    tfdata, tensorflow = _tensorflow(job, batch_size, ram)
    cpu_seconds = chosen.timing.cpu_seconds_per_image
    remedy = "Give the loader more cores or a faster disk, or store smaller images with `resize`."
    return RecommendResult(
        findings=[Finding("gpu_waits_for_data", "info", 1, verdict.sentence, remedy)] if verdict.gpu_waits else [],
        recommended=recommended,
        reason=" ".join(filter(None, [_reason(timed_choice, best, len(finalists)), batch_note])),
        rate=chosen.rate,
        best_images_per_second=best.rate.median,
        basis=chosen.basis,
        bottleneck=verdict.sentence,
        gpu_waits=verdict.gpu_waits,
        waiting_share=verdict.waiting_share,
        model_images_per_second=verdict.pace,
        pace_source=verdict.pace_source,
        epoch_seconds=timed.images / verdict.images_per_second,
        cores_needed=verdict.cores_needed,
        images_per_core_second=1 / cpu_seconds if cpu_seconds else None,
        alternatives=list(_alternatives(rivals, timed_choice, memory)),
        tfdata=tfdata,
        pytorch_text=pytorch_text(what_to_load(job, timed.own_transform), setting),
        tensorflow_text=tensorflow,
        sbatch_text=sbatch_text(
            recommended,
            settings.gpus_per_node,
            memory.gpu_job_mb(setting),
            chosen.read_bytes * (chosen.basis == "warm"),
        ),
        notes=list(_notes(job, timed, chosen, rivals, ram)),
    )


def _reason(chosen: Candidate, best: Candidate, count: int) -> str:
    gave = f"{chosen.setting.title} gave {chosen.rate.median:,.0f} images a second"
    if count == 1:
        return f"{gave}, and is the only setting that could compete."
    if chosen is best:
        return f"{gave}, the most of {counted(count, 'setting')}, and no cheaper one came within noise of it."
    return f"{gave}, and is the cheapest within noise of the best ({best.setting.title}: {best.rate.median:,.0f})."


def _alternatives(rivals: list[Candidate], recommended: Candidate, memory: MemoryJudge) -> Iterator[Alternative]:
    alike = [rival for rival in rivals if rival.setting.loader == recommended.setting.loader]
    for size in sorted({rival.setting.batch_size for rival in alike}):
        sized = nearest_in_batch_size(alike, size)
        chosen = cheapest_of_the_best([rival for rival in sized if memory.fits(rival.setting)] or sized, memory.host_mb)
        if size == recommended.setting.batch_size:
            chosen = recommended
        yield Alternative(
            setting=chosen.setting,
            images_per_second=chosen.rate.median,
            host_memory_mb=memory.host_mb(chosen.setting),
            fits=memory.fits(chosen.setting),
        )


def _tensorflow(job: Job, batch_size: int, ram: float) -> tuple[LoaderTiming | None, str | None]:
    timed = job.optional_result("time_tfdata", LoadersResult)
    if timed is None:
        return None, None
    # The tf.data settings compete only with each other, and all do the same work.
    timings = [timing.model_copy(update={"equivalent": True}) for timing in timed.timings]
    rivals = candidates(timed.model_copy(update={"timings": timings}), ram)
    if not rivals:
        return None, None
    chosen = cheapest_of_the_best(nearest_in_batch_size(rivals, batch_size))
    settings = job.settings
    return next(timing for timing in timed.timings if timing.setting == chosen.setting), tensorflow_text(
        job.layout.tfdata / timed.split,
        chosen.setting.model_copy(update={"batch_size": batch_size}),
        settings.image_size,
        settings.seed,
        settings.transform,
        stores_tensors=job.result("pack", PublishResult).settings["tensor_size"] is not None,
    )


def _notes(job: Job, timed: LoadersResult, chosen: Candidate, rivals: list[Candidate], ram: float) -> Iterator[str]:
    setting, gpus = chosen.setting, job.settings.gpus_per_node
    if setting.loader == "image_loader_cached":
        decoders = [rival for rival in rivals if rival.setting.loader == "image_loader"]
        took = f" in about {duration(timed.images / fastest(decoders).rate.median)}" if decoders else ""
        yield (
            f"The first run writes a cache of {byte_size(timed.cache_bytes)}{took}. It holds centre crops: "
            "if you train with augmentation, set `transform` to `random_crop` or to your own function, and run again."
        )
    elif timed.transform == "center_crop" and timed.cache_bytes > timed.free_disk_bytes:
        yield (
            f"A cache was left out: it takes {byte_size(timed.cache_bytes)}, "
            f"and the results' disk has {byte_size(timed.free_disk_bytes)} free."
        )
    if chosen.read_bytes > ram:
        basis = "the rate is the cold one" if chosen.basis == "cold" else "it will be slower than this warm rate"
        yield f"An epoch reads {byte_size(chosen.read_bytes)}, more than the {byte_size(ram)} of RAM, so {basis}."
    elif chosen.timing.cold and chosen.read_bytes > 256 * MIB:
        yield f"The rate needs the data in RAM. From disk, as in a first epoch, it is {chosen.timing.cold.median:,.0f}."
    if gpus > 1:
        yield f"The rates are for one loader alone. The {gpus} loaders of a node share its disk and memory bandwidth."
    if skipped := sum(timing.status == "out_of_time" for timing in timed.timings):
        yield f"There was no time for {counted(skipped, 'setting')} of the grid. Raise `batching_seconds` to time all."
    if chosen.rate.spread > _NOISY_SPREAD:
        yield (
            f"The repeats were {chosen.rate.spread:.0%} either side of their median. For a steadier figure, "
            "raise `batching_seconds`, or set a new `timing_tag` on a quiet machine."
        )
