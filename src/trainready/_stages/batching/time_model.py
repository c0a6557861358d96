"""Times the training step on batches that are ready on the device: the throughput that no loader can raise."""

import importlib
import sys
import time
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch

from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._models.building import build_model
from trainready._models.layers import summarize_model
from trainready._models.names import library_of
from trainready._models.spec import TrainingSpec
from trainready._models.step import SMALLEST_BATCH, TrainingStep, random_batch, switch_on, tuned_step, usual_tuning
from trainready._models.summary import Tuning
from trainready._models.tasks import TaskModel
from trainready._stages.batching.isolation import Stopped, run_isolated, stopped_by
from trainready._stages.batching.result import ModelResult, Rate, StepTiming
from trainready._stages.batching.stopwatch import Queue, Stream, time_stream
from trainready._stages.batching.sweep import stage_budget
from trainready._stages.convert.result import SelectResult
from trainready._stages.memory.model_memory import job_device
from trainready._stages.memory.task import model_and_spec, training_spec
from trainready._system.device import choose_device, is_out_of_memory, synchronize

_STEPS_IN_BUDGET = 5
# A CPU's rate says nothing of a GPU's, so a large model is not worth the dozen steps that a steady figure takes.
_SLOW_STEP_SECONDS = 2


@dataclass(frozen=True)
class StepRecipe:
    """Plain values, so that the model is built only in the process that times it."""

    model: str
    spec: TrainingSpec
    optimizer: str
    precision: str
    device: str

    @classmethod
    def of(cls, job: Job) -> "StepRecipe":
        settings = job.settings
        return cls(
            *model_and_spec(settings, training_spec(job)), settings.optimizer, settings.precision, settings.device
        )

    def build_model(self, device: torch.device) -> TaskModel:
        return build_model(self.model, self.spec.task, self.spec.classes, self.spec.image_size, "placeholder").to(
            device
        )

    def first_step(self, model: TaskModel, tuning: Tuning | None = None) -> TrainingStep:
        """Tuned as is usual on the model's device, unless `tuning` is given."""
        tuning = tuning or usual_tuning(model, model.mean.device.type)
        return tuned_step(model, self.optimizer, self.precision, self.spec.image_size, tuning)

    def batch(self, step: TrainingStep, batch_size: int) -> tuple[torch.Tensor, Any]:
        return random_batch(step.model, batch_size, self.spec.image_size, self.spec.mean_objects)


def run(job: Job) -> ModelResult:
    selected, recipe = job.result("select", SelectResult), StepRecipe.of(job)
    seconds, batch_size = stage_budget(job, selected.splits[selected.train_split].kept), recipe.spec.batch_size
    if recipe.spec.task == "none":
        return ModelResult(model="", device="cpu", timings=[])
    result = ModelResult(model=recipe.model, device="cpu", timings=[])
    try:
        result = run_isolated(partial(time_steps, recipe, batch_size, seconds), seconds)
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
    model = recipe.build_model(device)
    # The first optimiser would import this, which takes seconds that are no part of a step.
    importlib.import_module("torch._dynamo")
    started, cpu_started = time.perf_counter(), time.process_time()
    step = recipe.first_step(model)
    first = Rate.of([SMALLEST_BATCH / (time.perf_counter() - started)], SMALLEST_BATCH)
    busy_seconds = (time.process_time() - cpu_started) / torch.get_num_threads()
    result = ModelResult(
        model=recipe.model,
        device=device.type,
        timings=[],
        tuning=step.tuning,
        has_attention=any(layer.heads for layer in summarize_model(model.network, recipe.model).layers),
        has_unused_parameters=any(parameter.grad is None for parameter in step.trainable),
        is_too_slow=device.type == "cpu" and busy_seconds > max(seconds / _STEPS_IN_BUDGET, _SLOW_STEP_SECONDS),
    )
    if result.is_too_slow:
        result.timings.append(StepTiming(batch_size=SMALLEST_BATCH, allowed_seconds=seconds, rate=first))
    elif device.type == "cpu" and batch_size > SMALLEST_BATCH:
        batch_size = _batch_within(step, recipe, batch_size, seconds / _STEPS_IN_BUDGET)
    while batch_size and not result.step:
        blank = StepTiming(batch_size=batch_size, allowed_seconds=seconds)
        try:
            rate = time_step(step, recipe.batch(step, batch_size), seconds)
            result.timings.append(blank.model_copy(update={"rate": rate}))
        except (RuntimeError, MemoryError) as error:
            if not is_out_of_memory(error):
                raise
            result.timings.append(stopped_by(error).recorded_in(blank))
        batch_size //= 2
    result.gpu_tuning = step.tuning if device.type == "cuda" else _tuning_for_a_gpu(step, recipe)
    return result


def time_step(step: TrainingStep, batch: tuple[torch.Tensor, Any], seconds: float, fewest_repeats: int = 3) -> Rate:
    device = step.device
    if device.type != "cpu":
        # The first step at a batch size is where cuDNN tries its algorithms, and MPS compiles its graphs.
        step(*batch)

    def train(batch: tuple[torch.Tensor, Any]) -> int:
        step(*batch)
        limit_queue(device)
        return len(batch[0])

    stream = Stream([batch], 1, train, synchronize=partial(synchronize, device))
    return time_stream(stream, seconds, Queue(), fewest_repeats=fewest_repeats)


def limit_queue(device: torch.device) -> None:
    """Call after a step. On CUDA the host runs ahead as in real training, until the driver's queue is full."""
    if device.type == "mps":
        synchronize(device)


def _batch_within(step: TrainingStep, recipe: StepRecipe, batch_size: int, seconds: float) -> int:
    """The largest halving of `batch_size` whose step should take a CPU no more than `seconds`."""
    batch = recipe.batch(step, SMALLEST_BATCH)
    started = time.perf_counter()
    loss = step.forward(*batch)
    loss.backward()
    # The optimiser's update is left out, since it costs the same for any batch.
    seconds_per_image = (time.perf_counter() - started) / SMALLEST_BATCH
    while batch_size // 2 >= SMALLEST_BATCH and batch_size * seconds_per_image > seconds:
        batch_size //= 2
    return batch_size


def _tuning_for_a_gpu(step: TrainingStep, recipe: StepRecipe) -> Tuning:
    """Whether a model takes channels-last can be tried on any device. All of torchvision's do."""
    tuning = usual_tuning(step.model, "cuda")
    if not tuning.channels_last or library_of(recipe.model) == "torchvision":
        return tuning
    tried = replace(recipe, optimizer="sgd", precision="float32").first_step(step.model, Tuning(channels_last=True))
    return replace(tuning, channels_last=tried.tuning.channels_last)
