"""What the summary and the page's first screen say of training: the task, figures, settings and commands."""

import shlex
import sys
from contextlib import suppress

from trainready._annotations.columns import find_columns
from trainready._errors import TrainreadyError
from trainready._models.spec import Task, tasks_of
from trainready._report.evidence import Evidence
from trainready._report.wording import number, request
from trainready._sources.reader import carried_columns
from trainready._stages.annotations.result import annotations_of
from trainready._stages.batching.result import LoadersResult, RecommendResult
from trainready._stages.memory.result import LOADER_TITLES, MemoryFitResult
from trainready._stages.memory.task import labelled_classes
from trainready._text.phrases import mebibytes

_COMMANDS = {
    "train.py": ("PyTorch", sys.executable),
    "train.sbatch": ("SLURM", "sbatch"),
    "train_tensorflow.py": ("TensorFlow", sys.executable),
}
_YOLO_MODELS = {"detect": "", "segment": "-seg", "obb": "-obb", "pose": "-pose"}


def training_task(evidence: Evidence) -> Task:
    """From the stages that have run."""
    run, selected = evidence.run, evidence.select
    kinds: list[str] = []
    if annotated := annotations_of(run):
        kinds = annotated.kinds
    elif evidence.dataset and run.plan.jobs.get("annotations"):
        # What fails here has failed the annotations' stage too, and the report says why.
        with suppress(TrainreadyError, OSError):
            kinds = find_columns(carried_columns(evidence.dataset), None, run.settings.column_roles).kinds
    tasks = tasks_of(kinds, labelled_classes(selected) if selected else len(evidence.classes))
    return run.settings.task if run.settings.task in tasks else tasks[0]


def training_figures(evidence: Evidence) -> list[tuple[str, str, str]]:
    """Labels, values and details."""
    figures, advice, fit = [], _advice(evidence), evidence.outcomes["memory_fit"].result(MemoryFitResult)
    if advice:
        detail = "images a second" + ", extrapolated" * advice.lead.recommended.extrapolated
        figures.append(("Loader speed", number(advice.lead.rate.median), detail))
    if fit and not advice:
        figures.append(("RAM to ask for", request(fit.headline.host_memory_mb), "with a DataLoader"))
    if fit and (need := fit.headline).device_memory_mb is not None:
        standing = "measured" if need.device_memory_is_checked else "unchecked estimate"
        figures.append(("GPU memory", mebibytes(need.device_memory_mb), f"batch {need.setting.batch_size}, {standing}"))
    return figures


def training_settings(evidence: Evidence) -> list[tuple[str, str]]:
    if (advice := _advice(evidence)) is None:
        return []
    chosen = advice.lead.recommended
    reckoned = " (extrapolated)" * chosen.extrapolated
    return [
        ("Loader", LOADER_TITLES[chosen.loader]),
        ("Batch size", f"{chosen.batch_size:,}"),
        ("Workers", f"{chosen.num_workers}{reckoned}"),
        ("Prefetch", str(chosen.prefetch_factor or "none")),
        *[("Cores for each GPU", f"{chosen.cpus_per_task}{reckoned}")] * bool(chosen.cpus_per_task),
        ("RAM to ask for", request(chosen.host_memory_mb)),
        *[("/dev/shm", request(chosen.shm_mb))] * bool(chosen.shm_mb),
    ]


def training_advice(evidence: Evidence) -> list[str]:
    """A paragraph each."""
    if (advice := _advice(evidence)) is None:
        if failed := evidence.failed_before("recommend"):
            return [f"No settings are recommended, because `{failed.stage.name}` failed."]
        return ["No settings are recommended yet. The `batching` target times the loaders and chooses one."]
    lines = [" ".join([advice.lead.bottleneck, *advice.lead.ways_out[:2]]), *advice.lead.job_notes]
    if advice.lead.recommended.loader == "image_loader_cached":
        lines.append("The cache holds centre crops. If you train with augmentation, set `transform` and run again.")
    fit = evidence.outcomes["memory_fit"].result(MemoryFitResult)
    if fit and fit.basis.trains_on == "cpu" and advice.lead.scripts:
        lines.append("The RAM above is for training on the CPU. The SLURM script allows for a GPU.")
    return lines


def training_snippets(evidence: Evidence) -> dict[str, str | None]:
    """Commands to copy, by their titles."""
    root, advice = evidence.run.layout.root, _advice(evidence)
    commands = {}
    for template, name in advice.lead.scripts.items() if advice else ():
        title, program = _COMMANDS[template]
        commands[title] = [program, str(root / "job" / name)]
    if yolo := evidence.published.get("yolo"):
        task, timed = yolo.settings["yolo_task"], evidence.outcomes["time_loaders"].result(LoadersResult)
        words = ["yolo", task, "train", f"data={root / 'yolo' / 'data.yaml'}", f"model=yolo11n{_YOLO_MODELS[task]}.pt"]
        commands["Ultralytics command"] = words + ([f"imgsz={timed.spec.image_size}"] if timed else [])
    return {title: f"{shlex.join(words)}\n" for title, words in commands.items()}


def _advice(evidence: Evidence) -> RecommendResult | None:
    return evidence.outcomes["recommend"].result(RecommendResult)
