"""Times the training step on batches that are ready on the device: the pace that no loader can raise."""

import sys
import time
from functools import partial

import torch

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._models.step import TrainingStep, random_batch
from trainready._stages.batching.isolation import Stopped, run_isolated, stopped_by
from trainready._stages.batching.on_device import device_and_note
from trainready._stages.batching.result import ModelResult, Rate, StepTiming
from trainready._stages.batching.stepping import StepRecipe
from trainready._stages.batching.stopwatch import Queue, Stream, time_stream
from trainready._stages.batching.sweep import stage_budget
from trainready._stages.convert.result import SelectResult
from trainready._system.device import choose_device, is_out_of_memory, synchronize

# Batch normalisation can't train on one image.
_PROBE_BATCH = 2
_STEPS_IN_BUDGET = 5


def run(job: Job) -> ModelResult:
    selected, batch_size = job.result("select", SelectResult), job.settings.batch_size
    seconds = stage_budget(job, selected.splits[selected.train_split].kept)
    try:
        timings = run_isolated(partial(_time_steps, StepRecipe.of(job), batch_size, seconds), seconds)
    except Stopped as stopped:
        timings = [stopped.recorded_in(StepTiming(batch_size=batch_size))]
    except TrainreadyError as error:
        timings = [StepTiming(batch_size=batch_size, status="failed", reason=str(error))]
    # Only now, as looking for a GPU would spoil the fork. It raises if one that is named is absent.
    device, device_note = device_and_note(job.settings.device)
    last, note = timings[-1], None
    if last.rate and last.batch_size != batch_size:
        cause = "does not fit in memory" if len(timings) > 1 else "takes a CPU too long"
        note = f"A batch of {batch_size} {cause}, so the step was timed at {last.batch_size}."
    print(last.reason or note or "Measured.", file=sys.stderr)
    return ModelResult(
        model=job.settings.model, device=device.type, device_note=device_note, timings=timings, note=note
    )


def _time_steps(recipe: StepRecipe, batch_size: int, seconds: float) -> list[StepTiming]:
    device = choose_device(recipe.device)
    step = recipe.build(device)
    if device.type == "cpu" and batch_size > _PROBE_BATCH:
        batch_size = _batch_within(step, recipe.image_size, batch_size, seconds / _STEPS_IN_BUDGET)
    timings: list[StepTiming] = []
    while batch_size:
        blank = StepTiming(batch_size=batch_size, allowed_seconds=seconds)
        try:
            rate = _time_step(step, batch_size, recipe.image_size, device, seconds)
            return [*timings, blank.model_copy(update={"rate": rate})]
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            timings.append(stopped_by(error).recorded_in(blank))
        batch_size //= 2
    return timings


def _batch_within(step: TrainingStep, image_size: int, batch_size: int, seconds: float) -> int:
    """The largest halving of `batch_size` whose step should take a CPU no more than `seconds`."""
    batch = random_batch(_PROBE_BATCH, image_size)
    step(*batch)
    started = time.perf_counter()
    loss = step.forward(*batch)
    loss.backward()
    # The optimiser's update is left out, since it costs the same for any batch.
    seconds_per_image = (time.perf_counter() - started) / _PROBE_BATCH
    while batch_size // 2 >= _PROBE_BATCH and batch_size * seconds_per_image > seconds:
        batch_size //= 2
    return batch_size


def _time_step(step: TrainingStep, batch_size: int, image_size: int, device: torch.device, seconds: float) -> Rate:
    def train(batch: tuple[torch.Tensor, ...]) -> int:
        step(*batch)
        # As in `time_training`. It also keeps the host from queueing far more than the budget.
        synchronize(device)
        return batch_size

    stream = Stream([random_batch(batch_size, image_size, device)], 1, train)
    return time_stream(stream, seconds, Queue())
