"""The manifest of results/clean, and the source fingerprints that it shares with the tf.data manifests."""

import json

from trainready._formats.manifests import Entry, Manifest, Origin, Shard, new_checksum
from trainready._sources.model import Dataset

CARD = "README.md"


class CleanSplit(Entry):
    rows: int
    dropped: dict[str, int]
    """By reason."""
    shards: list[Shard]
    source: list[Origin]


class CleanManifest(Manifest):
    kind = "trainready.clean"

    classes: list[str]
    renamed_columns: dict[str, str]
    splits: dict[str, CleanSplit]


def origins(dataset: Dataset, split: str) -> list[Origin]:
    """These are the same for any copy of the source."""
    files = [file for file in dataset.files if file.split == split]
    if dataset.kind == "parquet":
        return [Origin(name=file.name, bytes=file.size, fingerprint=file.fingerprint) for file in files]
    listing = new_checksum(json.dumps([(file.name, file.size) for file in files]).encode())
    return [Origin(name="*", bytes=sum(file.size for file in files), fingerprint=listing.hexdigest())]
