"""A live dataset's labels and columns."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from trainready._text.phrases import counted, listed
from trainready._text.tables import text_table

if TYPE_CHECKING:
    from trainready._sources.model import ColumnSummary

_SHOWN_VALUES = 20
_USUAL_LABELS = ("label", "labels", "target", "class", "fine_label")


@dataclass(frozen=True)
class SplitDescription:
    rows: int
    label_counts: dict[str, int]
    """Rows for each class name, the most common first. A class with none is there too."""
    unlabelled: int
    columns: "dict[str, ColumnSummary]"
    """Every other column: its `kind`, and `counts` or `true_ratio`."""

    def __str__(self) -> str:
        blocks = [counted(self.rows, "row")]
        if self.label_counts:
            blocks.append(_distribution("labels", self.label_counts, self.unlabelled, self.rows))
        for name, column in self.columns.items():
            if column.kind == "categories":
                blocks.append(_distribution(name, column.counts, column.nulls, self.rows))
            elif column.kind == "boolean":
                blocks.append(text_table([[f"  {name}: {column.true_ratio:.1%} true"]]))
        if others := [name for name, column in self.columns.items() if column.kind == "other"]:
            blocks.append(text_table([[f"  Not counted: {listed(others, _SHOWN_VALUES)}"]]))
        return "\n".join(blocks)


@dataclass(frozen=True)
class DatasetDescription:
    """Statistics for each split. An object that is a single split is under the name `data`."""

    splits: dict[str, SplitDescription]

    def __repr__(self) -> str:
        return "\n\n".join(f"{name}: {split}" for name, split in self.splits.items())


def describe_dataset(dataset: Any, label_column: str | None = None) -> DatasetDescription:
    """The distribution of labels, and of every other column with few values.

    `dataset` is a PyTorch or Hugging Face dataset, a loader, a pandas or Arrow table, or a mapping of split names to
    these. No image is decoded, unless a map-style dataset has no `targets` and must be read through for its labels.
    """
    splits = dataset if isinstance(dataset, Mapping) else {"data": dataset}
    return DatasetDescription({str(name): _describe(split, label_column) for name, split in splits.items()})


def _describe(dataset: Any, label_column: str | None) -> SplitDescription:
    import pyarrow.compute as pc

    from trainready._sources.arrow_types import is_countable
    from trainready._sources.tally import Tally
    from trainready.describe._columns import read_columns

    rows, columns, class_names = read_columns(dataset)
    if label_column is not None and label_column not in columns:
        raise ValueError(f"The dataset has no column {label_column!r}. Its columns are {listed(columns, 20)}.")
    label = label_column or next((name for name in (*_USUAL_LABELS, *class_names) if name in columns), "")
    counts, unlabelled = Counter(dict.fromkeys(class_names.get(label, ()), 0)), rows
    if label and is_countable(columns[label].type):
        names = dict(enumerate(class_names.get(label, ())))
        for found in pc.value_counts(columns.pop(label)).to_pylist():
            if (value := found["values"]) not in (None, -1) and value == value:
                counts[names.get(value, str(value))] += found["counts"]
                unlabelled -= found["counts"]
    tallies = {name: Tally(name) for name in columns}
    for name, tally in tallies.items():
        tally.add(columns[name], class_names.get(name))
    summaries = {name: tally.summary(rows) for name, tally in tallies.items()}
    return SplitDescription(rows, dict(counts.most_common()), unlabelled, summaries)


def _distribution(name: str, counts: dict[str, int], missing: int, rows: int) -> str:
    shown = list(counts.items())
    if len(shown) > _SHOWN_VALUES:
        middle = shown[_SHOWN_VALUES - 5 : -3]
        shown[_SHOWN_VALUES - 5 : -3] = [(f"({len(middle):,} more)", sum(count for _, count in middle))]
    shown += [("(none)", missing)] if missing else []
    cells = [(f"    {value}", f"{count:,}", f"{count / max(rows, 1):.1%}") for value, count in shown]
    return text_table([(f"  {name}: {counted(len(counts), 'value')}", "", ""), *cells], right=(1, 2))
