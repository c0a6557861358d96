"""The page's first screen, apart from the findings."""

from dataclasses import dataclass
from typing import NamedTuple

from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.wording import DEMO_NOTICE, channels, converted_folders, dataset_name, number, percent, request
from trainready._stages.loader_setting import LOADER_TITLES
from trainready._text.phrases import byte_size, counted, listed, mebibytes


class Figure(NamedTuple):
    label: str
    value: str
    detail: str


@dataclass(frozen=True)
class Overview:
    name: str
    source: str
    figures: list[Figure]
    settings: list[tuple[str, str]]
    advice: list[str]
    snippets: list[tuple[str, str]]
    """Titles, and text to copy."""


def overview(evidence: Evidence, summary: Summary) -> Overview:
    inputs = summary.provenance.inputs
    source = DEMO_NOTICE
    if inputs and not summary.synthetic:
        source = f"{inputs.source} · {counted(inputs.file_count, 'file')}, {byte_size(inputs.bytes)}"
    return Overview(
        name=dataset_name(summary),
        source=source,
        figures=[*_data_figures(evidence, summary), *_training_figures(evidence)],
        settings=_settings(evidence),
        advice=[*_advice(evidence), *_where(summary)],
        snippets=_snippets(evidence, summary),
    )


def _data_figures(evidence: Evidence, summary: Summary) -> list[Figure]:
    if not summary.splits:
        return []
    images = sum(split.images for split in summary.splits.values())
    splits = listed(summary.splits) if len(summary.splits) < 3 else counted(len(summary.splits), "split")
    figures = [Figure("Images", f"{images:,}", f"in {splits}")]
    audit = evidence.audit
    detail = "" if summary.classes else "no labels"
    if audit and summary.classes:
        counts = audit.splits[0].class_counts
        detail = " to ".join(dict.fromkeys(f"{count:,}" for count in (min(counts), max(counts))))
        detail += f" each in {audit.train_split}"
    figures.append(Figure("Classes", f"{len(summary.classes):,}", detail))
    if audit is None:
        return figures
    unreadable = images - sum(split.status["ok"] for split in audit.splits)
    redundant, leaked = audit.duplicates.redundant, sum(split.flags.get("leak", 0) for split in audit.splits)
    figures.append(Figure("Unreadable", f"{unreadable:,}", _share(unreadable, images, "images")))
    figures.append(Figure("Extra copies", f"{redundant:,}", _share(redundant, images, "images")))
    if held_out := images - audit.splits[0].images:
        figures.append(Figure("Leaked", f"{leaked:,}", _share(leaked, held_out, "held out")))
    return figures


def _share(part: int, whole: int, noun: str) -> str:
    return f"{percent(part, whole) if part else 'none'} of {whole:,} {noun}"


def _training_figures(evidence: Evidence) -> list[Figure]:
    figures = []
    if advice := evidence.recommend:
        figures.append(Figure("Loader speed", number(advice.rate.median), "images a second"))
    need = evidence.memory_fit.headline if evidence.memory_fit else None
    if need and not advice:
        figures.append(Figure("RAM to ask for", request(need.host_memory_mb), "with a DataLoader"))
    if need and need.device_memory_mb is not None:
        standing = "measured" if need.device_memory_is_checked else "unchecked estimate"
        figures.append(
            Figure("GPU memory", mebibytes(need.device_memory_mb), f"batch {need.setting.batch_size}, {standing}")
        )
    return figures


def _settings(evidence: Evidence) -> list[tuple[str, str]]:
    if evidence.recommend is None:
        return []
    chosen = evidence.recommend.recommended
    return [
        ("Loader", LOADER_TITLES[chosen.loader]),
        ("Batch size", f"{chosen.batch_size:,}"),
        ("Workers", str(chosen.num_workers)),
        ("Prefetch", str(chosen.prefetch_factor or "none")),
        ("RAM to ask for", request(chosen.host_memory_mb)),
        ("/dev/shm", request(chosen.shm_mb) if chosen.shm_mb else "none"),
    ]


def _advice(evidence: Evidence) -> list[str]:
    if evidence.recommend is None:
        if failed := evidence.failed_before("recommend"):
            return [f"No settings are recommended, because `{failed.stage.name}` failed."]
        return ["No settings are recommended yet. The `batching` target times the loaders and chooses one."]
    lines = [evidence.recommend.bottleneck]
    if evidence.recommend.recommended.loader == "image_loader_cached":
        lines.append("The cache holds centre crops. If you train with augmentation, set `transform` and run again.")
    if evidence.memory_fit and evidence.memory_fit.basis.trains_on == "cpu":
        lines.append("That RAM is for training on the CPU. The SLURM lines allow for a GPU.")
    return lines


def _where(summary: Summary) -> list[str]:
    return [f"The repaired data is in {converted_folders(summary)}, beside this report."] if summary.converted else []


def _snippets(evidence: Evidence, summary: Summary) -> list[tuple[str, str]]:
    texts: dict[str, str | None] = {}
    if advice := evidence.recommend:
        texts = {"PyTorch": advice.pytorch_text, "TensorFlow": advice.tensorflow_text, "SLURM": advice.sbatch_text}
    if summary.pixel_mean and summary.pixel_std:
        texts["Pixel mean and deviation"] = (
            f"mean = [{channels(summary.pixel_mean)}]\nstd = [{channels(summary.pixel_std)}]\n"
        )
    return [(title, text) for title, text in texts.items() if text]
