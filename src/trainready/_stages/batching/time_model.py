"""Times the training step on batches that are ready on the device: the pace that no loader can raise."""

import sys
import time
from dataclasses import dataclass, replace
from functools import partial

import torch

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._models.building import build_model, class_count, model_code
from trainready._models.names import library_of
from trainready._models.step import SMALLEST_BATCH, TrainingStep, random_batch, switch_on, tuned_step, usual_tuning
from trainready._models.summary import Tuning
from trainready._stages.batching.isolation import Stopped, run_isolated, stopped_by
from trainready._stages.batching.result import ModelResult, Rate, StepTiming
from trainready._stages.batching.stopwatch import Queue, Stream, time_stream
from trainready._stages.batching.sweep import stage_budget
from trainready._stages.convert.result import SelectResult
from trainready._stages.memory.model_memory import job_device
from trainready._system.device import choose_device, is_out_of_memory, synchronize

_STEPS_IN_BUDGET = 5


@dataclass(frozen=True)
class StepRecipe:
    """Plain values, so that the model is built only in the process that times it."""

    model: str
    num_classes: int
    image_size: int
    optimizer: str
    precision: str
    device: str

    @classmethod
    def of(cls, job: Job) -> "StepRecipe":
        settings = job.settings
        classes = class_count(settings.num_classes, len(job.result("select", SelectResult).classes))
        return cls(
            settings.model, classes, settings.image_size, settings.optimizer, settings.precision, settings.device
        )

    def build(self, device: torch.device) -> TrainingStep:
        """Tuned as is usual on this device, and past its first step."""
        model = build_model(self.model, self.num_classes, self.image_size).to(device)
        tuning = usual_tuning(model, device.type)
        return tuned_step(model, self.optimizer, self.precision, device, self.image_size, tuning)


def run(job: Job) -> ModelResult:
    selected, batch_size = job.result("select", SelectResult), job.settings.batch_size
    seconds = stage_budget(job, selected.splits[selected.train_split].kept)
    result = ModelResult(model=job.settings.model, device="cpu", timings=[])
    try:
        result = run_isolated(partial(time_steps, StepRecipe.of(job), batch_size, seconds), seconds)
    except Stopped as stopped:
        result.timings = [stopped.recorded_in(StepTiming(batch_size=batch_size))]
    except TrainreadyError as error:
        result.timings = [StepTiming(batch_size=batch_size, status="failed", reason=str(error))]
        result.provisional = library_of(result.model) == "transformers"
    # Only now, as looking for a GPU would spoil the fork. It raises if one that was asked for can't be used.
    device, result.device_note, unusable = job_device(job)
    result.device, result.findings = device.type, list(unusable)
    result.provisional |= bool(unusable)
    # For the record of this job's environment.
    switch_on(result.tuning)
    last = result.timings[-1]
    if last.rate and last.batch_size != batch_size:
        cause = "does not fit in memory" if len(result.timings) > 1 else "takes a CPU too long"
        result.note = f"A batch of {batch_size} {cause}, so the step was timed at {last.batch_size}."
    print(last.reason or result.note or "Measured.", file=sys.stderr)
    return result


def time_steps(recipe: StepRecipe, batch_size: int, seconds: float) -> ModelResult:
    """Time the step at `batch_size`, halved until it fits in memory and, on a CPU, in the time."""
    device = choose_device(recipe.device)
    step = recipe.build(device)
    result = ModelResult(
        model=recipe.model,
        device=device.type,
        timings=[],
        tuning=step.tuning,
        code=model_code(recipe.model, recipe.num_classes, recipe.image_size),
        has_unused_parameters=step.outputs > 1 or any(parameter.grad is None for parameter in step.trainable),
    )
    if device.type == "cpu" and batch_size > SMALLEST_BATCH:
        batch_size = _batch_within(step, recipe.image_size, batch_size, seconds / _STEPS_IN_BUDGET)
    while batch_size and not result.step:
        blank = StepTiming(batch_size=batch_size, allowed_seconds=seconds)
        try:
            rate = time_step(step, batch_size, recipe.image_size, device, seconds)
            result.timings.append(blank.model_copy(update={"rate": rate}))
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            result.timings.append(stopped_by(error).recorded_in(blank))
        batch_size //= 2
    result.gpu_tuning = step.tuning if device.type == "cuda" else _tuning_for_a_gpu(step, recipe, device)
    return result


def time_step(
    step: TrainingStep, batch_size: int, image_size: int, device: torch.device, seconds: float, fewest_repeats: int = 3
) -> Rate:
    batch = random_batch(batch_size, image_size, device)
    if device.type != "cpu":
        # The first step at a batch size is where cuDNN tries its algorithms, and MPS compiles its graphs.
        step(*batch)

    def train(batch: tuple[torch.Tensor, ...]) -> int:
        step(*batch)
        limit_queue(device)
        return batch_size

    stream = Stream([batch], 1, train, synchronize=partial(synchronize, device))
    return time_stream(stream, seconds, Queue(), fewest_repeats=fewest_repeats)


def limit_queue(device: torch.device) -> None:
    """Call after a step. On CUDA the host runs ahead as in real training, until the driver's queue is full."""
    if device.type == "mps":
        synchronize(device)


def _batch_within(step: TrainingStep, image_size: int, batch_size: int, seconds: float) -> int:
    """The largest halving of `batch_size` whose step should take a CPU no more than `seconds`."""
    batch = random_batch(SMALLEST_BATCH, image_size)
    started = time.perf_counter()
    loss = step.forward(*batch)
    loss.backward()
    # The optimiser's update is left out, since it costs the same for any batch.
    seconds_per_image = (time.perf_counter() - started) / SMALLEST_BATCH
    while batch_size // 2 >= SMALLEST_BATCH and batch_size * seconds_per_image > seconds:
        batch_size //= 2
    return batch_size


def _tuning_for_a_gpu(step: TrainingStep, recipe: StepRecipe, device: torch.device) -> Tuning:
    """Whether a model takes channels-last can be tried on any device. All of torchvision's do."""
    tuning = usual_tuning(step.model, "cuda")
    if not tuning.channels_last or library_of(recipe.model) == "torchvision":
        return tuning
    tried = tuned_step(step.model, "sgd", recipe.precision, device, recipe.image_size, Tuning(channels_last=True))
    return replace(tuning, channels_last=tried.tuning.channels_last)
