"""tf.data snapshots, one for each split. They are written without TensorFlow, and read back with it."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from trainready._formats.manifests import MANIFEST, DamagedDatasetError, StoredFile, stored_file
from trainready._formats.snapshot import protos
from trainready._formats.snapshot.layout import (
    RUN_ID,
    SnapshotManifest,
    SplitsManifest,
    default_shard_count,
    shard_file,
)
from trainready._formats.snapshot.protos import Spec
from trainready._formats.snapshot.records import record
from trainready._formats.snapshot.writer import ShardWriter, write_description
from trainready._system.threads import map_in_threads
from trainready._writers.tfdata_annotations import annotation_specs, annotation_tensors, to_tensor
from trainready._writers.writer import Contents, ListedFiles, Writer

_LABEL = Spec(protos.INT64)
_SCHEMA = pa.schema([("id", pa.string()), ("image", pa.large_binary()), ("label", pa.int64())])
_BATCH_BYTES = 8 * 2**20
_MOST_BATCH_ROWS = 1024


class SnapshotWriter(Writer):
    title = "tf.data"
    suffix = ".snapshot"
    manifest = SplitsManifest
    carries_columns = False

    @property
    def _side(self) -> int | None:
        side: int | None = self.settings["tensor_size"]
        return side

    @property
    def _compression(self) -> Literal["GZIP"] | None:
        return "GZIP" if self.settings["compression"] == "gzip" else None

    @property
    def _specs(self) -> dict[str, Spec]:
        """An element's components, in the sorted order in which they are stored. A slash stands for a dict within."""
        image = Spec(protos.UINT8, (self._side, self._side, 3)) if self._side else Spec(protos.STRING)
        own = {"id": Spec(protos.STRING), "image": image, "label": _LABEL}
        return dict(sorted((own | dict.fromkeys(self._folds, _LABEL) | annotation_specs(self.annotations)).items()))

    @property
    def _folds(self) -> list[str]:
        return ["fold"] * self.has_folds

    @property
    def _stored_schema(self) -> pa.Schema:
        """An annotation is held as the bytes of its tensor."""
        annotations = ((name, pa.large_binary()) for name in annotation_specs(self.annotations))
        return pa.schema([*_SCHEMA, *annotations, *((name, pa.int64()) for name in self._folds)])

    def row_bytes(self, images: np.ndarray, other: int) -> np.ndarray:
        return super().row_bytes(np.full_like(images, self._side**2 * 3) if self._side else images, other)

    def divide(self, sizes: np.ndarray, blocks: np.ndarray) -> list[slice]:
        count = self.settings["num_shards"] or default_shard_count(int(sizes.sum()), len(sizes))
        return [slice(index, None, count) for index in range(count)]

    def path(self, split: str, index: int, count: int) -> str:
        return f"{split}/{shard_file(RUN_ID, index)}"

    def stored(self, rows: pa.Table, sizes: np.ndarray) -> pa.Table:
        images = rows["image"].flatten()[0]
        annotations = annotation_tensors(rows, self.annotations, self._side) if self.annotations.kinds else []
        if self._side:
            images = list(map_in_threads(partial(_square_tensor, self._side), images.to_pylist(), self.threads))
        folds = rows.select(self._folds).columns
        return pa.table([rows["id"], images, rows["label"], *annotations, *folds], schema=self._stored_schema)

    def write(self, path: Path, tables: Iterable[pa.Table]) -> None:
        image_tensor = partial(protos.tensor, self._specs["image"]) if self._side else protos.string_tensor
        to_record: dict[str, Callable[[Any], bytes]] = dict.fromkeys(self._specs, record) | {
            "id": lambda id: record(protos.string_tensor(id.encode())),
            "image": lambda image: record(image_tensor(image)),
            **dict.fromkeys(["label", *self._folds], _label),
        }
        with open(path, "wb") as file:
            shard = ShardWriter(path.name, file, self._compression)
            for table in tables:
                columns = (map(encode, table[name].to_pylist()) for name, encode in to_record.items())
                shard.write(list(map(b"".join, zip(*columns, strict=True))))
            shard.finish()

    def read(self, path: Path, rows: int) -> Iterator[pa.Table]:
        row_bytes = self._side**2 * 3 if self._side else path.stat().st_size // max(rows, 1) + 1
        specs, schema = annotation_specs(self.annotations), self._stored_schema
        size = min(max(_BATCH_BYTES // row_bytes, 1), _MOST_BATCH_ROWS)
        with self._opened(path, rows) as dataset:
            # Annotations differ in length from row to row, so TensorFlow gives such rows one by one.
            batches = dataset.batch(1 if specs else size).as_numpy_iterator()
            while some := list(islice(batches, size if specs else 1)):
                ids, images, labels = (np.concatenate([batch[name] for batch in some]) for name in _SCHEMA.names)
                stored = [image.tobytes() for image in images] if self._side else images.tolist()
                annotations = [[to_tensor(spec, batch[name][0]) for batch in some] for name, spec in specs.items()]
                folds = [np.concatenate([batch[name] for batch in some]) for name in self._folds]
                yield pa.table([ids.tolist(), stored, labels.tolist(), *annotations, *folds], schema=schema)

    def decoded_sizes(self, path: Path, rows: int) -> np.ndarray | None:
        if self._side:
            return None
        sizes = np.zeros((rows, 2), np.int64)
        with self._opened(path, rows) as dataset:
            import tensorflow as tf

            from trainready.tfdata._images import decode

            decoded = dataset.enumerate().map(lambda i, row: (i, tf.shape(decode(row["image"]))[:2]), self.threads)
            for indices, found in decoded.ignore_errors(log_warning=True).batch(_MOST_BATCH_ROWS).as_numpy_iterator():
                sizes[indices] = found
        return sizes

    @contextmanager
    def _opened(self, path: Path, rows: int) -> Iterator[Any]:
        """One shard as a tf.data.Dataset, through the reader that `trainready.tfdata.load` uses."""
        # Reading needs no GPU, and TensorFlow would claim the memory of any that it saw.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import tensorflow as tf

        from trainready.tfdata._snapshots import PlainSnapshot

        spec = {
            name: tf.TensorSpec([None if size < 0 else size for size in shape], tf.as_dtype(dtype))
            for name, (dtype, shape) in self._specs.items()
        }
        # TensorFlow takes a shard's folder, and the shard is not in one yet.
        with tempfile.TemporaryDirectory() as folder:
            link = Path(folder, shard_file(RUN_ID, 0))
            link.parent.mkdir(parents=True)
            link.symlink_to(path.absolute())
            try:
                yield PlainSnapshot(Path(folder), spec, self._compression, [shard_file(RUN_ID, 0)], rows, True).read(
                    [0]
                )
            except tf.errors.OpError as error:
                raise ValueError(f"TensorFlow says: {error.message}") from error

    def reader(self) -> str:
        import tensorflow as tf

        return f"TensorFlow {tf.__version__}"

    def note(self) -> str:
        content = f"uint8 tensors of {self._side} px" if self._side else "encoded images"
        compression = f", compressed with {self._compression}" if self._compression else ""
        return f"Rows go to the shards in turn, and hold {content}{compression}."

    def describe(self, folder: Path, contents: Contents) -> None:
        nested: dict[str, Any] = {}
        for name, component in self._specs.items():
            outer, _, inner = name.partition("/")
            nested[outer] = nested.get(outer, {}) | {inner: component} if inner else component
        spec, dtypes = protos.dict_spec(nested), [spec.dtype for spec in self._specs.values()]
        annotations = self.annotations.summary()
        if annotations and annotations.get("box_format"):
            annotations["box_format"] = "xywh"
        for name, split in contents.splits.items():
            SnapshotManifest(
                rows=split.rows,
                compression=self._compression,
                shards=[shard.model_copy(update={"path": shard.path.partition("/")[2]}) for shard in split.shards],
                files=write_description(folder / name, spec, dtypes, split.rows),
                classes=contents.classes,
                unlabelled=contents.unlabelled[name],
                folds=contents.folds.get(name, []),
                source=split.source,
                annotations=annotations,
                pixels=contents.pixels,
            ).write(folder / name)
        SplitsManifest(splits={name: stored_file(folder, f"{name}/{MANIFEST}") for name in contents.splits}).write(
            folder
        )

    @classmethod
    def is_in(cls, folder: Path) -> bool:
        return SplitsManifest.is_in(folder) or SnapshotManifest.is_in(folder)

    @classmethod
    def list_files(cls, listing: ListedFiles) -> None:
        folder = listing.folder
        if SnapshotManifest.is_in(folder):
            _list_snapshot(folder, listing)
            return
        splits: dict[Path, StoredFile | None]
        try:
            splits = {folder / Path(file.path).parent: file for file in SplitsManifest.read(folder).splits.values()}
        except DamagedDatasetError:
            listing.add_lost_manifest(folder)
            splits = dict.fromkeys(sorted(manifest.parent for manifest in folder.glob(f"*/{MANIFEST}")))
        for split, manifest in splits.items():
            try:
                _list_snapshot(split, listing)
                listing.files += [(folder, manifest)] if manifest else []
            except DamagedDatasetError:
                listing.add_lost_manifest(split)


def _list_snapshot(folder: Path, listing: ListedFiles) -> None:
    manifest = SnapshotManifest.read(folder)
    listing.add_shards(folder, manifest.shards, SnapshotWriter.suffix)
    listing.files += [(folder, file) for file in manifest.files]


@lru_cache(maxsize=2**16)
def _label(label: int) -> bytes:
    return record(protos.tensor(_LABEL, label.to_bytes(8, "little", signed=True)))


def _square_tensor(size: int, data: bytes) -> bytes:
    """The centre square of a converted image as size × size × 3 bytes. Pillow gives the same on every CPU."""
    from PIL import Image

    from trainready._pixels.decode import decode_rgb
    from trainready._pixels.stock import MOST_PIXELS

    pixels = decode_rgb(data, MOST_PIXELS)
    height, width = pixels.shape[:2]
    side = min(height, width)
    top, left = (height - side) // 2, (width - side) // 2
    square = Image.fromarray(pixels[top : top + side, left : left + side])
    return square.resize((size, size), Image.Resampling.BILINEAR).tobytes()
