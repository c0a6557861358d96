"""The `inspect` stage: what the files hold, from footers, small columns and a few images."""

from collections import Counter
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from trainready._engine.job import Job
from trainready._settings.source import SourceSettings
from trainready._sources.card import class_names
from trainready._sources.labels import UNLABELLED, Labels, read_labels
from trainready._sources.listing import extension
from trainready._sources.model import Dataset, Part, Sample
from trainready._sources.opening import Data, open_dataset, open_tables
from trainready._sources.reader import READERS, carried_columns, read_samples, whole_split
from trainready._sources.rules.image_column import UnclearImageColumn
from trainready._sources.signatures import image_format
from trainready._sources.tally import Tally, as_text
from trainready._stages.inspect.result import FileSummary, InspectResult, SchemaColumn, SplitSummary
from trainready._text.phrases import listed

_IMAGES_SAMPLED = 16


def run(job: Job) -> InspectResult:
    result = inspect_dataset(job.dataset)
    for split in result.splits:
        files = job.dataset.files.of_split(split.name)
        last = f" … {files.name(len(files) - 1)} ({len(files):,} files)" if len(files) > 1 else ""
        job.say(f"{split.name}: {split.rows:,} rows in {files.name(0)}{last}")
    return result


def inspect_any(data: Data, settings: SourceSettings) -> InspectResult:
    """Describe a dataset, or parquet that is not one."""
    try:
        return inspect_dataset(open_dataset(data, settings))
    except UnclearImageColumn as reason:
        if not isinstance(data, str):
            raise
        result = _describe_files(open_tables(data, settings))
        result.image_storage = f"not found. {reason}"
        return result


def inspect_dataset(dataset: Dataset) -> InspectResult:
    labels = read_labels(dataset)
    result = _describe_files(dataset)
    result.findings += labels.notes
    result.classes = labels.classes
    for split in result.splits:
        _count_labels(split, labels.of_split(split.name), len(labels.classes))
    samples = list(islice(read_samples(whole_split(dataset, dataset.train_split)), _IMAGES_SAMPLED))
    result.sampled_formats = dict(Counter(image_format(s.data) or "unknown" for s in samples if s.data).most_common())
    result.how_read = _how_read(dataset, labels, samples)
    if 0 <= (label := int(labels.ids[0])) < len(labels.classes):
        column = dataset.files[0].label_column or "label"
        stored, name = result.first_row.get(column), labels.classes[label]
        result.first_row[column] = name if stored in (None, name) else f"{stored} ({name})"
    return result


def _how_read(dataset: Dataset, labels: Labels, samples: list[Sample]) -> str:
    if not samples or not dataset.derivation:
        return ""
    ids = labels.lookup([sample.file for sample in samples], [sample.row for sample in samples]).tolist()
    named = [
        (sample, labels.classes[i]) for sample, i in zip(samples, ids, strict=True) if 0 <= i < len(labels.classes)
    ]
    sample, name = named[0] if named else (samples[0], None)
    label = f"the label {as_text(name)} ({dataset.derivation.label})" if named else "no label"
    place = sample.file if dataset.files.are_images else sample.id
    others = carried_columns(dataset).schema.names
    beside = f" Its other columns: {listed(others, 5)}." if others else ""
    return f"{place} is in {dataset.train_split} ({dataset.derivation.split}), with {label}.{beside}"


def _describe_files(dataset: Dataset) -> InspectResult:
    """All that can be said without images or labels, and so of any parquet."""
    reader = READERS[dataset.kind]
    result = InspectResult(
        findings=list(dataset.notes),
        source=dataset.source,
        kind=dataset.kind,
        file_noun=reader.noun,
        subset=dataset.subset,
        revision=dataset.revision,
        files=[],
        splits=[_describe_split(whole_split(dataset, split)) for split in dataset.splits],
        image_storage=reader.survey(dataset.location, dataset.files[0]).storage,
        first_row={name: as_text(value) for name, value in reader.first_row(dataset.location, dataset.files).items()},
    )
    if dataset.files.are_images:
        result.extensions = dict(Counter(extension(name) for (name,) in dataset.files.values("name")).most_common())
    else:
        _add_files(result, dataset)
    return result


def _describe_split(part: Part) -> SplitSummary:
    files = part.files
    tallies: dict[str, Tally] = {}
    for name, values, feature in READERS[part.kind].small_columns(part):
        tally = tallies.setdefault(name, Tally(name))
        if values is None:
            tally.is_counting = False
        else:
            tally.add(values, class_names(feature))
    rows = files.rows
    # A file that a column divides counts toward each split by its share of the rows.
    size = (
        files.total_bytes
        if files.are_images
        else sum(f.size * max(f.rows, 1) // max(f.first_rows[-1], 1) for f in files)
    )
    return SplitSummary(
        name=part.split,
        files=len(files),
        rows=rows,
        row_groups=0 if files.are_images else sum(len(file.row_groups) for file in files),
        bytes=size,
        columns=[tally.summary(rows) for tally in tallies.values()],
    )


def _add_files(result: InspectResult, dataset: Dataset) -> None:
    columns: dict[str, SchemaColumn] = {}
    files: dict[str, FileSummary] = {}
    for file in dataset.files:
        # The dataset lists a file that a column divides once for each of its splits.
        if seen := files.get(file.name):
            seen.splits.append(file.split)
            seen.rows += file.rows
            continue
        survey = READERS[dataset.kind].survey(dataset.location, file)
        roles = {file.label_column: "label", file.image.name if file.image else None: "image"}
        for name, kind in survey.types.items():
            if name not in columns:
                columns[name] = SchemaColumn.model_validate(
                    {"name": name, "type": kind, "role": roles.get(name, "other")}
                )
        result.codecs = sorted({*result.codecs, *survey.codecs})
        result.image_storage = survey.storage if file.has_paths else result.image_storage
        result.largest_row_group_bytes = max([result.largest_row_group_bytes, *(size for _, size in file.row_groups)])
        files[file.name] = FileSummary(
            name=file.name, splits=[file.split], rows=file.rows, row_groups=len(file.row_groups), bytes=file.size
        )
    result.files, result.columns = list(files.values()), list(columns.values())


def _count_labels(split: SplitSummary, ids: NDArray[np.int64], classes: int) -> None:
    valid = ids[(ids >= 0) & (ids < classes)]
    split.label_counts = np.bincount(valid, minlength=classes).tolist()
    split.unlabelled = int((ids == UNLABELLED).sum())
    split.out_of_range = len(ids) - len(valid) - split.unlabelled
