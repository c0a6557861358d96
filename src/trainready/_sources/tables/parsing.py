"""Reads CSV, TSV, plain lists, JSON, JSON Lines, YAML and parquet as tables. Ids keep their zeros."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv
import pyarrow.parquet as pq
import yaml

from trainready._sources.arrow_types import plain_type
from trainready._sources.card import class_names
from trainready._sources.listing import IMAGE_EXTENSIONS, PARQUET_EXTENSIONS, extension
from trainready._sources.parquet.footers import features_in
from trainready._sources.splits import STANDARD, canonical, split_in_name
from trainready._text.phrases import MIB, byte_size
from trainready._text.yaml_text import load_yaml

_YAML = (".yaml", ".yml")
TABLE_EXTENSIONS = PARQUET_EXTENSIONS | {".csv", ".tsv", ".txt", ".lst", ".list", ".json", ".jsonl", ".ndjson", *_YAML}
MOST_BYTES = 1024 * MIB
MOST_JSON_BYTES = 256 * MIB
MOST_COLUMNS = 2000

_HEAD_LINES = 200
_NAME_THEN_REST = re.compile(rf"(.*?\.(?:{'|'.join(e[1:] for e in sorted(IMAGE_EXTENSIONS))}))\s+(.*)", re.IGNORECASE)


class NotATable(Exception):
    """Why a file can't be read as a table. Without `is_damage` it is valid, and holds something else."""

    def __init__(self, cause: str, is_damage: bool = True) -> None:
        super().__init__(cause)
        self.is_damage = is_damage


@dataclass
class ParsedTable:
    """One way to read a file."""

    columns: list[pa.Array]
    names: list[str] | None = None
    """None where the first row may be a header: that is known only once the column of file names is."""
    class_names: dict[str, tuple[str, ...]] = field(default_factory=dict)


def read_sheets(stream: IO[bytes], name: str, size: int) -> Iterator[ParsedTable]:
    """The ways in which the file can be a table, the likeliest first. Raises NotATable."""
    kind = extension(name)
    if size > (limit := MOST_JSON_BYTES if kind == ".json" else MOST_BYTES):
        raise NotATable(f"it is larger than {byte_size(limit)}")
    try:
        if kind in PARQUET_EXTENSIONS:
            yield _parquet(stream)
            return
        text = io.TextIOWrapper(stream, "utf-8-sig").read()
        if kind in _YAML:
            yield _from_json(load_yaml(text, getattr(yaml, "CBaseLoader", yaml.BaseLoader)))
        elif kind == ".json" and not re.match(r"\s*\{.*\}\n\s*\{", text[:100_000]):
            yield _from_json(json.loads(text))
        elif kind in (".json", ".jsonl", ".ndjson"):
            yield _from_json([_json_line(line, n) for n, line in enumerate(text.split("\n"), 1) if line.strip()])
        else:
            yield from _text_sheets(text, is_list=kind not in (".csv", ".tsv"))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise NotATable(f"line {line} is not UTF-8 text") from error
    except (ValueError, RecursionError, csv.Error, pa.ArrowException, yaml.YAMLError) as error:
        raise NotATable(f"it can't be parsed: {' '.join(str(error).split())[:200]}") from error


def _json_line(line: str, number: int) -> Any:
    try:
        return json.loads(line)
    except json.JSONDecodeError as error:
        raise NotATable(f"line {number} is not JSON: {error.msg}") from error


def _parquet(stream: IO[bytes]) -> ParsedTable:
    table = pq.ParquetFile(stream).read(use_threads=False)
    columns = [column.cast(plain_type(column.type)).combine_chunks() for column in table.columns]
    named = {name: class_names(feature) for name, feature in features_in(table.schema).items()}
    return ParsedTable(columns, table.column_names, {name: names for name, names in named.items() if names})


