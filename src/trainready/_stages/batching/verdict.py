"""Whether a GPU would wait for the recommended loader, and what follows from that."""

import math
from dataclasses import dataclass
from typing import Literal

from trainready._stages.batching.choice import Candidate
from trainready._stages.batching.result import ModelResult, TrainingResult
from trainready._text.phrases import counted

_NOTICEABLE_WAIT = 0.05
_DISK_BOUND = 0.8


@dataclass(frozen=True)
class Verdict:
    sentence: str
    images_per_second: float
    """Of training, or of the loader alone where the model's pace is unknown."""
    pace: float | None = None
    pace_source: Literal["measured", "stated"] | None = None
    waiting_share: float | None = None
    cores_needed: int | None = None

    @property
    def gpu_waits(self) -> bool | None:
        return None if self.waiting_share is None else self.waiting_share > _NOTICEABLE_WAIT


def judge(loader: Candidate, model: ModelResult, training: TrainingResult, stated_pace: float | None) -> Verdict:
    supply = loader.rate.median
    pace = stated_pace or model.gpu_pace
    if pace is None:
        cause = "No GPU was measured" if model.device == "cpu" else "The model could not be timed"
        return Verdict(
            f"The loader gives {_rate(supply)}; a GPU that trains faster would wait. {cause}, so there is no "
            "verdict: set `target_images_per_second` to your model's pace for one.",
            supply,
        )

    if not stated_pace and training.rate and training.waiting_share is not None and _ran(training, loader):
        share, together, about = training.waiting_share, training.rate.median, ""
    else:
        together = loader.rate_feeding(pace)
        share, about = 1 - together / pace, "an estimated "
    cpu_seconds = loader.timing.cpu_seconds_per_image
    cores = math.ceil(pace * cpu_seconds) if cpu_seconds else None
    rates = f"the loader gives {_rate(supply)}, and the model takes {'the stated ' * bool(stated_pace)}{pace:,.0f}"
    if share <= _NOTICEABLE_WAIT:
        sentence = f"The model is the bottleneck, and the GPU will not wait for data: {rates}."
    else:
        culprit, way_out = _culprit(loader, pace, cores)
        sentence = (
            f"{culprit} is the bottleneck, and the GPU will wait {about}{share:.0%} of the time: {rates}{way_out}."
        )
    return Verdict(sentence, together, pace, "stated" if stated_pace else "measured", share, cores)


def _ran(training: TrainingResult, loader: Candidate) -> bool:
    """Whether the loader that fed the model is this one, prefetch aside."""
    fields = {"loader", "batch_size", "num_workers"}
    return training.setting is not None and all(
        getattr(training.setting, field) == getattr(loader.setting, field) for field in fields
    )


def _culprit(loader: Candidate, pace: float, cores: int | None) -> tuple[str, str]:
    warm = loader.timing.warm
    if loader.basis == "cold" and warm and loader.rate.median < _DISK_BOUND * min(warm.median, pace / _DISK_BOUND):
        return "The disk", f"; from RAM the loader gives {warm.median:,.0f}"
    if loader.rate.median > pace:
        return "Handing batches to the GPU", ""
    return "The CPU", f"; feeding it takes about {counted(cores, 'core')}" if cores else ""


def _rate(images_per_second: float) -> str:
    return f"{images_per_second:,.0f} images a second"
