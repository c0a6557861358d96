"""Writes results/job: the scripts that train the task's model with the recommended loader."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from trainready._engine.job import Job
from trainready._errors import SettingsError
from trainready._models.names import check_task
from trainready._models.spec import SMALLEST_CROP, Task
from trainready._settings.paths import anchored
from trainready._stages.batching.job_data import KEPT_ROWS, JobData, NeedsCopy, job_data
from trainready._stages.batching.result import LoadersResult, ModelResult, RecommendResult
from trainready._stages.batching.scripts import Duration, python_script, sbatch_script, write_scripts
from trainready._stages.convert.result import SelectResult
from trainready._stages.memory.result import LoaderSetting, Prediction
from trainready._stages.memory.task import NO_JOB
from trainready._text.phrases import counted

_MEASURES = {"classification": "accuracy", "detection": "mAP", "segmentation": "mIoU"}


class JobSizes(NamedTuple):
    need: Prediction
    """The memory of a job with GPUs."""
    caching_seconds: float
    page_cache_bytes: int
    """The data that the loader's rate needs in RAM."""
    tfdata: LoaderSetting | None


def write_job(job: Job, timed: LoadersResult, advice: RecommendResult, sizes: JobSizes) -> None:
    """Fills in the advice's `scripts` and `job_notes`. Where there can be no job, an earlier one is removed."""
    folder, task, model = job.layout.root / "job", timed.spec.task, job.result("time_model", ModelResult)
    texts: dict[str, str] = {}
    (folder / KEPT_ROWS).unlink(missing_ok=True)
    try:
        if task != "none":
            check_task(model.model, task)
            data = job_data(job, task)
            texts = dict(_scripts(job, folder, data, timed, model, advice, sizes))
        advice.job_notes = list(_notes(job, data, task, model)) if texts else [NO_JOB]
    except SettingsError as error:
        advice.job_notes = [f"No job is written. {error}"]
    except NeedsCopy as error:
        advice.job_notes = [f"No job is written: {error}, so it needs `clean/`. Add `parquet` to `formats`."]
    advice.scripts = write_scripts(folder, texts)
    for name, written in advice.scripts.items():
        if written != name:
            advice.job_notes.append(f"You have edited `job/{name}`, so it is kept. The new one is `job/{written}`.")
    # So that a script which is deleted is written again.
    files = [*advice.scripts.values(), *[KEPT_ROWS] * (folder / KEPT_ROWS).is_file()]
    stage_folder = job.layout.stage_folder(job.stage.name)
    job.relied_on += [stage_folder / os.path.relpath(folder / name, stage_folder) for name in files]


def _scripts(
    job: Job,
    folder: Path,
    data: JobData,
    timed: LoadersResult,
    model: ModelResult,
    advice: RecommendResult,
    sizes: JobSizes,
) -> Iterator[tuple[str, str]]:
    settings, spec, chosen = job.settings, timed.spec, advice.recommended
    names = anchored({"model": model.model, "transform": timed.transform}, Path.cwd())
    common: dict[str, object] = {
        "TRAIN_SPLIT": data.train,
        "VALIDATION_SPLIT": data.validation,
        "IMAGE_SIZE": spec.image_size,
    }
    common |= {"FOLD": data.fold, "BATCH_SIZE": chosen.batch_size, "EPOCHS": settings.epochs, "SEED": settings.seed}
    constants: dict[str, object] = {
        "DATA": data.path,
        "TASK": spec.task,
        "MASK_VALUES": spec.mask_values,
        "TRANSFORM": names["transform"],
        "LOADER": chosen.loader,
        "NUM_WORKERS": chosen.num_workers,
        "PREFETCH_FACTOR": chosen.prefetch_factor,
        "CACHE": str(folder / "cache") if chosen.loader == "image_loader_cached" else None,
        "MODEL": names["model"],
        "NUM_CLASSES": settings.num_classes,
        "OPTIMIZER": settings.optimizer,
        "PRECISION": settings.precision,
        "GPU_TUNING": model.gpu_tuning,
        "FIND_UNUSED_PARAMETERS": model.has_unused_parameters,
        "LEARNING_RATE": _learning_rate(settings.optimizer, spec.task, model.has_attention),
    }
    yield "train.py", python_script("train.py", common | constants)

    validated = job.result("select", SelectResult).splits[data.validation].kept if data.validation else 0
    epoch_seconds = advice.epoch_seconds * (1 + validated / timed.images) / advice.node.gpus
    lasts = Duration(epoch_seconds, sizes.caching_seconds, advice.model_images_per_second is not None)
    arguments = chosen, sizes.need, advice.node, settings, lasts, sizes.page_cache_bytes
    yield "train.sbatch", sbatch_script(folder / "train.py", *arguments)

    if sizes.tfdata:
        constants = {"DATA": str(job.layout.tfdata), "NUM_CLASSES": spec.classes, "SMALLEST_CROP": SMALLEST_CROP}
        constants |= {"THREADS": sizes.tfdata.num_workers, "PREFETCH": sizes.tfdata.batches_ahead}
        constants["RANDOM_CROP"] = timed.transform == "random_crop"
        yield "train_tensorflow.py", python_script("train_tensorflow.py", common | constants)


def _learning_rate(optimizer: str, task: Task, has_attention: bool) -> float:
    """What is usual for fine-tuning. None was tuned on the user's data."""
    if optimizer == "sgd":
        return 2e-3
    return 5e-5 if has_attention else 3e-4 if task == "classification" else 1e-4


def _notes(job: Job, data: JobData, task: Task, model: ModelResult) -> Iterator[str]:
    trains = f"`job/train.py` fine-tunes {model.model} for {task}, over {counted(job.settings.epochs, 'epoch')}"
    if data.validation or data.fold is not None:
        scored = data.validation or f"fold {data.fold} of {data.train}"
        yield f"{trains}, and keeps the checkpoint with the best {_MEASURES[task]} on {scored}."
    else:
        yield (
            f"{trains}. There is no validation split, so it scores nothing: set `holdout={{validation: 0.1}}`, or "
            "`folds=5`. A test split is left for the end, as choosing a checkpoint by it would spoil its score."
        )
    if model.step is None and model.timings:
        yield f"The model could not take a step here, so the job may fail too. {model.timings[-1].reason}"
