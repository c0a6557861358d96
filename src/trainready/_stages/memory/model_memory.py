"""The `model_memory` stage: the model's layers, and its training step traced and, with a GPU, measured."""

import traceback

import torch

from trainready._engine.job import Job
from trainready._errors import SettingsError
from trainready._findings import Finding
from trainready._models.building import build_model, class_count
from trainready._models.layers import summarize_model
from trainready._models.tracing import trace_shapes, trace_step
from trainready._settings import Settings
from trainready._sources.labels import read_labels
from trainready._stages.memory.gpu_step import describe_gpu, measure_step
from trainready._stages.memory.result import ModelMemoryResult
from trainready._system.device import choose_device
from trainready._system.nvidia import query_gpus

_LONGEST_REASON = 300


def run(job: Job) -> ModelMemoryResult:
    # Before this process touches a GPU, so that what other processes hold there is not taken for its context.
    others = query_gpus()
    device = choose_device(job.settings.device)
    result = trace_model(job.settings, len(read_labels(job.dataset).classes))
    if device.type != "cpu":
        describe_gpu(result, device)
        if result.step:
            try:
                result.measured = measure_step(result, device, others)
            except Exception as error:
                message = f"{result.model} could not take a step on the GPU, so its figure is an unchecked estimate."
                remedy = "logs/model_memory.log has the traceback."
                result.findings.append(Finding("gpu_step_failed", "info", 1, f"{message} {_reason(error)}", remedy))
    return result


def trace_model(settings: Settings, classes: int) -> ModelMemoryResult:
    """A model that can't be built or traced gives a result that says why."""
    result = ModelMemoryResult(
        model=settings.model,
        num_classes=class_count(settings.num_classes, classes),
        image_size=settings.image_size,
        batch_size=settings.batch_size,
        optimizer=settings.optimizer,
        precision=settings.precision,
    )
    try:
        # On the meta device a model of any size is built at once and takes no memory, but not every model can be.
        _trace(result, "meta")
    except Exception:
        try:
            _trace(result, "cpu")
        except Exception as error:
            verb = "traced" if result.summary else "built"
            result.reason = f"{result.model} could not be {verb} at {result.image_size} px. {_reason(error)}"
            remedy = (
                "The memory figures leave the model out. It must take a float batch of (N, 3, image_size, image_size) "
                "without branching on its values. Use MemoryLog in a real run to measure one that does not."
            )
            result.findings.append(Finding("model_not_traced", "info", 1, result.reason, remedy))
    return result


def _trace(result: ModelMemoryResult, build_on: str) -> None:
    size = result.image_size
    with torch.device(build_on):
        model = build_model(result.model, result.num_classes, size)
        if any(map(torch.nn.parameter.is_lazy, model.parameters())):
            model(torch.zeros(2, 3, size, size))
    result.summary = summarize_model(model, result.model)
    result.summary = summarize_model(model, result.model, trace_shapes(model, (3, size, size)))
    result.step = trace_step(model, result.batch_size, size, result.optimizer, result.precision)


def _reason(error: Exception) -> str:
    traceback.print_exception(error, chain=False)
    if type(error).__name__ in ("DataDependentOutputException", "DynamicOutputShapeException"):
        return f"What it computes depends on the values in a tensor ({error})."
    text = (str(error).strip().splitlines() or [""])[0][:_LONGEST_REASON]
    return text if isinstance(error, SettingsError) else f"{type(error).__name__}: {text}"
