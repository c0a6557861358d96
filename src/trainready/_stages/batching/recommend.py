"""Turns the timings into one setting to train with, and writes the job. It imports no framework."""

import math
from collections.abc import Iterator

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._findings import Finding
from trainready._stages.batching.choice import (
    Candidate,
    MemoryLimits,
    candidates,
    choose,
    contenders,
    explain,
    fastest,
    nearest_in_batch_size,
    too_close_to_call,
)
from trainready._stages.batching.result import (
    Alternative,
    LoadersResult,
    ModelResult,
    Recommended,
    RecommendResult,
    TrainingResult,
)
from trainready._stages.batching.sizing import (
    MOST_CORES_OF_AN_UNKNOWN_NODE,
    cores_for,
    cores_to_feed,
    find_bottleneck,
    for_node,
    is_disk_bound,
)
from trainready._stages.batching.training_job import JobSizes, write_job
from trainready._stages.memory.prediction import capped_sentence
from trainready._stages.memory.result import MemoryFitResult, TrainingNode
from trainready._text.phrases import MIB, byte_size, counted, duration

_NOISY_SPREAD = 0.15
# The usual margin of a stored image over its crop: 256 px for 224.
_STORED_SIDE = 8 / 7
_WORTH_RESIZING = 1.25


def run(job: Job) -> RecommendResult:
    timed, tfdata = job.result("time_loaders", LoadersResult), job.optional_result("time_tfdata", LoadersResult)
    lead = _Advice(job, timed, tfdata)
    result = advice = lead.result()
    if timed.augmented and any(timing.warm for timing in timed.augmented.timings):
        lead = _Advice(job, timed.augmented, tfdata and tfdata.augmented)
        result.augmented = advice = lead.result()
        result.recommended.augmented = advice.recommended
        result.findings = advice.findings or result.findings
    write_job(job, lead.timed, advice, lead.job_sizes())
    return result


