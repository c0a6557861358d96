"""The files of a snapshot, and the manifests that trainready adds to them."""

import math
import resource
from typing import Literal

from pydantic import Field

from trainready._errors import TrainreadyError
from trainready._formats.manifests import AnnotationSummary, Manifest, Origin, PixelSummary, Shard, StoredFile

METADATA = "snapshot.metadata"
SPEC = "dataset_spec.pb"

RUN_ID = "0"
"""TensorFlow draws this folder's name at random."""

_SHARD_BYTES = 128 * 2**20
_MOST_DEFAULT_SHARDS = 256
_SPARE_FILES = 256


class SnapshotManifest(Manifest):
    """Beside one snapshot's metadata."""

    kind = "trainready.snapshot"

    rows: int
    compression: Literal["GZIP"] | None
    shards: list[Shard]
    """Row i is in shard i mod their number."""
    files: list[StoredFile]
    """The metadata and the element spec."""
    classes: list[str] = Field(default_factory=list)
    unlabelled: int = 0
    folds: list[int] = Field(default_factory=list, exclude_if=lambda folds: not folds)
    """The rows of each fold."""
    source: list[Origin] = Field(default_factory=list)
    annotations: AnnotationSummary = None
    pixels: PixelSummary = None


class SplitsManifest(Manifest):
    """In results/tfdata, so that the loss of a whole split shows."""

    kind = "trainready.tfdata"

    splits: dict[str, StoredFile]
    """Each split's own manifest."""


def shard_file(run_id: str, index: int) -> str:
    return f"{run_id}/{index:08d}.shard/00000000.snapshot"


def rows_in_turn(rows: int, takers: int, index: int) -> int:
    """How many of `rows`, dealt round-robin, one taker gets."""
    return len(range(index, rows, takers))


def default_shard_count(size: int, rows: int) -> int:
    """A power of two, which the usual numbers of workers divide."""
    wanted = 2 ** math.ceil(math.log2(max(size / _SHARD_BYTES, 1)))
    return min(wanted, _MOST_DEFAULT_SHARDS, max(rows, 1))


def allow_open_shards(count: int) -> None:
    """Round-robin order needs every shard open at once, and the usual soft limit is 1,024 files or fewer."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if soft == resource.RLIM_INFINITY or count + _SPARE_FILES <= soft:
        return
    if hard != resource.RLIM_INFINITY and count >= hard:
        raise TrainreadyError(
            f"{count:,} shards can't be open at once: this process may open {hard:,} files. "
            'Use fewer shards, or raise the limit that "ulimit -Hn" shows.'
        )
    wanted = count + soft
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard == resource.RLIM_INFINITY else min(wanted, hard), hard))
