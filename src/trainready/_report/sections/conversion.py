"""Conversion: what was kept, repaired and dropped, the shards, and the result of verifying."""

from trainready._report.blocks import Block, Section, Status, Table
from trainready._report.charts import Bar, Bars
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import absent_section, gaps, status_of_stages
from trainready._report.wording import converted_folders
from trainready._stages.convert.result import AssembleResult, PackResult, VerifyResult
from trainready._text.phrases import byte_size, listed

_TITLE = "Conversion"
_STAGES = ("repair", "assemble", "pack", "verify")
_PLOTTED_SPLITS = 12


def conversion_section(evidence: Evidence, summary: Summary) -> Section:
    if not evidence.run.settings.formats:
        sentence = "`formats` is empty, so no copy is written, and memory and speed are measured on the source."
        return Section(_TITLE, Status("absent", "off"), sentence)
    assemble = evidence.assemble
    if assemble is None:
        return absent_section(_TITLE, evidence, _STAGES, "convert")
    blocks: list[Block] = [*gaps(evidence, _STAGES, "convert"), _bars(assemble), _counts(assemble)]
    if evidence.pack:
        blocks.append(_shards(evidence.pack))
    if evidence.verify:
        blocks.append(_verified(evidence.verify))
    if any(split.dropped for split in assemble.splits.values()):
        blocks.append(_dropped(assemble))
    return Section(
        _TITLE,
        status_of_stages(evidence, summary, _STAGES),
        _sentence(evidence, assemble, summary),
        blocks,
        "An image keeps its bytes unless it is resized, or a stock decoder would refuse or misread it: then it is "
        "repaired, as upright 8-bit RGB. Verifying reads every row back and compares its order, id, label and "
        "bytes. `trainready verify RESULTS` checks the files against their manifests at any time.",
    )


def _sentence(evidence: Evidence, assemble: AssembleResult, summary: Summary) -> str:
    splits = assemble.splits.values()
    images, kept = sum(split.images for split in splits), sum(split.kept for split in splits)
    if not kept:
        return "No image could be kept, so the copy is empty."
    repaired, resized = sum(split.repaired for split in splits), sum(split.resized for split in splits)
    place = f" in {converted_folders(summary)}" if summary.converted else ""
    changes = [f"{count:,} {verb}" for verb, count in (("repaired", repaired), ("resized", resized)) if count]
    share = "Every image is" if kept == images else f"{kept:,} of {images:,} images {'is' if kept == 1 else 'are'}"
    sentences = [f"{share} kept{place}, with {listed(changes) or 'no byte changed'}."]
    if assemble.shuffle_seed is not None:
        sentences.append(f"The {assemble.train_split} split is stored shuffled, with seed {assemble.shuffle_seed}.")
    sentences.append("Every row was read back and verified." if evidence.verify else "The copy is not verified.")
    return " ".join(sentences)


def _bars(assemble: AssembleResult) -> Bars:
    bars = [
        Bar(name, [split.unchanged, split.kept - split.unchanged, split.dropped], f"{split.images:,}")
        for name, split in list(assemble.splits.items())[:_PLOTTED_SPLITS]
    ]
    changed = "Repaired or resized" if assemble.resize else "Repaired"
    return Bars(title="Images by outcome", bars=bars, series=["Unchanged", changed, "Dropped"])


def _counts(assemble: AssembleResult) -> Table:
    columns = {"Images": "images", "Kept": "kept", "Repaired": "repaired", "Resized": "resized", "Dropped": "dropped"}
    if not assemble.resize:
        del columns["Resized"]
    rows = [
        [name, *(getattr(split, field) for field in columns.values()), byte_size(split.bytes) if split.files else "–"]
        for name, split in assemble.splits.items()
    ]
    renamed = [f"`{old}` is `{new}`" for old, new in assemble.renamed_columns.items()]
    note = f"In the clean copy, the source's column {listed(renamed)}." if renamed else ""
    return Table(title="The clean copy", columns=["Split", *columns, "Parquet"], rows=rows, note=note)


def _shards(pack: PackResult) -> Table:
    rows: list[list[str | int]] = []
    for name, split in pack.splits.items():
        fewest, extra = divmod(split.rows, max(split.shards, 1))
        balance = f"{fewest:,} or {fewest + 1:,}" if extra else f"{fewest:,}"
        sizes = dict.fromkeys(map(byte_size, (split.smallest_shard_bytes, split.largest_shard_bytes)))
        rows.append([name, split.shards, balance, " to ".join(sizes), byte_size(split.bytes)])
    content = f"uint8 tensors of {pack.tensor_size} px" if pack.tensor_size else "encoded images"
    compression = f", compressed with {pack.compression}" if pack.compression else ""
    return Table(
        title="tf.data shards",
        columns=["Split", "Shards", "Rows in each", "Size of each", "Total"],
        rows=rows,
        note=f"Rows are dealt to the shards in turn, and hold {content}{compression}.",
    )


def _verified(verify: VerifyResult) -> Table:
    rows = [
        [name, *("–" if n is None else n for n in (s.clean_rows, s.tfdata_rows, s.same_as_source, s.decoded))]
        for name, s in verify.splits.items()
    ]
    return Table(
        title="Verified",
        columns=["Split", "Parquet rows", "tf.data rows", "Same as source", "Decoded by TensorFlow"],
        rows=rows,
        note=f"Read back with TensorFlow {verify.tensorflow_version}." if verify.tensorflow_version else "",
    )


def _dropped(assemble: AssembleResult) -> Table:
    rows: list[list[str | int]] = []
    for name, split in assemble.splits.items():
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
