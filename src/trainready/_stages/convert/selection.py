"""The `select` stage: fixes each image's fate, label, split, place and file, from tables alone."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64_intdigest

from trainready._engine.job import Job
from trainready._engine.records import StageResult
from trainready._findings import Finding, raise_stops
from trainready._sources.labels import Labels, read_labels
from trainready._sources.reader import carried_bytes, carried_stamp, origins
from trainready._stages.audit.tables import image_ids, read_scan
from trainready._stages.convert.columns import clean_schema, renamed_columns
from trainready._stages.convert.decisions import decide
from trainready._stages.convert.digests import mix, row_digests
from trainready._stages.convert.drops import flags_that_drop
from trainready._stages.convert.fates import NONE, TRAIN, Fates
from trainready._stages.convert.order import cut_blocks, shuffle_keys, streamed_order, weights
from trainready._stages.convert.resplit import with_holdout
from trainready._stages.convert.result import SelectResult
from trainready._stages.convert.space import require_space_for_all, withdraw_other_formats
from trainready._stages.convert.tables import read_repairs, write_selection
from trainready._stages.convert.tally import dropped_images, findings, tally
from trainready._text.tables import write_csv
from trainready._writers.registry import FORMATS

_DROPPED = "dropped.csv"
_SCANNED = (
    *("file", "row", "item", "path", "status", "reason", "format"),
    *("needs_repair", "bytes", "width", "height", "byte_hash"),
)


def run(job: Job) -> SelectResult:
    dataset, settings = job.dataset, job.settings
    raise_stops(dataset.notes)
    labels = read_labels(dataset)
    raise_stops([*labels.notes, *_earlier_findings(job)])
    splits = with_holdout(dataset.splits, settings.holdout)
    parts = [_images_of(job, part.name, splits.index(part.split), labels) for part in job.plan.parts]
    edges = np.cumsum([0, *map(len, parts)]).tolist()
    images = pa.concat_tables(parts).combine_chunks()
    del parts
    decided = decide(job, images, edges, labels.classes, splits)
    fates, fixes = decided.fates, decided.fixes
    other, annotations = fixes.carried, fixes.columns
    marks = row_digests([images["id"]], len(images))
    stamps = (
        images["stamp"].to_numpy() ^ fixes.marks ^ np.uint64(xxh3_64_intdigest(annotations.model_dump_json().encode()))
    )
    groups = _group_numbers(decided.groups, marks)
    stamps ^= mix(groups.view(np.uint64), decided.folds.astype(np.uint64))
    added = ["group", *["fold"] * bool(settings.folds)]
    columns = {name: images[name].combine_chunks() for name in images.column_names} | {
        **_places(fates, decided.is_kept_without_edits, marks, settings.shuffle_seed),
        "split": fates.split,
        "label": fates.label,
        "group": groups,
        "fold": decided.folds,
        "relabelled": fates.is_relabelled,
        "vouched": fates.is_exempt,
        "label_cleared": fates.was_out_of_range,
        "digest": mix(
            mix(marks, row_digests([images["hash"], pa.chunked_array([stamps])], len(images))),
            fates.label.view(np.uint64),
        ),
    }
    write_selection(job, columns, edges, clean_schema(other.schema, other.features, fates.classes, added), annotations)

    sources = [(origins(dataset, name), carried_bytes(dataset, name)) for name in dataset.splits]
    result = SelectResult(
        classes=fates.classes,
        train_split=dataset.train_split,
        splits={name: tally(fates, number, sources) for number, name in enumerate(splits)},
        drop=flags_that_drop(settings.drop, settings.keep),
        resize=job.plan.settings["resize"] if job.is_on("repair") else None,
        shuffle_seed=settings.shuffle_seed,
        image_formats=_image_formats(images.select(["format", "offset"]).filter(fates.is_kept)),
        edits_applied=decided.edits_applied,
        renamed_columns=renamed_columns(other.schema.names, added),
        holdout=decided.holdout,
        pooled=[splits[number] for number in fates.pooled],
        folds=np.bincount(decided.folds[decided.folds != NONE]).tolist(),
    )
    withdraw_other_formats(job)
    if job.is_on("repair"):
        job.say(require_space_for_all(job, result))
    write_csv(job.scratch / _DROPPED, ["id", "split", "reason", "detail"], _dropped_lines(fates))
    job.publish(job.scratch / _DROPPED, job.layout.root / _DROPPED)
    result.findings = [*decided.findings, *findings(fates, result, decided.strata, converts=job.is_on("repair"))]
    if settings.folds and all(each.is_tree for each in FORMATS if job.is_on(each.stage)):
        message = "No copy in `formats` has a place for the column `fold`, so the folds are written nowhere."
        result.findings.append(Finding("folds_not_written", "warn", 1, message, "Add parquet to `formats`."))
    result.findings += fixes.publish(splits, fates.split, fates.is_kept)
    return result


def _group_numbers(groups: np.ndarray, marks: np.ndarray) -> np.ndarray:
    """From the members' ids, so that other images change none. 53 bits are exact in JSON and as floats."""
    numbers, rows = (marks >> np.uint64(11)).astype(np.int64), np.flatnonzero(groups != NONE)
    least = np.full(len(groups), np.iinfo(np.int64).max)
    np.minimum.at(least, groups[rows], numbers[rows])
    numbers[rows] = least[groups[rows]]
    return numbers


