"""Loads a saved dataset in its saved order."""

import math
import os
import warnings
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import tensorflow as tf

from trainready._errors import whole_number
from trainready._formats.snapshot.layout import SnapshotManifest, rows_in_turn
from trainready._text.phrases import counted, listed
from trainready.tfdata import _scalarstop
from trainready.tfdata._common import DatasetNotFoundError, ShardSelectionError, flat_specs
from trainready.tfdata._images import as_pairs, decode_mask
from trainready.tfdata._snapshots import ListedSnapshot, Snapshot, is_snapshot, open_snapshot

_SHUFFLE_BYTES = 512 * 2**20
_BYTES_OF_A_BUFFERED_ROW = 512
# What TensorFlow takes for the global seed while none is set.
_DEFAULT_GLOBAL_SEED = 87654321
_whole = partial(whole_number, error=ShardSelectionError)


@dataclass(frozen=True)
class _Share:
    """Every `step`-th row, from the `first`, of these shards read in turn."""

    shards: range
    first: int
    step: int


def load(
    path: str | os.PathLike[str],
    element_spec: Any = None,
    *,
    shard_offset: int | None = None,
    shard_quantity: int | None = None,
    rank: int | None = None,
    world_size: int | None = None,
    equal_shares: bool = False,
    shuffle: bool | None = None,
    seed: int | None = None,
    shuffle_buffer: int | None = None,
    image_size: int | None = None,
    batch_size: int | None = None,
    with_unlabelled: bool | None = None,
    fold: int | None = None,
) -> tf.data.Dataset:
    """Open a split of results/tfdata, or what `save`, `tf.data.Dataset.save` or ScalarStop wrote.

    Args:
        path: The dataset's folder. It is never taken as a glob.
        element_spec: Used in place of the stored one.
        shard_offset: The first shard to read. With neither this nor `shard_quantity`, all are read.
        shard_quantity: How many shards to read; one if only `shard_offset` is given.
        rank: This worker's number, from 0. It gets rows `rank`, `rank + world_size` and so on of the chosen shards.
        world_size: The number of workers.
        equal_shares: Leave out a row where needed, so that every worker takes the same number of steps.
        shuffle: Shuffle anew each epoch. The rows of a worker's share stay the same. By default, only
            batches of a converted dataset's train split are shuffled.
        seed: Decides every epoch's order. By default it is the last that `tf.random.set_seed` was given.
        shuffle_buffer: Rows in the shuffle's buffer; as many as fit in about 512 MiB if unset.
        image_size: Give (uint8 HWC image, label) pairs: the centre square of each image, resized to this side.
        batch_size: Give batches, the last of which may be smaller, and prefetch them. Boxes, masks, tags and
            captions are then ragged.
        with_unlabelled: Also give the rows that have no label, as -1, or whose annotations are unknown. By default
            they are left out, with a warning, unless all rows are such.
        fold: For data that was converted with `folds`: results/tfdata/validation is then this fold of train, whether
            or not that folder is there, and results/tfdata/train is the other folds.

    Raises:
        DatasetNotFoundError, SpecNotFoundError, ShardSelectionError, FormatVersionError, DamagedDatasetError.
    """
    for name, value in (("shuffle_buffer", shuffle_buffer), ("image_size", image_size), ("batch_size", batch_size)):
        if value is not None:
            whole_number(name, value, 1)
    rank, world_size = _check_worker(rank, world_size)
    folder = Path(os.path.abspath(os.path.expanduser(path)))
    is_held_out = fold is not None and folder.name == "validation"
    folder = folder.with_name("train") if is_held_out else folder
    if is_snapshot(folder):
        snapshot, is_numbered = open_snapshot(folder, element_spec), False
    elif _scalarstop.is_split(folder):
        selects_shards = shard_offset is not None or shard_quantity is not None
        snapshot, is_numbered = _scalarstop.open_split(folder, element_spec, selects_shards)
    else:
        raise DatasetNotFoundError(_why_not_found(path, folder))

    shards = _select_shards(len(snapshot.files), shard_offset, shard_quantity, folder)
    manifest = snapshot.manifest if isinstance(snapshot, ListedSnapshot) else None
    is_annotated = bool(manifest and manifest.annotations and image_size is None)
    labelled = None if with_unlabelled or not manifest else _labelled(snapshot, manifest, shards, is_annotated)
    chosen = labelled if fold is None else _of_fold(snapshot, shards, labelled, fold, is_held_out, folder)
    # Workers get shares of one size only if they divide the rows that are left.
    share = _share_of(shards, rank, world_size, snapshot.is_round_robin and chosen is None)
    dataset = _read(snapshot, share.shards) if chosen is None else chosen
    stored = int(dataset.cardinality())
    if labelled is not None and with_unlabelled is None:
        left_out = counted(_selected_rows(snapshot, shards) - int(labelled.cardinality()), "image")
        warnings.warn(
            f"{folder} has {left_out} with no label, which load leaves out. "
            "with_unlabelled=True gives them, and with_unlabelled=False ends this warning.",
            stacklevel=2,
        )
    if share.step > 1:
        # `Dataset.shard` may fail where there are fewer rows than workers.
        dataset = dataset.shard(share.step, share.first) if stored > share.first else dataset.take(0)
    if is_numbered:
        dataset = dataset.map(lambda _, element: element)
    if shuffle is None:
        shuffle = batch_size is not None and folder.name == "train" and bool(manifest and manifest.source)
        shuffle &= not is_held_out
    if shuffle:
        buffer = shuffle_buffer or int(_SHUFFLE_BYTES / (snapshot.row_bytes(share.shards) + _BYTES_OF_A_BUFFERED_ROW))
        rows = rows_in_turn(stored, share.step, share.first)
        dataset = _shuffled(dataset, max(min(buffer, rows), 1), _global_seed(world_size) if seed is None else seed)
    if equal_shares and world_size > 1:
        dataset = dataset.take((_selected_rows(snapshot, shards) if chosen is None else stored) // world_size)
    if image_size is not None:
        dataset = as_pairs(dataset, image_size)
    if is_annotated and "mask" in dataset.element_spec:
        dataset = dataset.map(lambda row: row | {"mask": decode_mask(row["mask"])}, tf.data.AUTOTUNE)
    if batch_size is not None:
        dataset = (dataset.ragged_batch if is_annotated else dataset.batch)(batch_size).prefetch(tf.data.AUTOTUNE)

    options = tf.data.Options()
    policies = tf.data.experimental.AutoShardPolicy
    # A strategy that sharded a worker's own share again would throw most of it away.
    options.experimental_distribute.auto_shard_policy = policies.DATA if world_size == 1 else policies.OFF
    return dataset.with_options(options)


def _select_shards(count: int, offset: int | None, quantity: int | None, folder: Path) -> range:
    if offset is None and quantity is None:
        return range(count)
    offset = _whole("shard_offset", 0 if offset is None else offset, least=0)
    quantity = _whole("shard_quantity", 1 if quantity is None else quantity, least=1)
    has = f"{folder} has {counted(count, 'shard')}"
    if offset >= count:
        raise ShardSelectionError(f"shard_offset {offset} is out of range: {has}, numbered from 0.")
    if offset + quantity > count:
        raise ShardSelectionError(
            f"shard_quantity {quantity} is out of range: {has}, which leaves {count - offset} from shard {offset} on."
        )
    return range(offset, offset + quantity)


def _check_worker(rank: int | None, world_size: int | None) -> tuple[int, int]:
    if rank is None and world_size is None:
        return 0, 1
    if rank is None or world_size is None:
        raise ShardSelectionError("rank and world_size go together. Give both, or neither.")
    rank, world_size = _whole("rank", rank, least=0), _whole("world_size", world_size, least=1)
    if rank >= world_size:
        raise ShardSelectionError(f"rank {rank} is out of range: world_size {world_size} ends at {world_size - 1}.")
    return rank, world_size


def _share_of(shards: range, rank: int, world_size: int, is_round_robin: bool) -> _Share:
    """Rows rank, rank + world_size and so on, from the fewest files that hold them."""
    # Row i is in shard i mod n, so a worker's rows all lie in every gcd(n, world_size)-th shard.
    common = math.gcd(len(shards), world_size) if is_round_robin else 1
    return _Share(shards[rank % common :: common], rank // common, world_size // common)


def _labelled(
    snapshot: Snapshot, manifest: SnapshotManifest, shards: range, is_annotated: bool
) -> tf.data.Dataset | None:
    """The rows that have a label, or annotations. None if all have, or none has, so that there is no loss to guard."""
    key, least = ("annotated", 1) if is_annotated else ("label", 0)
    if not (key in snapshot.element_spec if is_annotated else 0 < manifest.unlabelled < manifest.rows):
        return None
    dataset = _read(snapshot, shards).filter(lambda row: row[key] >= least)
    if is_annotated or len(shards) < len(snapshot.files):
        rows = int(dataset.reduce(0, lambda count, _: count + 1))
    else:
        rows = manifest.rows - manifest.unlabelled
    if rows == _selected_rows(snapshot, shards) or (is_annotated and not rows):
        return None
    return dataset.apply(tf.data.experimental.assert_cardinality(rows))


def _of_fold(
    snapshot: Snapshot, shards: range, labelled: tf.data.Dataset | None, fold: int, is_held_out: bool, folder: Path
) -> tf.data.Dataset:
    """The rows of a fold, or those of the others. They are counted by reading only if some are left out already."""
    sizes = snapshot.manifest.folds if isinstance(snapshot, ListedSnapshot) else []
    if not sizes:
        raise ValueError(
            f"{folder} has no folds. Convert with the setting folds, and give the train or validation split."
        )
    if (fold := whole_number("fold", fold, 0)) >= len(sizes):
        raise ValueError(f"fold {fold} is out of range: {folder} has {len(sizes)} folds, numbered from 0.")
    dataset = _read(snapshot, shards) if labelled is None else labelled
    dataset = dataset.filter(lambda row: tf.equal(row["fold"] == fold, is_held_out))
    if labelled is None and len(shards) == len(snapshot.files):
        rows = sizes[fold] if is_held_out else sum(sizes) - sizes[fold]
    else:
        rows = int(dataset.reduce(0, lambda count, _: count + 1))
    return dataset.apply(tf.data.experimental.assert_cardinality(rows))


def _read(snapshot: Snapshot, shards: range) -> tf.data.Dataset:
    """The rows of these shards in saved order. It knows its length."""
    rows = snapshot.checked_rows(shards)
    filled = [shard for shard in shards if shard < snapshot.rows or not snapshot.is_round_robin]
    return snapshot.read(filled).apply(tf.data.experimental.assert_cardinality(rows))


def _global_seed(world_size: int) -> int:
    """0 while none is set, and where a strategy's workers will split one stream of rows: theirs may differ."""
    # A strategy names the devices by their jobs, whichever resolver told it of the cluster.
    is_in_cluster = "TF_CONFIG" in os.environ or any("/job:" in each.name for each in tf.config.list_logical_devices())
    seed = int(tf.compat.v1.random.get_seed(1)[0])
    return 0 if seed == _DEFAULT_GLOBAL_SEED or (is_in_cluster and world_size == 1) else seed


def _shuffled(dataset: tf.data.Dataset, buffer: int, seed: int) -> tf.data.Dataset:
    """`Dataset.shuffle` by this seed alone. It would mix in the global one, in which workers may differ."""
    specs = flat_specs(dataset.element_spec)
    variant = tf.raw_ops.ShuffleDatasetV3(
        input_dataset=tf.data.experimental.to_variant(dataset),
        buffer_size=buffer,
        seed=_DEFAULT_GLOBAL_SEED,
        seed2=seed % (2**31 - 1),
        seed_generator=tf.raw_ops.DummySeedGenerator(),
        output_types=[spec.dtype for spec in specs],
        output_shapes=[spec.shape for spec in specs],
        reshuffle_each_iteration=True,
    )
    return tf.data.experimental.from_variant(variant, dataset.element_spec)


def _selected_rows(snapshot: Snapshot, shards: range) -> int:
    """Where it can be worked out, other workers' files are left alone: they may not be on this machine."""
    if snapshot.is_round_robin:
        return sum(rows_in_turn(snapshot.rows, len(snapshot.files), shard) for shard in shards)
    return snapshot.rows if len(shards) == len(snapshot.files) else snapshot.checked_rows(shards)


def _why_not_found(path: str | os.PathLike[str], folder: Path) -> str:
    if "://" in os.fspath(path):
        return f"{path} is not a local folder. Copy the dataset to one, or mount it."
    if not folder.is_dir():
        return f"{folder} {'is a file' if folder.exists() else 'does not exist'}. Give the folder of a saved dataset."
    near = [*sorted(folder.iterdir()), *(sorted((folder / "tfdata").iterdir()) if (folder / "tfdata").is_dir() else ())]
    inside = [child.relative_to(folder) for child in near if is_snapshot(child) or _scalarstop.is_split(child)]
    way_out = f"Give one of those inside it: {listed(inside)}." if inside else "Give the folder that one was saved to."
    return f"{folder} is not a saved dataset: it has no snapshot.metadata. {way_out}"
