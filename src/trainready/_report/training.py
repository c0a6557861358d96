"""What the page's first screen says of training: figures, the settings to train with, and the text to paste."""

from trainready._report.evidence import Evidence
from trainready._report.wording import TRANSFORM_TITLES, number, request
from trainready._stages.batching.result import RecommendResult
from trainready._stages.memory.result import LOADER_TITLES, MemoryFitResult
from trainready._text.phrases import mebibytes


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
    lines = [" ".join([advice.lead.bottleneck, *advice.lead.ways_out[:2]])]
    if advice.augmented:
        lines.append(
            f"That is for {TRANSFORM_TITLES['random_crop']}. If you train without augmentation: "
            f"{advice.recommended.title}, at {number(advice.rate.median)} images a second."
        )
    elif advice.recommended.loader == "image_loader_cached":
        lines.append("The cache holds centre crops. If you train with augmentation, set `transform` and run again.")
    fit = evidence.outcomes["memory_fit"].result(MemoryFitResult)
    if fit and fit.basis.trains_on == "cpu":
        lines.append("The RAM above is for training on the CPU. The SLURM script allows for a GPU.")
    return lines


def training_snippets(evidence: Evidence) -> dict[str, str | None]:
    """Text to copy, by its title."""
    if (advice := _advice(evidence)) is None:
        return {}
    texts: dict[str, str | None] = {}
    for prefix, each in {"": advice.lead, **({"Centre crops: ": advice} if advice.augmented else {})}.items():
        own = {"PyTorch": each.pytorch_text, "TensorFlow": each.tensorflow_text, "SLURM": each.sbatch_text}
        texts |= {prefix + title: text for title, text in own.items()}
    return texts


def _advice(evidence: Evidence) -> RecommendResult | None:
    return evidence.outcomes["recommend"].result(RecommendResult)
