"""Dataset: splits, files, schema, classes and other columns."""

from collections import Counter

from trainready._formats.edits import distinct_names
from trainready._report.blocks import Block, Facts, Section, Table
from trainready._report.charts import Bar, Bars, Line, Plot, linear_axis
from trainready._report.evidence import Evidence
from trainready._report.schema import Summary
from trainready._report.status import DATASET_FINDINGS, absent_section, status_of_findings
from trainready._report.wording import clipped, percent
from trainready._sources.model import ColumnSummary
from trainready._stages.inspect.result import InspectResult
from trainready._text.phrases import byte_size, counted, listed

_TITLE = "Dataset"
_SERIES = 6
_BARRED_CLASSES = 20
_EXTREMES = 4
_MOST_COLUMNS = 100
_NAMED_VALUES = 5
_TABLED_COLUMNS = 5


def dataset_section(evidence: Evidence, summary: Summary) -> Section:
    source = evidence.inspect
    if source is None:
        return absent_section(_TITLE, evidence, "inspect")
    rows, size = sum(split.rows for split in source.splits), sum(split.bytes for split in source.splits)
    if not source.files:
        content = f"{counted(rows, 'image file')} ({byte_size(size)})"
    else:
        content = f"{counted(rows, 'row')} in {counted(len(source.files), source.file_noun)} ({byte_size(size)})"
    labels = counted(len(source.classes), "class", "classes") if source.classes else "no labels"
    if summary.annotations:
        labels = listed([*[labels] * bool(source.classes), *summary.annotations])
    names = listed(split.name for split in source.splits)
    division = f"split into {names}" if len(source.splits) > 1 else f"all in {names}"
    blocks = [*_class_charts(source), _splits(source), _storage(evidence, source), *_other_columns(source)]
    return Section(
        _TITLE,
        status_of_findings(f for f in summary.findings if f.stage == "inspect" or f.id in DATASET_FINDINGS),
        f"{content}, with {labels}, {division}.",
        [*blocks, *_appendices(source)],
        "From the files' footers and small columns. The counts are of rows, readable or not.",
    )


def _class_charts(source: InspectResult) -> list[Block]:
    if not (classes := distinct_names(source.classes)):
        return []
    splits = source.splits[:_SERIES]
    if len(source.classes) <= _BARRED_CLASSES:
        by_class = zip(classes, *(split.label_counts for split in splits), strict=True)
        bars = [Bar(name, counts, " + ".join(f"{count:,}" for count in counts)) for name, *counts in by_class]
        return [Bars(title="Rows in each class", bars=bars, series=[split.name for split in splits], wide=True)]
    first = splits[0]
    ranked = sorted(range(len(source.classes)), key=lambda label: -first.label_counts[label])
    counts = [first.label_counts[label] for label in ranked]
    # Only the corners of the staircase, which are few however many classes there are.
    drops = [rank for rank in range(1, len(counts)) if counts[rank] != counts[rank - 1]]
    corners = [corner for rank in drops for corner in ((rank, counts[rank - 1]), (rank, counts[rank]))]
    plot = Plot(
        title=f"Rows in each class of {first.name}",
        alt=f"The {len(counts):,} classes of {first.name} have from {counts[-1]:,} to {counts[0]:,} rows each.",
        x=linear_axis("Classes, from largest to smallest", len(counts), whole=True),
        y=linear_axis("Rows", counts[0], whole=True),
        lines=[Line(first.name, [(0, counts[0]), *corners, (len(counts), counts[-1])], filled=True)],
    )
    extremes = [(classes[label], first.label_counts[label]) for label in ranked[:_EXTREMES] + ranked[-_EXTREMES:]]
    bars = [Bar(name, [count], f"{count:,}") for name, count in extremes]
    bars.insert(_EXTREMES, Bar(f"… {len(counts) - 2 * _EXTREMES:,} more", [], ""))
    return [plot, Bars(title=f"The largest and smallest classes of {first.name}", bars=bars)]


def _splits(source: InspectResult) -> Table:
    columns: dict[str, list[str | int]] = {
        "Split": [split.name for split in source.splits],
        "Rows": [split.rows for split in source.splits],
    }
    if source.files and source.has_files_per_split:
        columns["Files"] = [split.files for split in source.splits]
        columns["Row groups"] = [split.row_groups for split in source.splits]
    columns["Size"] = [byte_size(split.bytes) for split in source.splits]
    if source.classes:
        columns["Classes"] = [sum(map(bool, split.label_counts)) for split in source.splits]
        if any(split.unlabelled or split.out_of_range for split in source.splits):
            columns["No class"] = [split.unlabelled + split.out_of_range for split in source.splits]
    return Table(title="Splits", columns=list(columns), rows=list(zip(*columns.values(), strict=True)))


