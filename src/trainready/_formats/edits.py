"""The edits file: a CSV of `id,action,value`, as review.html, a text editor or a spreadsheet saves it."""

import csv
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from trainready._errors import SettingsError
from trainready._system.files import write_if_changed
from trainready._text.phrases import listed
from trainready._text.tables import typed_text

COLUMNS = ("id", "action", "value", "content_hash")
"""The last two may be absent, and the user may add columns of their own."""
BOX = "box"
"""The further column that the actions on one box need."""
NEW_CLASS = "new:"
"""Before a class's name, it says that the dataset need not have that class yet."""
REJECT = "reject"
"""The action that records a proposal about a box which a person rejected. It changes nothing in the copy."""

_OF_IMAGES = {"drop": None, "keep": None, "relabel": "a class name", "move": "a split"}
_OF_BOXES = {"remove_box": None, "relabel_box": "a class name", "move_box": "a box", "add_box": "a class name"}
_TAKES = _OF_IMAGES | _OF_BOXES | {REJECT: "the kind of proposal"}
BOX_ACTIONS = tuple(_OF_BOXES)
_MOST_TITLE_ROWS = 20
_BESIDE_ID = re.compile(r'^[ "]*id[ "]*([,;\t])|([,;\t])[ "]*id[ "]*(?:\2|\s*$)', re.IGNORECASE)


class Edit(NamedTuple):
    line: int
    id: str
    action: str
    """`drop`, `keep`, `relabel`, `move`, `reject` or one of `BOX_ACTIONS`."""
    value: str
    """The class, the split or the box that the action takes."""
    content_hash: str
    """Of the picture that the edit was meant for, as in the audit's table. Empty where the file does not say."""
    others: dict[str, str]
    """The row's cells in further columns, such as a note."""

    @property
    def box(self) -> str:
        return self.others.get(BOX, "") if self.action in (*BOX_ACTIONS, REJECT) else ""

    @property
    def key(self) -> str:
        """What it is remembered by, wherever in the file it stands."""
        return json.dumps([self.id, self.action, self.value, *filter(None, [self.box])])


def read_edits(path: str | Path, with_rejections: bool = False) -> list[Edit]:
    """The file's edits in its order, each once. Raises SettingsError for a row that is no edit, or undoes another."""
    edits: dict[tuple[str, ...], Edit] = {}
    for line, cells in _rows(path):
        image, action, value, content_hash = (cells.pop(column, "") for column in COLUMNS)
        edit = Edit(line, image, action.lower(), value, content_hash.lower(), cells)
        # A list of images that someone has decided on only in part.
        if not (action or value):
            continue
        if fault := _fault(edit, edits):
            raise SettingsError(f"edits: {path}, line {line}: {fault}")
        edits.setdefault((edit.id, edit.action, *([edit.box, edit.value] if edit.box else [])), edit)
    return [edit for edit in edits.values() if with_rejections or edit.action != REJECT]


def distinct_names(classes: Sequence[str]) -> list[str]:
    """The names as the pages and the edits file have them. Classes that share one get their ids: `cat (class 3)`."""
    uses = Counter(name.strip() for name in classes)
    return [
        name if uses[name.strip()] == 1 and name.strip() else f"{name} (class {n})" for n, name in enumerate(classes)
    ]


def class_by_distinct_name(classes: Sequence[str], text: str) -> int | None:
    """The id in `cat (class 3)`, if that class has that name."""
    if (found := re.fullmatch(r"(.*)\(class ([0-9]{1,9})\)", text.strip(), re.DOTALL)) is None:
        return None
    label = int(found[2])
    return label if label < len(classes) and classes[label].strip() == found[1].strip() else None


def with_resolved_images(edits: Iterable[Edit], memory: Path) -> list[Edit]:
    """Each edit with the id of the image that the conversion found for it, and that picture's hash if it gives none."""
    met: dict[str, dict[str, str]] = {}
    with suppress(OSError, ValueError):
        met = json.loads(memory.read_bytes())
    ids, pictures = met.get("ids", {}), met.get("pictures", {})
    return [
        edit._replace(id=ids.get(edit.key, edit.id), content_hash=edit.content_hash or pictures.get(edit.key, ""))
        for edit in edits
    ]


def remember_resolved_images(met: Mapping[str, Edit], memory: Path) -> None:
    """`met` is by the key of each edit as the file has it."""
    pictures, ids = {key: edit.content_hash for key, edit in met.items()}, {key: edit.id for key, edit in met.items()}
    write_if_changed(memory, json.dumps({"format_version": 1, "pictures": pictures, "ids": ids}).encode())


def _fault(edit: Edit, earlier: dict[tuple[str, ...], Edit]) -> str | None:
    if not edit.id:
        return "the id is empty. Give it as review.html or flagged.csv does, or delete the row."
    if edit.action not in _TAKES:
        return f"{edit.action!r} is not an action. The actions are {listed(_TAKES, len(_TAKES))}."
    if (takes := _TAKES[edit.action]) and not edit.value:
        return f"{edit.action} needs {takes} in the column value."
    if edit.action in (*BOX_ACTIONS, REJECT) and not edit.box:
        return f"{edit.action} needs a column {BOX}, with a box's number or its x, y, width and height."
    for action in _OF_IMAGES:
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
        header = [_column(typed_text(name)) for name in next(reader)]
        if repeated := [name for name in COLUMNS if header.count(name) > 1]:
            raise SettingsError(f"edits: {path} has two columns named {repeated[0]}. Delete or rename one.")
        if "action" not in header:
            raise SettingsError(f"edits: {path} has no column action. Make its first line: id,action,value")
        for row in reader:
            if any(map(typed_text, row[len(header) :])):
                raise csv.Error("the row has more cells than the header")
            cells = zip(header, map(typed_text, row), strict=False)
            yield start + reader.line_num, {name: cell for name, cell in cells if name}
    except csv.Error as error:
        raise SettingsError(
            f"edits: {path}, line {start + reader.line_num}: {error}. "
            f"Put double quotes around a cell that holds {delimiter!r}, and write a quote inside it twice."
        ) from error


def _find_header(lines: list[str], path: str | Path) -> tuple[int, str]:
    """The header's position, below any title, and the delimiter that stands beside its `id`."""
    for position, line in enumerate(lines[:_MOST_TITLE_ROWS]):
        if (found := _BESIDE_ID.search(line)) and "action" in line.lower():
            return position, found[1] or found[2]
    raise SettingsError(f"edits: {path} has no header. Make its first line: id,action,value")


def _column(name: str) -> str:
    """Our own column, however it is spelled. Taken for the user's, "Content hash" would silently guard nothing."""
    letters = re.sub(r"[\s_-]", "", name).lower()
    return next((column for column in (*COLUMNS, BOX) if column.replace("_", "") == letters), name)
