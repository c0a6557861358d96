"""Conversion: what was kept, repaired and dropped, the shards, and the result of verifying."""

from trainready._report.blocks import Block, Section, Status, Table
from trainready._report.charts import Bar, Bars
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section, gaps, status_of_stages
from trainready._report.wording import converted_folders
from trainready._stages.convert.result import PublishResult, SelectResult
from trainready._text.phrases import byte_size, counted, listed
from trainready._writers.registry import FORMATS

_TITLE = "Conversion"
_COUNTS = {
    "Images": "images",
    "Kept": "kept",
    "Moved in": "moved_in",
    "Moved out": "moved_out",
    "Relabelled": "relabelled",
    "Repaired": "repaired",
    "Resized": "resized",
    "Location removed": "stripped",
    "Dropped": "dropped",
}
_PLOTTED_SPLITS = 12


def conversion_section(evidence: Evidence, summary: Summary) -> Section:
    if not evidence.run.settings.formats:
        sentence = "`formats` is empty, so no copy is written, and memory and speed are measured on the source."
        return Section(_TITLE, Status("absent", "off"), sentence)
    selected, stages = evidence.select, evidence.stages_of("convert")
    if selected is None:
        return absent_section(_TITLE, evidence, *stages)
    blocks: list[Block] = [*gaps(evidence, stages), _bars(selected), _counts(selected)]
    blocks += [_files(folder, published) for folder, published in evidence.published.items()]
    if any(split.dropped for split in selected.splits.values()):
        blocks.append(_dropped(selected))
    return Section(
        _TITLE,
        status_of_stages(evidence, summary, stages),
        _sentence(evidence, selected, summary),
        blocks,
        "An image keeps its bytes unless it is resized, or a stock decoder would refuse or misread it: then it is "
        "repaired, as upright 8-bit RGB. Before a copy is published, every row is read back and compared with the "
        "source: its place, id, label, image and other columns. `trainready verify RESULTS` checks the "
        "files against their manifests at any time.",
    )


def _sentence(evidence: Evidence, selected: SelectResult, summary: Summary) -> str:
    splits = selected.splits.values()
    images, kept = sum(split.images for split in splits), sum(split.kept for split in splits)
    if not kept:
        return "No image could be kept, so the copy is empty."
    place = f" in {converted_folders(summary)}" if summary.converted else ""
    verbs = {"repaired": "repaired", "resized": "resized", "stripped": "stripped of their location"}
    counts = {verb: sum(getattr(split, field) for split in splits) for field, verb in verbs.items()}
    changes = [f"{count:,} {verb}" for verb, count in counts.items() if count]
    share = "Every image is" if kept == images else f"{kept:,} of {images:,} images {'is' if kept == 1 else 'are'}"
    sentences = [f"{share} kept{place}, with {listed(changes) or 'no byte changed'}."]
    if selected.edits_applied:
        sentences.append(f"{counted(selected.edits_applied, 'edit was', 'edits were')} applied.")
    if selected.pooled:
        sentences.append(f"`resplit` put {listed(selected.pooled)} into {selected.train_split}.")
    if selected.holdout:
        cuts = listed(f"{selected.splits[name].kept:,} for {name}" for name in selected.holdout)
        sentences.append(f"Of {selected.train_split}, `holdout` took {cuts}.")
    if selected.folds:
        sizes = " to ".join(dict.fromkeys(f"{size:,}" for size in (min(selected.folds), max(selected.folds))))
        sentences.append(f"The {len(selected.folds)} folds of {selected.train_split} have {sizes} images each.")
    if selected.shuffle_seed is not None:
        sentences.append(f"The {selected.train_split} split is stored shuffled, with seed {selected.shuffle_seed}.")
    elif streamed := [f"`{each.folder}/`" for each in FORMATS if each.is_streamed and each.folder in summary.converted]:
        sentences.append(f"In {listed(streamed)}, {selected.train_split} is stored shuffled.")
    is_verified = evidence.outcomes["verify"].state == "done"
    sentences.append("Every row was read back and verified." if is_verified else "The copy is not verified.")
    return " ".join(sentences)


def _bars(selected: SelectResult) -> Bars:
    bars = [
        Bar(name, [split.unchanged, split.kept - split.unchanged, split.dropped], f"{split.kept + split.dropped:,}")
        for name, split in list(selected.splits.items())[:_PLOTTED_SPLITS]
    ]
    changed = "Changed" if any(split.resized or split.stripped for split in selected.splits.values()) else "Repaired"
    return Bars(title="Images by outcome", bars=bars, series=["Unchanged", changed, "Dropped"])


def _counts(selected: SelectResult) -> Table:
    splits = selected.splits.values()
    shown = {
        title: field
        for title, field in _COUNTS.items()
        if field in ("images", "kept", "repaired", "dropped") or any(getattr(split, field) for split in splits)
    }
    rows = [[name, *(getattr(split, field) for field in shown.values())] for name, split in selected.splits.items()]
    renamed = [f"`{old}` is `{new}`" for old, new in selected.renamed_columns.items()]
    note = f"In the converted data, the source's column {listed(renamed)}." if renamed else ""
    return Table(title="The converted splits", columns=["Split", *shown], rows=rows, note=note, wide=len(shown) > 5)


def _files(folder: str, published: PublishResult) -> Table:
    note = " ".join(filter(None, (published.note, published.reader and f"Read back with {published.reader}.")))
    if any(format.is_tree for format in FORMATS if format.folder == folder):
        sizes = [(name, split.rows, byte_size(split.bytes)) for name, split in published.splits.items()]
        return Table(
            title=f"{published.title}, in {folder}/", columns=["Split", "Images", "Total"], rows=sizes, note=note
        )
    decodes = any(split.decoded is not None for split in published.splits.values())
    rows: list[list[str | int]] = [
        [
            name,
            split.shards,
            " to ".join(dict.fromkeys(f"{count:,}" for count in split.shard_rows)),
            " to ".join(dict.fromkeys(map(byte_size, split.shard_bytes))),
            byte_size(split.bytes),
            split.rows,
            *[split.decoded or 0] * decodes,
        ]
        for name, split in published.splits.items()
    ]
    return Table(
        title=f"{published.title} shards, in {folder}/",
        columns=["Split", "Shards", "Rows in each", "Size of each", "Total", "Rows verified", *["Decoded"] * decodes],
        rows=rows,
        note=note,
        wide=True,
    )


def _dropped(selected: SelectResult) -> Table:
    rows: list[list[str | int]] = []
    for name, split in selected.splits.items():
        for reason, count in split.dropped_by_reason.items():
            first = next((image for image in split.dropped_examples if image.reason == reason), None)
            example = " ".join(filter(None, (first.id, first.detail and f"({first.detail})"))) if first else ""
            rows.append([name, reason, example, count])
    return Table(
        title="Dropped",
        columns=["Split", "Reason", "For example", "Images"],
        rows=rows,
        text_columns=3,
        note="`dropped.csv` lists every one.",
        wide=True,
    )