def _storage(evidence: Evidence, source: InspectResult) -> Facts:
    items = [("Images", source.image_storage)]
    if audit := evidence.audit:
        formats: Counter[str] = sum((Counter(split.formats) for split in audit.splits), Counter())
        modes: Counter[str] = sum((Counter(split.modes) for split in audit.splits), Counter())
        items += [("Formats", _shares(formats)), ("Colour modes", _shares(modes))]
    else:
        items.append(("Formats of the first few", _shares(Counter(source.sampled_formats))))
    items.append(("File extensions", _shares(Counter(source.extensions))))
    if source.files:
        items.append(("Label column", listed(column.name for column in source.columns if column.role == "label")))
        items.append(("Compression", listed(source.codecs)))
        items.append(("Largest row group", byte_size(source.largest_row_group_bytes)))
    return Facts(title="How it is stored", items=[item for item in items if item[1]])


def _other_columns(source: InspectResult) -> list[Block]:
    names = list(dict.fromkeys(column.name for split in source.splits for column in split.columns))
    counted_names = {column.name for split in source.splits for column in split.columns if column.kind != "other"}
    rows = [
        [column.name, split.name, _values(column)]
        for name in [name for name in names if name in counted_names][:_MOST_COLUMNS]
        for split in source.splits[:_SERIES]
        for column in split.columns
        if column.name == name
    ]
    if rest := [name for name in names if name not in counted_names]:
        rows.append([listed(rest, 20), "all", "Not counted: the values are too many or too large."])
    columns = ["Column", "Split", "Values"]
    table = Table(title="Other columns", columns=columns, rows=rows, text_columns=3, wide=True, folded=len(rows) > 12)
    return [table] if rows else []


def _values(column: ColumnSummary) -> str:
    if column.kind == "categories":
        text = f"{counted(len(column.counts), 'value')}: {_shares(Counter(column.counts))}"
    elif column.true_ratio is not None:
        text = f"{percent(column.true_ratio)} true"
    else:
        text = "not counted"
    return f"{text}; {column.nulls:,} null" if column.nulls else text


def _shares(counts: Counter[str]) -> str:
    total = counts.total()
    return listed((f"{clipped(name)} ({percent(n, total)})" for name, n in counts.most_common()), _NAMED_VALUES)


def _value_tables(source: InspectResult) -> list[Table]:
    """Every value of the first few columns that have more than the table of other columns names."""
    splits = source.splits[:_SERIES]
    by_column: dict[str, dict[str, dict[str, int]]] = {}
    for split in splits:
        for column in split.columns:
            for value, count in column.counts.items():
                by_column.setdefault(column.name, {}).setdefault(value, {})[split.name] = count
    return [
        Table(
            title=f"All {len(values):,} values of {name}",
            columns=["Value", *(split.name for split in splits)],
            rows=[[value, *(counts.get(split.name, 0) for split in splits)] for value, counts in values.items()],
            folded=True,
        )
        for name, values in by_column.items()
        if len(values) > _NAMED_VALUES
    ][:_TABLED_COLUMNS]


def _appendices(source: InspectResult) -> list[Block]:
    tables: list[Block] = []
    if len(source.classes) > _BARRED_CLASSES:
        splits = source.splits[:_SERIES]
        tables.append(
            Table(
                title=f"All {len(source.classes):,} classes",
                columns=["Id", "Class", *(split.name for split in splits)],
                rows=[
                    [str(label), name, *(split.label_counts[label] for split in splits)]
                    for label, name in enumerate(source.classes)
                ],
                text_columns=2,
                folded=True,
            )
        )
    tables += _value_tables(source)
    if source.files:
        tables += [
            Table(
                title="Schema and first row",
                columns=["Column", "Role", "Type", "First row"],
                rows=[[c.name, c.role, c.type, source.first_row.get(c.name, "")] for c in source.columns],
                text_columns=4,
                folded=True,
            ),
            Table(
                title="Files",
                columns=["File", "Split", "Rows", "Row groups", "Size"],
                rows=[[f.name, listed(f.splits), f.rows, f.row_groups, byte_size(f.bytes)] for f in source.files],
                text_columns=2,
                folded=True,
            ),
        ]
    return tables