def _from_json(value: Any) -> ParsedTable:
    """A list of records, rows or names; or a mapping from names to values, or from groups to such lists."""
    if isinstance(value, dict) and {"images", "annotations"} <= value.keys():
        raise NotATable("it holds annotations in COCO's form", is_damage=False)
    if isinstance(value, dict) and len(inner := [v for v in value.values() if isinstance(v, dict | list)]) == 1:
        value = inner[0] if isinstance(inner[0], dict) and _has_split_lists(inner[0]) else value
    if isinstance(value, dict):
        lists = {key: items for key, items in value.items() if isinstance(items, list)}
        if _has_split_lists(value):
            groups = {key: items for key, items in lists.items() if split_in_name(str(key))}
            value = [_with_key(key, "split", item) for key, items in groups.items() for item in items]
        elif len(lists) == 1 and (
            len(value) > 1 or next(iter(lists)).lower() in ("data", "images", "labels", "annotations")
        ):
            value = next(iter(lists.values()))
        elif (
            lists
            and len(lists) == len(value)
            and not any(extension(key) in IMAGE_EXTENSIONS for key in islice(value, 5))
        ):
            value = [_with_key(key, "group", item) for key, items in lists.items() for item in items]
        else:
            value = [_with_key(key, "key", item if isinstance(item, dict) else [item]) for key, item in value.items()]
    if not isinstance(value, list) or not value:
        raise NotATable("it holds no rows", is_damage=False)
    if all(isinstance(row, dict) for row in value):
        names = list(dict.fromkeys(key for row in value for key in row))
        _check_width(len(names))
        return ParsedTable([_array([row.get(name) for row in value]) for name in names], names)
    rows = [row if isinstance(row, list) else [row] for row in value]
    _check_width(width := max(map(len, rows)))
    return ParsedTable([_array([row[i] if i < len(row) else None for row in rows]) for i in range(width)], [""] * width)


def _has_split_lists(value: dict[str, Any]) -> bool:
    return any(isinstance(items, list) and canonical(key) in STANDARD for key, items in islice(value.items(), 20))


def _with_key(key: str, name: str, item: Any) -> Any:
    return {name: key, **item} if isinstance(item, dict) else [key, *(item if isinstance(item, list) else [item])]


def _array(values: list[Any]) -> pa.Array:
    try:
        return pa.array(values)
    except (pa.ArrowException, OverflowError):
        return pa.array([v if v is None or isinstance(v, str) else json.dumps(v) for v in values], pa.string())


def _check_width(columns: int) -> None:
    if columns > MOST_COLUMNS:
        raise NotATable(f"it has more than {MOST_COLUMNS:,} columns")


def _text_sheets(text: str, is_list: bool) -> Iterator[ParsedTable]:
    if "\0" in text[:4096]:
        raise NotATable("line 1 is not UTF-8 text")
    head = [line.rstrip("\n") for line in islice(io.StringIO(text[: 4 * MIB]), _HEAD_LINES)]
    shapes = [(*_shape(head, delimiter), delimiter) for delimiter in "\t,;|"]
    share, width, skipped, delimiter = max(
        shapes, key=lambda shape: (shape[1] > 1, shape[0], shape[3] == "\t", shape[1])
    )
    if width > 1 and share > 0.5:
        _check_width(width)
        yield _delimited(text, delimiter, width, skipped)
    lines = [line for line in map(str.strip, text.split("\n")) if line and not line.startswith("#")]
    if not lines:
        raise NotATable("it is empty", is_damage=False)
    if is_list and (sheet := _spaced(lines)):
        yield sheet
    matches = map(_NAME_THEN_REST.fullmatch, lines)
    rows = [
        [match[1], *match[2].split()] if match else [line.strip('"')]
        for match, line in zip(matches, lines, strict=True)
    ]
    if len({len(row) for row in rows[1:]}) > 1:
        rows = [[row[0], " ".join(row[1:])] for row in rows]
    yield _from_rows(rows, len(rows[-1]))
    if is_list and any(" " in line for line in lines):
        yield _from_rows([line.split(maxsplit=1) for line in lines], 2)


