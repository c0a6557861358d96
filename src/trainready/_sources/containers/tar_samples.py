"""Reads WebDataset: a tar in which consecutive members of one name, up to its first dot, are a sample."""

import json
import re
from collections.abc import Iterator
from typing import Any

from trainready._sources.containers.record_index import MOST_COLUMNS, Blob, Record
from trainready._sources.containers.record_reader import RecordReader, Walk
from trainready._sources.containers.streams import Damage, Stream, Window
from trainready._sources.containers.tar_headers import TarMember, tar_codec, walk_tar
from trainready._sources.listing import IMAGE_EXTENSIONS
from trainready._sources.signatures import is_image

KEY, FOLDER = "__key__", "__folder__"
CLASS_SUFFIXES = ("cls", "cls2", "class", "label")

_NUMBER_SUFFIXES = frozenset({*CLASS_SUFFIXES, "index", "inx", "id", "count"})
_TEXT_SUFFIXES = frozenset({"txt", "text", "caption", "transcript", "json", "jsn", "xml", *_NUMBER_SUFFIXES})
_LONGEST_TEXT = 16 << 20
_IGNORABLE = re.compile(r"(^|/)(\.[^/]*|Thumbs\.db|desktop\.ini)$|(^|/)(__MACOSX|PaxHeaders?[.\d]*)/")


class WebDatasetReader(RecordReader):
    """A member is a column under its suffix, but for `json`, whose fields are columns under their own names."""

    noun = "tar shard"
    holder = "member"

    def codec(self, window: Window) -> str | None:
        return tar_codec(window)

    def walk(self, stream: Stream, walk: Walk) -> Iterator[Record]:
        start, key = stream.position, None
        members: dict[str, Any] = {}
        try:
            for member in walk_tar(stream):
                if member.kind == "damage":
                    # The sample that was under way may have lost a member.
                    yield Record(start if members else member.start, {}, member.target)
                    start, key, members = member.start, None, {}
                elif member.kind != "folder" and not is_ignorable_member(member.name):
                    own_key, suffix = split_name(member.name)
                    if not suffix or member.kind != "file":
                        walk.stray(member.name)
                        continue
                    if own_key != key or suffix in members or len(members) > MOST_COLUMNS:
                        yield from _sample(start, key, members, walk)
                        start, key, members = member.start, own_key, {}
                    members[suffix] = _value(stream, member, suffix, walk)
        except Damage as damage:
            yield Record(start, {}, str(damage))
        else:
            yield from _sample(start, key, members, walk)

    def path_of(self, values: dict[str, Any], column: str) -> str | None:
        return f"{values[KEY]}.{column}"


def split_name(name: str) -> tuple[str, str]:
    """A member's key and suffix."""
    folder, slash, leaf = name.removeprefix("./").rpartition("/")
    stem, _, suffix = leaf.partition(".")
    return folder + slash + stem, suffix.lower()


def is_ignorable_member(name: str) -> bool:
    return _IGNORABLE.search(name) is not None


def names_an_image(suffix: str) -> bool:
    return f".{suffix.rpartition('.')[2]}" in IMAGE_EXTENSIONS


def _value(stream: Stream, member: TarMember, suffix: str, walk: Walk) -> Any:
    kind = suffix.rpartition(".")[2]
    if kind in _TEXT_SUFFIXES and member.size <= _LONGEST_TEXT:
        if not walk.parses:
            return None
        data = stream.exactly(member.size)
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError:
            return Blob(member.offset, member.size, data, False)
        try:
            return json.loads(text) if kind in ("json", "jsn") else int(text) if kind in _NUMBER_SUFFIXES else text
        except (ValueError, RecursionError):
            return text.strip() or None
    if walk.loads(suffix, member.size):
        data = stream.exactly(member.size)
        return Blob(member.offset, member.size, data, names_an_image(kind) or is_image(data[:32]))
    return Blob(
        member.offset, member.size, None, names_an_image(kind) or is_image(stream.exactly(min(member.size, 32)))
    )


def _sample(start: int, key: str | None, members: dict[str, Any], walk: Walk) -> Iterator[Record]:
    """The record that these members make, unless they have neither an image nor a class, as a README has not."""
    has_image = any(isinstance(value, Blob) and value.is_image for value in members.values())
    if not has_image and members.keys().isdisjoint(CLASS_SUFFIXES):
        for suffix in members:
            walk.stray(f"{key}.{suffix}")
        return
    values = {KEY: key, **members}
    if key and "/" in key:
        values[FOLDER] = key.rpartition("/")[0]
    if isinstance(fields := values.get("json"), dict) and len(fields) <= MOST_COLUMNS // 4:
        del values["json"]
        for name, value in fields.items():
            name = name if name.isascii() else name.encode(errors="backslashreplace").decode()
            values[f"json.{name}" if name in values else name] = value
    yield Record(start, values)
