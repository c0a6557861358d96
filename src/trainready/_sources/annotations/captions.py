"""A text file beside each photo, named as it is."""

import glob
import posixpath
import re
from collections import Counter
from contextlib import suppress

from trainready._sources.annotations.collector import Collector, by_folder
from trainready._sources.annotations.matching import Mention

ORIGIN = "text files"
_COORDINATES = re.compile(r"-?\d[\d.]*([\s,;]+-?\d[\d.]*){3}")
"""As in the labels of ICDAR."""


def read(collector: Collector) -> None:
    """A few stray notes are no captions, and neither is text in another encoding than UTF-8."""
    names = collector.photos.names
    beside = {
        mention.file: photo
        for folder, files in by_folder(collector.files(".txt")).items()
        for mention, (photo, _) in collector.photos.match(Mention(None, name) for name in files).items()
        if posixpath.dirname(names[photo]) == folder
    }
    if not beside:
        return
    photo_counts, folders = Counter(map(posixpath.dirname, names)), by_folder(beside)
    heads = collector.sample(list(beside), 200)
    are_coordinates = 2 * sum(bool(_COORDINATES.search(head.partition("\n")[0])) for head in heads) >= len(heads)
    if are_coordinates or 2 * len(beside) < sum(photo_counts[folder] for folder in folders):
        return
    for folder, files in folders.items():
        layer = collector.new_layer(ORIGIN, f"{glob.escape(folder or '.')}/*.txt", captions={"text": {}})
        for name in files:
            with suppress(OSError, ValueError):
                layer.captions["text"][beside[name]] = collector.content(name).decode("utf-8-sig").strip()
                layer.files.add(name)
        collector.keep(layer)
