"""Names for files and folders that any common file system takes, and keeps distinct."""

import posixpath
import re
from collections import Counter
from collections.abc import Sequence

from xxhash import xxh3_64_hexdigest

from trainready._sources.model import parse_image_id
from trainready._sources.signatures import image_format
from trainready._sources.vocabulary import folded

_EXTENSIONS = {"JPEG": ".jpg", "PNG": ".png", "BMP": ".bmp"}
_READ_EVERYWHERE = (".jpg", ".jpeg", ".png", ".bmp")
# Loaders pass over a name that starts with a dot, and Windows drops a dot or a space at the end.
_UNSAFE = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^\.|[. ]$')
_DEVICE = re.compile(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", re.IGNORECASE)
# A name may have 255 bytes, with its extension and the mark that makes it distinct.
_MOST_BYTES = 230


def safe_name(text: str) -> str:
    """One part of a path, which can't lead out of its folder."""
    name = _UNSAFE.sub("_", text.encode()[:_MOST_BYTES].decode(errors="ignore")) or "_"
    return f"_{name}" if _DEVICE.match(name) else name


def image_name(image_id: str, path: str | None, data: bytes) -> str:
    """The source's name for an image or, where it has none, one made of its file and row."""
    if name := (path or "").replace("\\", "/").rpartition("/")[2]:
        stem, extension = posixpath.splitext(name)
    else:
        file, row, item = parse_image_id(image_id)
        stem, extension = f"{posixpath.basename(file).partition('.')[0]}_{row}{f'_{item}' * (item >= 0)}", ""
    if extension.lower() not in _READ_EVERYWHERE:
        stem, extension = name or stem, _EXTENSIONS.get(image_format(data) or "", ".png")
    return safe_name(stem) + extension


def distinct(names: Sequence[str], owners: Sequence[str]) -> list[str]:
    """Each name that has a twin, in any letter case, gets a digest of its owner, whatever their order."""
    counts = Counter(map(folded, names))
    taken, found = set(counts), list(names)
    for place, name in enumerate(names):
        if counts[folded(name)] > 1:
            mark = owners[place]
            while folded(found[place]) in taken:
                mark = xxh3_64_hexdigest(mark.encode())
                found[place] = f"{name}-{mark[:8]}"
            taken.add(folded(found[place]))
    return found
