"""Recognises containers by their names."""

import re

TAR = re.compile(r"\.(tar(\.(gz|bz2|xz|zstd?|lz4))?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)
ZIP = re.compile(r"\.zip$", re.IGNORECASE)
ARROW = re.compile(r"\.(arrows?|feather|ipc)$", re.IGNORECASE)
TFRECORD = re.compile(r"\.(tfrecords?|tfrec|tfr|records?)([-_.]\d+([-_]of[-_]\d+)?)?(\.(gz|zlib|z))?$", re.IGNORECASE)
BARE_SHARD = re.compile(r"(?<![^/])[^/.]*\d-of-\d+(\.gz)?$")
"""As ImageNet's records are named: `train-00000-of-01024`."""

_NUMBERED = re.compile(r"(^|[-_. ]|\D0|part|shard|batch|chunk)\d+$", re.IGNORECASE)
_NOT_NUMBERED = re.compile(r"^n\d{8}$|\D(19|20)\d\d$")


def archive_stem(name: str) -> str:
    """`train`, for `downloads/train.tar.gz`."""
    return TAR.sub("", ZIP.sub("", name.rpartition("/")[2]))


def is_numbered(name: str) -> bool:
    """Whether an archive is named as one shard of several. `n01440764.tar` is a class, and `val2017.zip` a split."""
    stem = archive_stem(name)
    return bool(_NUMBERED.search(stem)) and not _NOT_NUMBERED.search(stem)