def _earlier_findings(job: Job) -> Iterator[Finding]:
    for stage in job.plan.with_needs(job.plan.needs["select"]):
        for part in job.plan.job_names(stage):
            yield from job.result(stage, StageResult, part).findings


def _images_of(job: Job, part: str, split: int, labels: Labels) -> pa.Table:
    """A row for each image of a part: what the scan found, and what `repair` made of it."""
    scan = read_scan(job, part, _SCANNED)
    rows = len(scan)
    columns = {name: scan[name].fill_null(0).to_numpy().astype(np.int64) for name in ("bytes", "width", "height")}
    columns |= {name: np.zeros(rows, bool) for name in ("repaired", "resized", "stripped")}
    columns["offset"], hashes = np.full(rows, -1), scan["byte_hash"].combine_chunks()
    if job.is_on("repair") and len(repairs := read_repairs(job, part)):
        positions, places = repairs["position"].to_numpy(), np.arange(rows)
        for name in ("offset", "bytes", "width", "height", "resized"):
            columns[name][positions] = repairs[name].to_numpy()
        columns["repaired"][positions] = scan["needs_repair"].to_numpy()[positions]
        columns["stripped"][positions] = columns["offset"][positions] < 0
        places[positions] = rows + np.arange(len(positions))
        hashes = pa.concat_arrays([hashes, *repairs["hash"].chunks]).take(places)
    # The other columns and the image's own name are not in any table, so this stands for them.
    stamp = xxh3_64_intdigest(f"{part} {carried_stamp(job.load_part(part))}".encode())
    return pa.table(
        {
            "id": image_ids(scan).cast(pa.large_string()),
            "path": scan["path"].cast(pa.large_string()),
            "status": scan["status"].cast(pa.string()),
            "format": scan["format"].cast(pa.string()),
            "fault": scan["reason"].cast(pa.large_string()),
            "split": np.full(rows, split, np.int32),
            "label": labels.lookup(scan["file"].combine_chunks(), scan["row"].to_numpy()),
            "source_bytes": scan["bytes"].fill_null(0).cast(pa.int64()),
            "source_hash": scan["byte_hash"],
            "hash": hashes,
            "stamp": np.full(rows, stamp, np.uint64),
            **columns,
        }
    )


def _image_formats(kept: pa.Table) -> list[str]:
    is_recoded = kept["offset"].to_numpy() >= 0
    own, recoded = (kept["format"].filter(rows).unique().to_pylist() for rows in (~is_recoded, is_recoded))
    return sorted({*own, *("JPEG" if name in ("JPEG", "HEIF") else "PNG" for name in recoded)})


def _places(fates: Fates, kept_without_edits: np.ndarray, marks: np.ndarray, seed: int | None) -> dict[str, np.ndarray]:
    """Each kept image's place in its split, and its block.

    Blocks are cut over a split's rows with the dropped and the moved ones still among them. So such an image changes
    the file that held it, and no other.
    """
    places, blocks = np.full(len(marks), -1), np.zeros(len(marks), np.int32)
    work = weights(fates.images["bytes"].to_numpy(), fates.images["source_bytes"].to_numpy())
    for split in range(len(fates.splits)):
        is_native, is_stored = fates.source_split == split, fates.is_kept & (fates.split == split)
        if split == TRAIN and seed is not None:
            # The keys go by position, and are drawn before the edits so that an edit moves no other image.
            is_native &= kept_without_edits
            keys = mix(marks, xxh3_64_intdigest(b"%d" % seed))
            keys[is_native] = shuffle_keys(int(is_native.sum()), seed)
            rows = np.flatnonzero(is_native | is_stored)
            rows = rows[np.argsort(keys[rows], kind="stable")]
        else:
            rows = np.flatnonzero(is_native | is_stored)
        stored = rows[is_stored[rows]]
        places[stored] = np.arange(len(stored))
        blocks[stored] = cut_blocks(work[rows], marks[rows])[is_stored[rows]]
    streamed = places.copy()
    if seed is None:
        is_stored = fates.is_kept & (fates.split == TRAIN)
        order = streamed_order(marks, is_stored, is_gap=(fates.source_split == TRAIN) & fates.is_taken_by_edit)
        streamed[order] = np.arange(len(order))
    return {"place": places, "streamed_place": streamed, "block": blocks}


def _dropped_lines(fates: Fates) -> Iterator[tuple[str, str, str, str | None]]:
    rows = np.flatnonzero(~fates.is_kept)
    for some in np.array_split(rows, len(rows) // 2**14 + 1):
        for row, image in zip(some, dropped_images(fates, some).to_pylist(), strict=True):
            yield image["id"], fates.splits[fates.source_split[row]], image["reason"], image["detail"]
