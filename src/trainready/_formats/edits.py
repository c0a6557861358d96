"""The edits file: a CSV of `id,action,value`, as review.html, a text editor or a spreadsheet saves it."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainready._errors import SettingsError
from trainready._text.phrases import listed
from trainready._text.tables import inert_text

COLUMNS = ("id", "action", "value", "content_hash")
"""The last two may be absent, and the user may add columns of their own."""

_TAKES = {"drop": None, "keep": None, "relabel": "a class name", "move": "a split"}
_MOST_TITLE_ROWS = 20


class Edit(NamedTuple):
    line: int
    id: str
    action: str
    """`drop`, `keep`, `relabel` or `move`."""
    value: str
    """The class for `relabel`, and the split for `move`."""
    content_hash: str
    """Of the picture that the edit was meant for, as in the audit's table. Empty where the file does not say."""
    others: dict[str, str]
    """The row's cells in the user's own columns, such as a note."""

    @property
    def key(self) -> str:
        """What it is remembered by, wherever in the file it stands."""
        return json.dumps([self.id, self.action, self.value])


def read_edits(path: str | Path) -> list[Edit]:
    """The file's edits in its order, each once. Raises SettingsError for a row that is no edit, or undoes another."""
    edits: dict[tuple[str, str], Edit] = {}
    for line, cells in _rows(path):
        image, action, value, content_hash = (cells.pop(column, "") for column in COLUMNS)
        edit = Edit(line, image, action.lower(), value, content_hash.lower(), cells)
        # A list of images that someone has decided on only in part.
        if not (action or value):
            continue
        if fault := _fault(edit, edits):
            raise SettingsError(f"edits: {path}, line {line}: {fault}")
        edits.setdefault((edit.id, edit.action), edit)
    return list(edits.values())


def with_pictures_met(edits: Iterable[Edit], memory: Path) -> list[Edit]:
    """Gives each edit that names no picture the hash of the one that it first met, as the conversion noted it."""
    met: dict[str, str] = {}
    with suppress(OSError, ValueError):
        met = json.loads(memory.read_bytes())["pictures"]
    return [edit._replace(content_hash=edit.content_hash or met.get(edit.key, "")) for edit in edits]


def _fault(edit: Edit, earlier: dict[tuple[str, str], Edit]) -> str | None:
    if not edit.id:
        return "the id is empty. Give it as review.html or flagged.csv does, or delete the row."
    if edit.action not in _TAKES:
        return f"{edit.action!r} is not an action. The actions are {listed(_TAKES)}."
    if (takes := _TAKES[edit.action]) and not edit.value:
        return f"{edit.action} needs {takes} in the column value."
    for action in _TAKES:
        if other := earlier.get((edit.id, action)):
            differs = bool(takes) and other.value != edit.value
            if differs if action == edit.action else {action, edit.action} == {"drop", "keep"}:
                return f"this contradicts line {other.line}, which is also for {edit.id}. Delete one of the two."
    return None


def _rows(path: str | Path) -> Iterator[tuple[int, dict[str, str]]]:
    try:
        text = Path(path).read_bytes().decode("utf-8-sig")
    except OSError as error:
        raise SettingsError(f"edits: {path} can't be read: {error.strerror}. Give the path of a CSV file.") from error
    except UnicodeDecodeError as error:
        raise SettingsError(f'edits: {path} is not UTF-8 text. In a spreadsheet, save it as "CSV UTF-8".') from error
    lines = io.StringIO(text, newline="").readlines()
    start, delimiter = _find_header(lines, path)
    reader = csv.reader(lines[start:], delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        header = [_column(_typed(name)) for name in next(reader)]
        if repeated := [name for name in COLUMNS if header.count(name) > 1]:
            raise SettingsError(f"edits: {path} has two columns named {repeated[0]}. Delete or rename one.")
        for row in reader:
            if any(map(_typed, row[len(header) :])):
                raise csv.Error("the row has more cells than the header")
            cells = zip(header, map(_typed, row), strict=False)
            yield start + reader.line_num, {name: cell for name, cell in cells if name}
    except csv.Error as error:
        raise SettingsError(
            f"edits: {path}, line {start + reader.line_num}: {error}. "
            f"Put double quotes around a cell that holds {delimiter!r}, and write a quote inside it twice."
        ) from error


def _find_header(lines: list[str], path: str | Path) -> tuple[int, str]:
    """The header's position, below any title, and the delimiter that it uses."""
    for position, line in enumerate(lines[:_MOST_TITLE_ROWS]):
        for delimiter in ",;\t":
            if {"id", "action"} <= {re.sub(r'[\s"]', "", name).lower() for name in line.split(delimiter)}:
                return position, delimiter
    raise SettingsError(f"edits: {path} has no header. Make its first line: id,action,value")


def _column(name: str) -> str:
    """Our own column, however it is spelled. Taken for the user's, "Content hash" would silently guard nothing."""
    letters = re.sub(r"[\s_-]", "", name).lower()
    return next((column for column in COLUMNS if column.replace("_", "") == letters), name)


def _typed(cell: str) -> str:
    """Without the apostrophe that keeps a spreadsheet from running it as a formula."""
    cell = cell.strip()
    return cell[1:] if cell == inert_text(cell[1:]) else cell
