"""The `assemble` stage: chooses the images to keep, numbers their labels and writes the clean parquet."""

from collections.abc import Iterator

import pyarrow as pa

from trainready._engine.job import Job
from trainready._engine.ledger import Ledger
from trainready._sources.labels import read_labels
from trainready._sources.parquet.other_columns import other_schema
from trainready._stages.convert.card import card
from trainready._stages.convert.clean_files import write_split
from trainready._stages.convert.columns import clean_schema, portable_schema, renamed_columns
from trainready._stages.convert.kept_rows import kept_rows, other_bytes
from trainready._stages.convert.manifest import CARD, CleanManifest, CleanSplit, origins
from trainready._stages.convert.result import AssembleResult
from trainready._stages.convert.selection import write_selection
from trainready._stages.convert.space import require_space, stored_bytes
from trainready._stages.convert.tables import read_kept, read_selection
from trainready._stages.convert.tally import dropped_rows, findings, tally, total
from trainready._text.tables import write_csv
from trainready.progress import Progress

_DROPPED = "dropped.csv"


def run(job: Job) -> AssembleResult:
    dataset, settings = job.dataset, job.settings
    labels = read_labels(dataset)
    write_selection(job, labels)
    result = AssembleResult(
        formats=list(settings.formats),
        classes=labels.classes,
        train_split=dataset.train_split,
        splits={split: tally(read_selection(job, split)) for split in dataset.splits},
        drop=list(settings.drop),
        resize=settings.resize,
        shuffle_seed=settings.shuffle_seed,
    )
    if settings.formats:
        _check_space(job, result)
    write_csv(job.scratch / _DROPPED, ["id", "split", "reason", "detail"], _dropped(job))
    job.publish(job.scratch / _DROPPED, job.layout.root / _DROPPED)
    if "parquet" in settings.formats:
        _write_clean(job, result)
    cleared = (read_kept(job, split, ["label_was_out_of_range"]).column(0) for split in dataset.splits)
    result.findings = list(findings(result, sum(map(total, cleared))))
    return result


def _check_space(job: Job, result: AssembleResult) -> None:
    """For the whole conversion, so that a disk too small for the second copy does not waste the first."""
    # This is `pack`'s setting. It changes nothing that this stage writes, so it stays out of the key.
    tensor_size = job.plan.settings["tensor_size"]
    needs = {}
    if "parquet" in result.formats:
        needs["clean/"] = sum(
            stored_bytes(s.image_bytes, s.kept) + other_bytes(job, n) for n, s in result.splits.items()
        )
    if "tfdata" in result.formats:
        needs["tfdata/"] = sum(stored_bytes(s.image_bytes, s.kept, tensor_size) for s in result.splits.values())
    job.say(require_space(job, needs, to_be_freed=sum(Ledger(job.layout, "pack").files.values())))


def _dropped(job: Job) -> Iterator[tuple[str, str, str, str | None]]:
    for split in job.dataset.splits:
        for batch in dropped_rows(read_selection(job, split)).to_batches():
            yield from ((row["id"], split, row["reason"], row["detail"]) for row in batch.to_pylist())


def _write_clean(job: Job, result: AssembleResult) -> None:
    """Also enters the files and the renamed columns in `result`."""
    folder = job.scratch / "clean"
    other = portable_schema(other_schema(job.dataset))
    schema = clean_schema(job.dataset, other, result.classes)
    result.renamed_columns = renamed_columns(other.names)
    splits = {}
    with Progress(sum(split.kept for split in result.splits.values()), "assemble", "images", job.console) as progress:
        for name, split in result.splits.items():
            tables = kept_rows(job, name, result.shuffle_seed_of(name), other)
            shards = write_split(folder, name, schema, _counted(tables, progress))
            split.files, split.bytes = len(shards), sum(shard.bytes for shard in shards)
            source = origins(job.dataset, name)
            splits[name] = CleanSplit(rows=split.kept, dropped=split.dropped_by_reason, shards=shards, source=source)
    manifest = CleanManifest(classes=result.classes, renamed_columns=result.renamed_columns, splits=splits)
    manifest.write(folder)
    (folder / CARD).write_bytes(card(manifest).encode())
    job.publish(folder, job.layout.clean)


def _counted(tables: Iterator[pa.Table], progress: Progress) -> Iterator[pa.Table]:
    for table in tables:
        yield table
        progress.advance(len(table))