def _shape(head: list[str], delimiter: str) -> tuple[float, int, int]:
    """With this delimiter: the share of rows that have the usual width, that width, and the lines above the table."""
    reader = csv.reader(head, delimiter=delimiter, skipinitialspace=True)
    rows, line = [], 0
    for row in reader:
        if any(cell.strip() for cell in row) and not (row[0].startswith("# ") or row[0].startswith("sep=")):
            rows.append((line, len(row), sum(bool(cell.strip()) for cell in row)))
        line = reader.line_num
    if not rows:
        return 0, 0, 0
    width, count = max(Counter(cells for _, cells, _ in rows).items(), key=lambda pair: (pair[1], pair[0]))
    usual = sorted(filled for _, cells, filled in rows if cells == width)[count // 2]
    # A title fills one or two cells. A header may leave its first cell empty, as pandas does.
    first = next(
        i for i, (_, cells, filled) in enumerate(rows) if cells >= width and filled >= max(min(usual, 2), usual - 1)
    )
    return count / (len(rows) - first), width, rows[first][0]


def _delimited(text: str, delimiter: str, width: int, skipped: int) -> ParsedTable:
    ragged: list[str] = []

    def keep(row: Any) -> str:
        ragged.append(row.text)
        return "skip"

    body = text.split("\n", skipped)[-1]
    if f'{delimiter} "' in body:
        # Arrow takes a quote after a space as text.
        return _from_rows(list(_cells(io.StringIO(body), delimiter, width, skipped)), width)
    names = [str(index) for index in range(width)]
    table = pyarrow.csv.read_csv(
        pa.BufferReader(body.encode()),
        pyarrow.csv.ReadOptions(use_threads=False, column_names=names, block_size=16 * MIB),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=True, invalid_row_handler=keep),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    if any(row.count('"') % 2 for row in ragged) or (
        table.num_rows and body.count('"') % 2 and "\n" in table[-1][-1].as_py()
    ):
        lines = enumerate(text.split("\n"), 1)
        raise NotATable(
            f"a quote in line {next((n for n, line in lines if line.count(chr(34)) % 2), 1)} is never closed"
        )
    if any(any(row[width:]) for row in csv.reader(ragged, delimiter=delimiter, skipinitialspace=True)):
        # Arrow does not say in which line.
        list(_cells(io.StringIO(body), delimiter, width, skipped))
    padded = _from_rows(list(_cells(ragged, delimiter, width, skipped)), width).columns
    return ParsedTable(
        [
            pc.utf8_trim_whitespace(pa.concat_arrays([*column.chunks, more]))
            for column, more in zip(table.columns, padded, strict=True)
        ]
    )


def _cells(lines: Any, delimiter: str, width: int, skipped: int) -> Iterator[list[str]]:
    for row in (reader := csv.reader(lines, delimiter=delimiter, skipinitialspace=True)):
        if any(cell.strip() for cell in row[width:]):
            shown = delimiter.join(row)[:80]
            raise NotATable(
                f"line {skipped + reader.line_num} ({shown}) has {len(row)} cells, and the others have {width}"
            )
        if row and not row[0].startswith("#"):
            yield [cell.strip() for cell in row]


def _spaced(lines: list[str]) -> ParsedTable | None:
    """Columns between spaces. Above them may be a count, and a header that has no name for the first column."""
    width = len(lines[-1].split())
    first = next(i for i, line in enumerate(lines) if len(line.split()) == width)
    if not 1 < width <= MOST_COLUMNS or first > 2 or any(len(line.split()) != width for line in lines[first:]):
        return None
    above = lines[first - 1].split() if first else []
    header = [["file", *above]] if len(above) == width - 1 and not re.search(r"\d$|\.", above[0]) else []
    if not all(line.isdecimal() for line in lines[: first - len(header)]):
        return None
    cells = pc.utf8_split_whitespace(pa.array([*map(" ".join, header), *lines[first:]], pa.string()))
    return ParsedTable([pc.list_element(cells, index) for index in range(width)])


def _from_rows(rows: list[list[str]], width: int) -> ParsedTable:
    return ParsedTable([pa.array([row[i] if i < len(row) else "" for row in rows], pa.string()) for i in range(width)])
