"""The `pack` stage: writes the tf.data shards, without TensorFlow."""

from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import Literal

from trainready._engine.job import Job
from trainready._formats.manifests import MANIFEST, stored_file
from trainready._formats.snapshot import protos
from trainready._formats.snapshot.layout import SnapshotManifest, SplitsManifest, default_shard_count
from trainready._formats.snapshot.protos import Spec
from trainready._formats.snapshot.records import record
from trainready._formats.snapshot.writer import write_snapshot
from trainready._stages.convert.in_threads import map_in_threads
from trainready._stages.convert.manifest import origins
from trainready._stages.convert.result import AssembleResult, PackedSplit, PackResult
from trainready._stages.convert.space import require_space, stored_bytes
from trainready._stages.convert.stored_rows import Row, clean_rows, rows_of
from trainready.progress import Progress

_BATCH_BYTES = 4 * 2**20
_LABEL = Spec(protos.INT64)


def run(job: Job) -> PackResult:
    assembled, settings = job.result("assemble", AssembleResult), job.settings
    compression: Literal["GZIP"] | None = "GZIP" if settings.compression == "gzip" else None
    side = settings.tensor_size
    image = Spec(protos.UINT8, (side, side, 3)) if side else Spec(protos.STRING)
    # An element's components are stored in the sorted order of their keys.
    specs = {"id": Spec(protos.STRING), "image": image, "label": _LABEL}
    sizes = {name: stored_bytes(split.image_bytes, split.kept, side) for name, split in assembled.splits.items()}
    print(require_space(job, {"tfdata/": sum(sizes.values())}))

    folder = job.scratch / "tfdata"
    packed = {}
    with Progress(sum(split.kept for split in assembled.splits.values()), "pack", "images", job.console) as progress:
        for name, split in assembled.splits.items():
            rows = _rows(job, assembled, name)
            records = (
                map_in_threads(partial(_tensor_row, image), rows, job.threads) if side else map(_encoded_row, rows)
            )
            manifest = write_snapshot(
                folder / name,
                _batches(records, progress),
                protos.dict_spec(specs),
                [spec.dtype for spec in specs.values()],
                settings.num_shards or default_shard_count(sizes[name], split.kept),
                compression,
                job.threads,
            )
            about = {"classes": assembled.classes, "unlabelled": split.unlabelled, "source": origins(job.dataset, name)}
            manifest.model_copy(update=about).write(folder / name)
            packed[name] = _summary(manifest)
    SplitsManifest(splits={name: stored_file(folder, f"{name}/{MANIFEST}") for name in packed}).write(folder)
    job.publish(folder, job.layout.tfdata)
    return PackResult(splits=packed, tensor_size=side, compression=compression)


def _summary(manifest: SnapshotManifest) -> PackedSplit:
    sizes = [shard.bytes for shard in manifest.shards]
    return PackedSplit(
        rows=manifest.rows,
        shards=len(sizes),
        bytes=sum(sizes),
        smallest_shard_bytes=min(sizes),
        largest_shard_bytes=max(sizes),
    )


def _rows(job: Job, assembled: AssembleResult, split: str) -> Iterator[Row]:
    if "parquet" in assembled.formats:
        return clean_rows(job.layout.clean, split)
    # Importing the reader would cost more than packing a small dataset from the clean parquet.
    from trainready._stages.convert.kept_rows import kept_rows

    return rows_of(kept_rows(job, split, assembled.shuffle_seed_of(split)))


def _encoded_row(row: Row) -> bytes:
    name, image, label = row
    return b"".join((record(protos.string_tensor(name)), record(protos.string_tensor(image)), _label_record(label)))


def _tensor_row(spec: Spec, row: Row) -> bytes:
    from trainready._stages.convert.recode import square_tensor

    name, image, label = row
    pixels = protos.tensor(spec, square_tensor(image, spec.shape[0]))
    return b"".join((record(protos.string_tensor(name)), record(pixels), _label_record(label)))


@lru_cache(maxsize=2**16)
def _label_record(label: int) -> bytes:
    return record(protos.tensor(_LABEL, label.to_bytes(8, "little", signed=True)))


def _batches(rows: Iterable[bytes], progress: Progress) -> Iterator[list[bytes]]:
    batch: list[bytes] = []
    size = 0
    for row in rows:
        batch.append(row)
        size += len(row)
        if size >= _BATCH_BYTES:
            yield batch
            progress.advance(len(batch))
            batch, size = [], 0
    yield batch
    progress.advance(len(batch))
