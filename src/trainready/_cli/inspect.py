"""Describe a dataset, or any parquet file, from its footers and small columns.

Examples:
  trainready inspect ~/data/birds
  trainready inspect 'shards/train-*.parquet' --set label_column=species
"""

from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

from trainready._cli.options import add_data_arguments, settings_from
from trainready._cli.printing import print_findings, print_table
from trainready._system.processes import do_without_pandas
from trainready._text.phrases import byte_size, counted, listed, printable

if TYPE_CHECKING:
    from trainready._stages.inspect.result import InspectResult, SplitSummary

_FILES_SHOWN = 12
_VALUES_SHOWN = 12


def configure(parser: ArgumentParser) -> None:
    add_data_arguments(parser)


def run(arguments: Namespace) -> int:
    do_without_pandas()

    from trainready._stages.inspect.inspect import inspect_any

    result = inspect_any(arguments.data, settings_from(arguments))
    print(printable(result.source))
    print_table("Source", ("", ""), _facts(result))
    if result.has_files_per_split:
        splits = [(s.name, s.files, s.rows, s.row_groups, byte_size(s.bytes)) for s in result.splits]
        print_table("Splits", ("split", "files", "rows", "row groups", "size"), splits)
    else:
        print_table("Splits", ("split", "rows", "size"), [(s.name, s.rows, byte_size(s.bytes)) for s in result.splits])
    if result.files:
        print_table("Files", ("split", "file", "rows", "size"), _files(result))
    if result.columns:
        columns = [(c.name, c.type, "" if c.role == "other" else c.role) for c in result.columns]
        print_table("Schema", ("column", "type", "used as"), columns)
    print_table("First row", ("", ""), result.first_row.items())
    for split in result.splits:
        if values := list(_values(result, split)):
            print_table(f"Values in {split.name}", ("", ""), values)
    print_findings(result.findings, arguments)
    return 0


def _facts(result: "InspectResult") -> Iterator[tuple[str, str]]:
    facts = {
        "subset": result.subset,
        "commit": result.revision,
        "read as": result.how_read,
        "images": result.image_storage,
        "first images": listed(result.sampled_formats),
        "extensions": _counts(result.extensions),
        "classes": result.classes and f"{len(result.classes):,}",
        "codecs": listed(result.codecs),
        "largest row group": result.files and byte_size(result.largest_row_group_bytes),
    }
    return ((name, str(value)) for name, value in facts.items() if value)


def _files(result: "InspectResult") -> Iterator[tuple[str, str, int, str]]:
    for splits in dict.fromkeys(tuple(file.splits) for file in result.files):
        files, names = [file for file in result.files if tuple(file.splits) == splits], listed(splits)
        shown = files if len(files) <= _FILES_SHOWN else files[: _FILES_SHOWN // 2]
        yield from ((names, file.name, file.rows, byte_size(file.bytes)) for file in shown)
        if rest := files[len(shown) :]:
            more = f"… {counted(len(rest), 'more file')}, up to {rest[-1].name}"
            yield names, more, sum(file.rows for file in rest), byte_size(sum(file.bytes for file in rest))


def _values(result: "InspectResult", split: "SplitSummary") -> Iterator[tuple[str, str]]:
    if result.classes:
        present = sorted(
            ((n, c) for n, c in zip(result.classes, split.label_counts, strict=True) if c), key=lambda p: -p[1]
        )
        extra = _counts({"unlabelled": split.unlabelled, "out of range": split.out_of_range})
        classes = f"{len(present):,} of {counted(len(result.classes), 'class', 'classes')}"
        yield "labels", f"{classes}: {'; '.join(filter(None, [_counts(dict(present)), extra]))}"
    for column in split.columns:
        nulls = f"; null {column.nulls:,}" if column.nulls else ""
        if column.kind == "boolean":
            yield column.name, f"{column.true_ratio:.1%} true{nulls}"
        elif column.kind == "categories":
            yield column.name, f"{_counts(column.counts)}{nulls}" if column.counts else "all null"
    if others := [column.name for column in split.columns if column.kind == "other"]:
        yield "not counted", ", ".join(others)


def _counts(counts: Mapping[str, int]) -> str:
    pairs = [f"{value} {count:,}" for value, count in counts.items() if count]
    if len(pairs) > _VALUES_SHOWN + 2:
        pairs[_VALUES_SHOWN:-1] = [f"… {len(pairs) - _VALUES_SHOWN - 1:,} more"]
    return ", ".join(pairs)
