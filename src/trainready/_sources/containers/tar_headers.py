"""Walks a tar's members: ustar, GNU and pax.

`tarfile` is not used: it ends without an error at a damaged header or a cut between members, and takes several times
as long for each header, which every launch on new data waits for.
"""

import re
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from trainready._sources.containers.streams import Damage, Stream, Window, codec_of, not_a

_BLOCK = 512
_ZEROS = bytes(_BLOCK)
_LONGEST_EXTENSION = 1 << 20
# Writers end with two blocks of zeros, and pad to a record: 20 blocks, or a power of two. More zeros than that are a
# download that was allotted its space, and never arrived.
_USUAL_RECORD, _LARGEST_RECORD = 20 * _BLOCK, 1 << 20
_PAX_FIELD = re.compile(rb"(?:^|\n)\d+ (path|linkpath|size|GNU\.sparse\.\w+)=([^\n]*)")
_LONG = {ord("L"): b"path", ord("K"): b"linkpath"}
_KINDS = {**dict.fromkeys(b"0\x007", "file"), **dict.fromkeys(b"5D", "folder"), ord("1"): "hard link", ord("2"): "link"}


class TarMember(NamedTuple):
    start: int
    """Where its first header lies, and where a walk can begin."""
    kind: str
    """`file`, `folder`, `link`, `hard link`, `special`, or `damage` that the walk has got past."""
    name: str
    offset: int = 0
    size: int = 0
    target: str = ""
    """What a link points to, or what the damage is."""


def tar_codec(window: Window) -> str | None:
    """The compression of a tar, whatever its name says. Raises Unusable for any other file."""
    if _is_header(first := window.at(0, _BLOCK)) or first == _ZEROS:
        return None
    if codec := codec_of(window):
        return codec
    raise not_a("a tar archive", window)


def walk_tar(stream: Stream) -> Iterator[TarMember]:
    """The members from the stream's position on. As each is given, the stream stands at its content.

    Raises Damage where nothing more can be read.
    """
    start, zeros, is_lost = stream.position, 0, False
    overrides: dict[bytes, bytes] = {}
    while len(header := stream.read(_BLOCK)) == _BLOCK:
        if header == _ZEROS:
            zeros += _BLOCK
            continue
        is_header = _is_header(header)
        if not is_lost and (not is_header or not _is_padding(zeros, stream.position - _BLOCK)):
            yield TarMember(start, "damage", "", target=f"it has no valid header at byte {start:,}")
            overrides = {}
        if is_header and not overrides:
            start = stream.position - _BLOCK
        zeros, is_lost = 0, not is_header
        if is_lost:
            continue
        kind, size, offset = header[156], _number(header[124:136]), stream.position
        if kind in b"xXLK":
            if size > _LONGEST_EXTENSION:
                raise Damage(f"a header of {size:,} bytes stands at byte {start:,}")
            text = stream.exactly(size)
            overrides[b""] = b""
            overrides.update(_PAX_FIELD.findall(text) if kind in b"xX" else [(_LONG[kind], text.rstrip(b"\0"))])
        else:
            size = 0 if kind in b"12345" else int(given) if (given := overrides.get(b"size", b"")).isdigit() else size
            if kind not in b"gV":
                yield _member(header, overrides, start, offset, size)
            overrides = {}
        stream.skip_to(offset + size + -size % _BLOCK)
        start = start if overrides else stream.position
    if not is_lost and not (zeros and _is_padding(zeros, stream.position)):
        raise Damage("its end is all zeros, as in an unfinished download" if zeros else "it is cut short")


def _is_padding(zeros: int, end: int) -> bool:
    return zeros < 2 * _BLOCK + max(_USUAL_RECORD, min(end & -end, _LARGEST_RECORD))


def _member(header: bytes, overrides: dict[bytes, bytes], start: int, offset: int, size: int) -> TarMember:
    name = header[:100].partition(b"\0")[0]
    if header[345] and header[257:263] == b"ustar\0":
        name = header[345:500].partition(b"\0")[0] + b"/" + name
    name, kind = overrides.get(b"path", name), _KINDS.get(header[156], "special")
    if overrides and any(key.startswith(b"GNU.sparse") for key in overrides):
        name, kind = overrides.get(b"GNU.sparse.name", name), "special"
    target = overrides.get(b"linkpath", header[157:257].partition(b"\0")[0]) if header[157] else b""
    text, target_text = name.decode(errors="backslashreplace"), target.decode(errors="backslashreplace")
    return TarMember(start, "folder" if text.endswith("/") else kind, text, offset, size, target_text)


def _is_header(block: bytes) -> bool:
    if len(block) < _BLOCK:
        return False
    # Adler-32's low half is the sum of the bytes, modulo 65521. The checksum's own field counts as eight spaces.
    total = (zlib.adler32(block, 0) & 0xFFFF) - sum(block[148:156]) + 8 * 32
    stated = _number(block[148:156])
    return stated > 0 and (total - stated) % 65521 == 0 and _number(block[124:136]) >= 0


def _number(field: bytes) -> int:
    """-1 for none."""
    if field[0] == 0x80:
        return int.from_bytes(field[1:])
    try:
        return int(field.partition(b"\0")[0].strip() or b"0", 8)
    except ValueError:
        return -1
