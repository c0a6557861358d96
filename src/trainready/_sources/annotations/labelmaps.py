"""The names of a mask's classes: CVAT's labelmap.txt, Roboflow's _classes.csv, and CamVid's tables of colours."""

import io
import re
from collections.abc import Iterator
from typing import NamedTuple, TypedDict

from trainready._findings import Finding, doubt
from trainready._settings.source import SourceSettings
from trainready._sources.annotations.choices import leaving_out
from trainready._sources.annotations.collector import PARSE_ERRORS, cause
from trainready._sources.annotations.text_tables import columns_in, rows_of
from trainready._sources.listing import Listing, extension
from trainready._sources.vocabulary import stem
from trainready._text.phrases import MIB

_NAMED = re.compile(r"label.?map|label.?colou?rs|class.?dict|classes|colou?r.?map|palette", re.IGNORECASE)
_MOST_BYTES = MIB
_CVAT_LINE = re.compile(r"(.+?):(?:(\d+), *(\d+), *(\d+))?:[^:]*:[^:]*|(.+?):(\d+), *(\d+), *(\d+):?")
_CAMVID_LINE = re.compile(r"(\d{1,3})\s+(\d{1,3})\s+(\d{1,3})\s+(\S.*)")
_NAME_COLUMNS = ("name", "class", "classname", "classnames", "label")
_VALUE_COLUMNS = ("pixelvalue", "value", "trainid", "index", "id")


class MaskClass(TypedDict):
    """An item of `mask_classes`, in a mask column's declaration."""

    name: str
    value: int | None
    """In a grey mask, or as a palette's index."""
    colour: list[int] | None


class LabelMap(NamedTuple):
    classes: list[MaskClass]
    """Empty if no file names them."""
    files: set[str]
    doubts: list[Finding]


def read_labelmap(listing: Listing, settings: SourceSettings) -> LabelMap:
    """For a dataset that has masks. Each split may have a file of its own, and they must not contradict each other."""
    found = LabelMap([], set(), [])
    origins: dict[object, tuple[str, str]] = {}
    for entry in listing.others.with_extension({".txt", ".csv"}):
        if not _NAMED.search(stem(entry.name)) or entry.size > _MOST_BYTES:
            continue
        try:
            with listing.open(entry.name) as file:
                content = file.read()
            classes = list(_from_table(content, entry.name) if extension(entry.name) == ".csv" else _from_text(content))
        except PARSE_ERRORS as error:
            message = f"{entry.name} names the masks' classes, and can't be read: {cause(error)}."
            choice = leaving_out("the classes need no names", [entry.name], settings)
            found.doubts.append(doubt(message, "Fix the file.", [choice], [entry.name]))
            found.files.add(entry.name)
            continue
        found.files.update([entry.name] if classes else ())
        for each in classes:
            key = each["value"] if each["value"] is not None else str(each["colour"])
            if key not in origins:
                origins[key] = each["name"], entry.name
                found.classes.append(each)
            elif origins[key][0] != each["name"] and origins[key][1] != entry.name:
                name, first = origins[key]
                message = f"{first} calls the masks' value {key} {name}, and {entry.name} calls it {each['name']}."
                choices = [
                    leaving_out(f"{right} is right for all masks", [wrong], settings)
                    for right, wrong in ((first, entry.name), (entry.name, first))
                ]
                found.doubts.append(doubt(message, "Export them together.", choices, [first, entry.name]))
                break
    return found


def _from_text(content: bytes) -> Iterator[MaskClass]:
    """Nothing for a file of another kind, such as a list of names alone."""
    numbered = enumerate(map(str.strip, content.decode("utf-8-sig").splitlines()), 1)
    lines = [(number, line) for number, line in numbered if line and not line.startswith("#")]
    pattern = next((each for each in (_CVAT_LINE, _CAMVID_LINE) if lines and each.fullmatch(lines[0][1][:500])), None)
    for value, (number, line) in enumerate(lines if pattern else ()):
        if not pattern or not (match := pattern.fullmatch(line[:500])):
            raise ValueError(f"line {number} is not a name and a colour, as the first is")
        parts = list(filter(None, match.groups()))
        if pattern is _CVAT_LINE:
            # A grey mask's value is the line's position.
            yield MaskClass(name=parts[0].strip(), value=value, colour=list(map(int, parts[1:])) or None)
        else:
            yield MaskClass(name=parts[3], value=None, colour=list(map(int, parts[:3])))


def _from_table(content: bytes, file_name: str) -> Iterator[MaskClass]:
    keys = [re.sub(r"[\W_]", "", word) for word in re.split("[,;\t]", content.decode("latin-1").lower().split("\n")[0])]
    if "pixelvalue" not in "".join(keys) and not {"g", "green"} & set(keys):
        return
    header, *rows = rows_of(columns_in(io.BytesIO(content), file_name, len(content)))
    places = {re.sub(r"[\W_]", "", title.lower()): at for at, title in enumerate(header)}
    name, value = (next((places[w] for w in words if w in places), None) for words in (_NAME_COLUMNS, _VALUE_COLUMNS))
    channels = [places[word] for word in ("r", "red", "g", "green", "b", "blue") if word in places]
    for row in rows if name is not None and (value is not None or len(channels) == 3) else ():
        cells = [row[at] for at in [*channels, *([] if value is None else [value])]]
        if not all(map(str.isdecimal, cells)):
            raise ValueError(f"the row {', '.join(row)[:80]} has no whole number for a value or a colour")
        colour = [int(row[at]) for at in channels] if len(channels) == 3 else None
        yield MaskClass(name=row[name or 0], value=None if value is None else int(row[value]), colour=colour)
