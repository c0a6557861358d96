"""Carries the timings over to the node that will train: the workers and cores, and whether its GPUs will wait."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Literal

from trainready._stages.batching.choice import Candidate, choose
from trainready._stages.batching.result import ModelResult, Rate, TrainingResult
from trainready._stages.memory.result import TrainingNode
from trainready._text.phrases import counted

WORKER_EFFICIENCY = 0.85
"""An assumption: the share of a busy core's rate that each of many workers keeps."""
MOST_CORES_OF_AN_UNKNOWN_NODE = 64
"""For each GPU."""

# ImageLoader's threads take turns at Python's lock. A whole 16 px image, which is all overhead, takes about 0.1 ms.
_MOST_IMAGES_A_SECOND_ON_THREADS = 10_000
_MOST_WORKERS = 255
_LEAST_GAIN = 1.15
_NOTICEABLE_WAIT = 0.05
_DISK_BOUND = 0.8


@dataclass(frozen=True)
class Bottleneck:
    sentence: str
    images_per_second: float
    """Of training, or of the loader alone where the model's throughput is unknown."""
    model_rate: float | None = None
    pace_source: Literal["measured", "stated"] | None = None
    waiting_share: float | None = None

    @property
    def gpu_waits(self) -> bool | None:
        return None if self.waiting_share is None else self.waiting_share > _NOTICEABLE_WAIT


def for_node(timed: Sequence[Candidate], cores: int, node: TrainingNode, model_rate: float | None) -> list[Candidate]:
    """The settings that one GPU's share of the node allows: those timed on `cores`, and other numbers of workers."""
    if node.most_workers is None and model_rate is None:
        return list(timed)
    most = min(node.most_workers or MOST_CORES_OF_AN_UNKNOWN_NODE - 1, _MOST_WORKERS)
    allowed = [each for each in timed if each.setting.num_workers <= (node.most_workers or math.inf)]
    return [*allowed, *_extrapolated(timed, cores, most)]


def cores_for(workers: int, node: TrainingNode) -> int:
    """To ask for with each GPU: one for each worker, and one for the training loop."""
    wanted = max(workers, 1) + 1
    return min(wanted, node.cpus_per_gpu or wanted)


def cores_to_feed(chosen: Candidate, timed: Sequence[Candidate], cores: int, model_rate: float) -> int | None:
    """The cores with which a loader keeps up with one GPU, whatever the node has. None if no number of them would."""
    if not chosen.keeps_up(model_rate):
        chosen = choose([*timed, *_extrapolated(timed, cores, _MOST_WORKERS)], model_rate)
    return cores_for(chosen.setting.num_workers, TrainingNode()) if chosen.keeps_up(model_rate) else None


def find_bottleneck(
    loader: Candidate, model: ModelResult, training: TrainingResult | None, stated_rate: float | None, cores: int | None
) -> Bottleneck:
    """`training` is the run of the same transform, if there was one, and `cores` are those that would feed a GPU."""
    gives = f"{'should give about' if loader.is_extrapolated else 'gives'} {loader.rate.median:,.0f} images a second"
    model_rate = stated_rate or model.gpu_rate
    if model_rate is None:
        cause = "No GPU was measured" if model.device == "cpu" else "The model could not be timed"
        cause = cause if model.model else "There is no model"
        return Bottleneck(
            f"The loader {gives}; a GPU that trains faster would wait. {cause}, so there is no verdict: set "
            "`target_images_per_second` to your model's throughput for one.",
            loader.rate.median,
        )
    together, about = loader.rate_feeding(model_rate), "an estimated "
    if not stated_rate and training and training.rate and training.pace and _ran(training, loader):
        model_rate, together, about = training.pace, min(training.rate.median, training.pace), ""
    share = 1 - together / model_rate
    rates = f"the loader {gives}, and the model takes {'the stated ' * bool(stated_rate)}{model_rate:,.0f}"
    if share <= _NOTICEABLE_WAIT:
        will = "should" if loader.is_extrapolated else "will"
        sentence = f"The model is the bottleneck, and the GPU {will} not wait for data: {rates}."
    else:
        culprit, detail = "The CPU", f"; feeding it takes about {counted(cores, 'core')}" if cores else ""
        if is_disk_bound(loader) and loader.timing.warm and loader.rate.median < model_rate:
            culprit, detail = "The disk", f"; from RAM the loader gives {loader.timing.warm.median:,.0f}"
        elif loader.rate.median > model_rate:
            culprit, detail = "Handing batches to the GPU", ""
        sentence = (
            f"{culprit} is the bottleneck, and the GPU will wait {about}{share:.0%} of the time: {rates}{detail}."
        )
    return Bottleneck(sentence, together, model_rate, "stated" if stated_rate else "measured", share)


def is_disk_bound(loader: Candidate) -> bool:
    warm, cold = loader.timing.warm, loader.timing.cold
    return loader.basis == "cold" and warm is not None and cold is not None and cold.median < _DISK_BOUND * warm.median


def _ran(training: TrainingResult, loader: Candidate) -> bool:
    """Whether the loader that fed the model is this one, prefetch aside."""
    fields = {"loader", "batch_size", "num_workers"}
    return training.setting is not None and all(
        getattr(training.setting, field) == getattr(loader.setting, field) for field in fields
    )


def _extrapolated(timed: Sequence[Candidate], cores: int, most_workers: int) -> Iterator[Candidate]:
    """Each loader at each batch size, with the numbers of workers that were not timed."""

    def kind(each: Candidate) -> tuple[str, int]:
        return each.setting.loader, each.setting.batch_size

    ordered = sorted((each for each in timed if each.setting.num_workers), key=lambda e: (kind(e), e.rate.median))
    for _, group in groupby(ordered, kind):
        by_workers = {each.setting.num_workers: each for each in group}
        for workers in range(1, most_workers + 1):
            if workers not in by_workers and (estimate := _estimate(by_workers, workers, cores)):
                base, rate = estimate
                setting = base.setting.model_copy(update={"num_workers": workers})
                yield replace(
                    base,
                    setting=setting,
                    rate=Rate(median=rate, low=rate, high=rate, repeats=0, images=0),
                    round_rates=(),
                )


def _estimate(timed: dict[int, Candidate], workers: int, cores: int) -> tuple[Candidate, float] | None:
    """The timing to go by and the rate with this many workers. None where more workers are not known to help."""
    if above := [count for count in timed if count > workers and workers <= cores]:
        # No worker does better among more, so its share of a larger number's rate is on the safe side.
        base = timed[min(above)]
        return base, base.rate.median * workers / min(base.setting.num_workers, cores)
    counts = sorted(count for count in timed if count <= cores) or [min(timed)]
    base = timed[counts[-1]]
    half = [count for count in counts if 2 * count <= counts[-1]]
    # Between one worker and two, noise would pass for a ceiling.
    has_levelled_off = counts[-1] >= 4 and half and base.rate.median < _LEAST_GAIN * timed[half[-1]].rate.median
    cpu_seconds = base.timing.cpu_seconds_per_image
    # A cache is bound by the memory's speed, and not by the cores.
    if not cpu_seconds or has_levelled_off or is_disk_bound(base) or base.setting.loader == "image_loader_cached":
        return None
    rate = workers * WORKER_EFFICIENCY / cpu_seconds
    if base.setting.loader == "image_loader":
        rate = min(rate, _MOST_IMAGES_A_SECOND_ON_THREADS)
    return (base, rate) if rate > base.rate.median else None