class _Advice:
    """The advice for one transform."""

    def __init__(self, job: Job, timed: LoadersResult, tfdata: LoadersResult | None) -> None:
        self.job, self.timed, self.tfdata, self.settings = job, timed, tfdata, job.settings
        self.model, fit = job.result("time_model", ModelResult), job.result("memory_fit", MemoryFitResult)
        self.memory = MemoryLimits(fit.basis, self.model)
        self.model_rate = self.settings.target_images_per_second or self.model.gpu_rate
        self.node = self._or_this_machine(fit.node)
        self.ram = fit.node.memory_mb * MIB if fit.node.memory_mb else timed.memory_bytes
        self.measured = candidates(timed, self.ram)
        if not self.measured:
            first = timed.timings[0]
            raise TrainreadyError(
                f"No loader could be timed, so none can be recommended. {first.setting.title}: {first.reason} "
                "Try a smaller batch_size or image_size."
            )
        self.options = for_node(self.measured, timed.cores, self.node, self.model_rate) or self.measured
        self.fitting, self.batch_note = self.memory.fitting(self.options, timed.spec.batch_size)
        self.chosen = choose(self.fitting, self.model_rate, self.memory.host_mb)

    def result(self) -> RecommendResult:
        job, timed, chosen, setting = self.job, self.timed, self.chosen, self.chosen.setting
        need = self.memory.predict(setting)
        recommended = Recommended(
            **setting.model_dump(),
            host_memory_mb=need.host_memory_mb,
            shm_mb=need.shm_request_mb,
            cpus_per_task=cores_for(setting.num_workers, self.node),
            transform=timed.transform,
            extrapolated=chosen.is_extrapolated,
        )
        cores = None
        if self.model_rate:
            cores = cores_to_feed(
                chosen, nearest_in_batch_size(self.measured, setting.batch_size), timed.cores, self.model_rate
            )
        together = job.result("time_training", TrainingResult)
        ran = together if together.transform == timed.transform else None
        bottleneck = find_bottleneck(chosen, self.model, ran, self.settings.target_images_per_second, cores)
        ways_out = list(self._ways_out(cores)) if bottleneck.gpu_waits else []
        finding = Finding("gpu_waits_for_data", "info", 1, bottleneck.sentence, " ".join(ways_out))
        tfdata = self._tensorflow()
        cpu_seconds = chosen.timing.cpu_seconds_per_image
        return RecommendResult(
            findings=[finding] if bottleneck.gpu_waits else [],
            recommended=recommended,
            reason=" ".join(filter(None, [self._reason(), self.batch_note])),
            rate=chosen.rate,
            best_images_per_second=fastest(contenders(self.fitting)).rate.median,
            basis=chosen.basis,
            bottleneck=bottleneck.sentence,
            gpu_waits=bottleneck.gpu_waits,
            waiting_share=bottleneck.waiting_share,
            model_images_per_second=bottleneck.model_rate,
            pace_source=bottleneck.pace_source,
            epoch_seconds=timed.images / bottleneck.images_per_second,
            cores_needed=cores,
            images_per_core_second=1 / cpu_seconds if cpu_seconds else None,
            alternatives=list(self._alternatives()),
            tfdata=tfdata.timing if tfdata else None,
            notes=list(self._notes()),
            node=self.node,
            ways_out=ways_out,
        )

    def job_sizes(self) -> JobSizes:
        chosen, tfdata = self.chosen, self._tensorflow()
        page_cache_bytes = chosen.read_bytes * (chosen.basis == "warm")
        need = self.memory.with_gpus(chosen.setting)
        return JobSizes(need, self._caching_seconds() or 0, page_cache_bytes, tfdata.setting if tfdata else None)

    def _or_this_machine(self, node: TrainingNode) -> TrainingNode:
        """With no other node described, one that has the GPUs, or cores enough for them, is taken to train itself."""
        artifact = self.job.artifact("time_model")
        machine = (artifact and artifact.environment) or {}
        cores = machine.get("usable_cores", 0)
        is_elsewhere = node.source or self.settings.target_images_per_second or machine.get("slurm_job_id")
        if is_elsewhere or cores < 2 * node.gpus or not (self.model.gpu_rate or node.gpus > 1):
            return node
        return node.model_copy(update={"source": "measured", "cpus_per_gpu": cores // node.gpus})

    def _reason(self) -> str:
        chosen, timed = self.chosen, [each for each in self.fitting if not each.is_extrapolated]
        keeps_up = self.model_rate is not None and chosen.keeps_up(self.model_rate)
        if chosen.is_extrapolated:
            why = "the cheapest setting that keeps up with the model" if keeps_up else "the most that the node allows"
            source = f"{counted(chosen.timing.setting.num_workers, 'worker')} on {counted(self.timed.cores, 'core')}"
            return (
                f"{chosen.setting.title} should give about {chosen.rate.median:,.0f} images a second, and is {why}. "
                f"That is extrapolated from {source}."
            )
        return explain(chosen, timed, self.model_rate)

    def _ways_out(self, cores: int | None) -> Iterator[str]:
        """`cores` would feed one GPU."""
        node, timed, size = self.node, self.timed, self.timed.spec.image_size
        if is_disk_bound(self.chosen):
            yield f"Copy the data to a faster disk, or give the node RAM for its {byte_size(self.chosen.read_bytes)}."
        elif cores and cores > cores_for(self.chosen.setting.num_workers, node):
            if not any(each.keeps_up(self.model_rate or 0) for each in self.options):
                has = f", and has {node.cpus_per_gpu * node.gpus:,}" if node.cpus_per_gpu else ""
                yield f"The node needs about {cores * node.gpus:,} cores for {counted(node.gpus, 'GPU')}{has}."
                if 0 < (fed := (node.cpus_per_gpu or 0) * node.gpus // cores) < node.gpus:
                    yield f"Its cores would feed {counted(fed, 'GPU')}: set `gpus_per_node` to {fed}."
            else:
                yield "The node has the cores for more workers, but not the memory."
        side = math.ceil(size * _STORED_SIDE)
        if timed.shorter_side and timed.shorter_side > _WORTH_RESIZING * side:
            yield f"Set `resize` to {side}: the stored images have a shorter side of about {timed.shorter_side:,} px."
        every = self.job.result("time_loaders", LoadersResult).timings
        cached = [each.warm.median for each in every if each.warm and each.setting.loader == "image_loader_cached"]
        if cached and self.chosen.setting.loader != "image_loader_cached" and max(cached) > self.chosen.rate.median:
            yield (
                f"ImageLoader's cache of centre crops ({byte_size(timed.cache_bytes)}) gave {max(cached):,.0f} images "
                "a second from RAM, and its `augment` can crop and flip those on the GPU."
            )
        if cores is None and not is_disk_bound(self.chosen):
            yield "More cores alone are not expected to reach this throughput. A smaller `image_size` would help."
        elif self.chosen.rate.median > (self.model_rate or 0):
            yield "The loader is fast enough alone: try another worker, a deeper prefetch or a larger batch."

    def _alternatives(self) -> Iterator[Alternative]:
        chosen, memory = self.chosen, self.memory
        alike = [each for each in self.options if each.setting.loader == chosen.setting.loader]
        for size in sorted({each.setting.batch_size for each in alike}):
            sized = nearest_in_batch_size(alike, size)
            best = choose(
                [each for each in sized if memory.fits(each.setting)] or sized, self.model_rate, memory.host_mb
            )
            best = chosen if size == chosen.setting.batch_size else best
            yield Alternative(
                setting=best.setting,
                images_per_second=best.rate.median,
                host_memory_mb=memory.host_mb(best.setting),
                fits=memory.fits(best.setting),
                extrapolated=best.is_extrapolated,
            )

    def _tensorflow(self) -> Candidate | None:
        if self.tfdata is None:
            return None
        # The tf.data settings compete only with each other, and all do the same work.
        timings = [timing.model_copy(update={"equivalent": True}) for timing in self.tfdata.timings]
        if not (measured := candidates(self.tfdata.model_copy(update={"timings": timings}), self.ram)):
            return None
        sized = nearest_in_batch_size(measured, self.chosen.setting.batch_size)
        return choose(for_node(sized, self.tfdata.cores, self.node, self.model_rate) or sized, self.model_rate)

    def _caching_seconds(self) -> float | None:
        decoders = [each for each in self.measured if each.setting.loader == "image_loader"]
        if self.chosen.setting.loader != "image_loader_cached" or not decoders:
            return None
        # The cache is filled by the workers of one process, which may be fewer than those of the timing.
        best = fastest(decoders)
        share = min(max(self.chosen.setting.num_workers, 1) / max(best.setting.num_workers, 1), 1)
        return self.timed.images / best.rate.median / share

    def _notes(self) -> Iterator[str]:
        timed, chosen, node, ram = self.timed, self.chosen, self.node, self.ram
        if chosen.is_extrapolated:
            yield "The workers, their rate and the cores are extrapolated. To time them, run this on the training node."
        if node.cpus_per_gpu is None and (self.model_rate or node.gpus > 1):
            assumed = f", and at most {MOST_CORES_OF_AN_UNKNOWN_NODE} for each GPU are asked for" * bool(
                self.model_rate
            )
            yield f"The training node's cores are unknown{assumed}. Set `cpus_per_node` to hold the advice to them."
        if node.gpus < self.settings.gpus_per_node:
            yield f"No node of the partition has {self.settings.gpus_per_node} such GPUs, so this is for {node.gpus}."
        if chosen.setting.loader == "image_loader_cached":
            took = f" in about {duration(seconds)}" if (seconds := self._caching_seconds()) else ""
            yield f"The first run writes a cache of {byte_size(timed.cache_bytes)}{took}. It holds only centre crops."
        elif timed.transform == "center_crop" and timed.cache_bytes > timed.free_disk_bytes:
            yield (
                f"A cache was left out: it takes {byte_size(timed.cache_bytes)}, "
                f"and the results' disk has {byte_size(timed.free_disk_bytes)} free."
            )
        if capped := capped_sentence(self.memory.predict(chosen.setting), timed.images):
            yield capped
        if chosen.read_bytes > ram:
            basis = "the rate is the cold one" if chosen.basis == "cold" else "it will be slower than this warm rate"
            way_out = "" if node.memory_mb else " If the training node has more, set `host_memory_gb`."
            sizes = f"{byte_size(chosen.read_bytes)}, more than the {byte_size(ram)} of RAM"
            yield f"An epoch reads {sizes}, so {basis}.{way_out}"
        elif chosen.timing.cold and chosen.read_bytes > 256 * MIB:
            cold = f"{counted(chosen.timing.setting.num_workers, 'worker')} gave {chosen.timing.cold.median:,.0f}"
            yield f"The rate needs the data in RAM. From disk, as in a first epoch, {cold}."
        if node.gpus > 1:
            yield f"The rates are for one loader alone. A node's {node.gpus} share its disk and memory bandwidth."
        if skipped := sum(timing.status == "out_of_time" for timing in timed.timings):
            yield f"There was no time for {counted(skipped, 'setting')} of the grid. Raise `batching_seconds`."
        steadier = "Raise `batching_seconds`, or run with `--forcerun batching` on a quiet machine."
        is_enough = self.model_rate is not None and chosen.keeps_up(self.model_rate)
        if not is_enough and (other := too_close_to_call(chosen, self.fitting)):
            yield f"The timings were too noisy to choose between this setting and {other.setting.title}. {steadier}"
        elif chosen.rate.spread > _NOISY_SPREAD:
            yield f"The repeats were {chosen.rate.spread:.0%} either side of their median. {steadier}"
