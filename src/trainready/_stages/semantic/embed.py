"""The `embed` stage: a vector for each valid image of one part, cached by the image's bytes and the weights."""

from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cached_property
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq
import xxhash
from PIL import Image

from trainready._engine.code_digest import digest_of_user_code
from trainready._engine.job import Job
from trainready._errors import TrainreadyError
from trainready._pixels.decode import decode_rgb
from trainready._pixels.rendering import ALONE, Rendering
from trainready._sources.model import Sample
from trainready._sources.reader import read_samples, stream_images
from trainready._stages.audit.tables import as_scanned, to_numpy
from trainready._stages.semantic import weights
from trainready._stages.semantic.result import EmbedResult
from trainready._system.files import atomic_path
from trainready.progress import Progress

if TYPE_CHECKING:
    from trainready._stages.semantic.encoder import Encoder

_RECIPE = 1
"""Raise it with any change to how bytes become a vector, since cached vectors outlive the stage's key."""
_SAVE_EVERY = 4096
_BYTES_IN_FLIGHT = 256 << 20


def run(job: Job) -> EmbedResult:
    images, model = PartImages(job), Model(job, job.settings.encoder_size)
    vectors, embedded = embed(job, images, model)
    with atomic_path(job.output(".npy")) as path, path.open("wb") as file:
        np.save(file, vectors)
    return EmbedResult(images=len(vectors), embedded=embedded, identity=model.identity)


def embed(job: Job, images: "Images", model: "Model") -> tuple[np.ndarray, int]:
    """A vector for each image, and how many were not in the cache."""
    cache = VectorCache(model.cache_folder("embed"), images.distinct)
    if not job.is_forced:
        cache.read()
    due = np.flatnonzero(~cache.has)
    for places, squares in images.batches(due, model.encoder) if len(due) else ():
        cache.add(places, model.encoder(squares))
    return cache.vectors[images.inverse], len(due)


class Images(ABC):
    """Valid images with these hashes, for an encoder. Those with the same bytes count as one."""

    def __init__(self, job: Job, hashes: np.ndarray) -> None:
        self._job = job
        self.distinct, self._first, self.inverse = np.unique(hashes, return_index=True, return_inverse=True)
        """Their sorted hashes, and each image's place among those."""

    @abstractmethod
    def _read(self, positions: np.ndarray) -> Iterable[tuple[int, Sample]]:
        """The images at these positions, which rise, each after its position."""

    def batches(self, places: np.ndarray, encoder: "Encoder") -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """These places among `distinct`, a batch at a time and in source order, with their images as squares."""
        job, size, order = self._job, encoder.batch_size, list[int]()

        def images() -> Iterator[bytes]:
            for position, sample in self._read(np.sort(self._first[places])):
                order.append(self.inverse[position])
                # Results are cached under the scan's hash, so one made from other bytes would be wrong ever after.
                yield as_scanned(sample, self.distinct[order[-1]].tobytes())

        title = " ".join(filter(None, (job.stage.name, job.part_name)))
        with ThreadPoolExecutor(job.threads) as pool, Progress(len(places), title, "images", job.console) as progress:
            limit, rendering = job.settings.max_image_pixels, _rendering(job)
            squares = _decoded(images(), lambda data: squashed(data, encoder.side, limit, rendering), 2 * size, pool)
            for start in range(0, len(places), size):
                batch = np.stack([next(squares) for _ in places[start : start + size]])
                yield np.array(order[start : start + len(batch)]), batch
                progress.advance(len(batch))


class PartImages(Images):
    """Those of a job's part."""

    def __init__(self, job: Job) -> None:
        [scan] = (name for name in job.plan.needs[job.stage.name] if name.startswith("scan"))
        scanned = pq.read_table(job.side_file(scan, ".parquet", job.part_name), columns=["status", "byte_hash"])
        self.is_valid = to_numpy(pc.equal(scanned["status"], "ok"))
        super().__init__(job, to_numpy(scanned["byte_hash"])[self.is_valid])

    def _read(self, positions: np.ndarray) -> Iterable[tuple[int, Sample]]:
        is_due = np.zeros(len(self.is_valid), bool)
        is_due[np.flatnonzero(self.is_valid)[positions]] = True
        return zip(positions.tolist(), compress(read_samples(self._job.part), is_due), strict=False)


class SampledImages(Images):
    """Those in these rows of the audit's table."""

    def __init__(self, job: Job, rows: np.ndarray) -> None:
        table = pq.read_table(job.layout.images_table, columns=["id", "content_hash"]).take(rows)
        self.ids: list[str] = table["id"].to_pylist()
        super().__init__(job, np.frombuffer(bytes.fromhex("".join(table["content_hash"].to_pylist())), "V16"))

    def _read(self, positions: np.ndarray) -> Iterable[tuple[int, Sample]]:
        wanted = {self.ids[position]: position for position in positions.tolist()}
        return ((wanted[sample.id], sample) for sample in stream_images(self._job.dataset, wanted))


class VectorCache:
    """The vectors of the images with these sorted hashes. Each piece on disk is a file of hashes and one of vectors."""

    def __init__(self, folder: Path, hashes: np.ndarray) -> None:
        self._folder, self._hashes = folder, hashes
        self.has = np.zeros(len(hashes), bool)
        self.vectors = np.empty((0, 0), np.float16)
        self._unsaved: list[int] = []

    def read(self) -> None:
        for path in sorted(self._folder.glob("*.hashes.npy")) if len(self._hashes) else ():
            try:
                stored = np.load(path)
                places = np.searchsorted(self._hashes, stored).clip(max=len(self._hashes) - 1)
                if (is_wanted := (self._hashes[places] == stored) & ~self.has[places]).any():
                    self._hold(
                        places[is_wanted], np.load(path.with_name(path.name.replace("hashes", "vectors")))[is_wanted]
                    )
            except (OSError, ValueError, EOFError) as error:
                print(f"{path.name} in the cache is damaged ({error}), so its images are embedded again.")

    def add(self, places: np.ndarray, vectors: np.ndarray) -> None:
        """Pieces are saved as they fill, so a job that is killed loses little."""
        self._hold(places, vectors)
        self._unsaved += places.tolist()
        if len(self._unsaved) >= _SAVE_EVERY or self.has.all():
            hashes = self._hashes[self._unsaved]
            name = xxhash.xxh3_128_hexdigest(hashes.tobytes())
            for kind, values in (("vectors", self.vectors[self._unsaved]), ("hashes", hashes)):
                with atomic_path(self._folder / f"{name}.{kind}.npy") as path, path.open("wb") as file:
                    np.save(file, values)
            self._unsaved = []

    def _hold(self, places: np.ndarray, vectors: np.ndarray) -> None:
        if not self.vectors.size:
            self.vectors = np.empty((len(self._hashes), vectors.shape[1]), np.float16)
        self.vectors[places], self.has[places] = vectors, True


class Model:
    """The job's encoder, loaded only when needed: a part that is all in the cache never imports PyTorch."""

    def __init__(self, job: Job, side: int | None) -> None:
        self._job, self._name, self._side = job, job.settings.encoder, side

    @cached_property
    def identity(self) -> str:
        """A digest of all that decides an image's vector."""
        digest = xxhash.xxh3_64(repr((_RECIPE, self._side)).encode())
        if weights.is_function(self._name):
            code = digest_of_user_code(self._name, "encoder")
            digest.update(repr((self._name, code, self.encoder.digest_of_weights())).encode())
        else:
            for path in weights.model_files(self._folder):
                with path.open("rb") as file:
                    while block := file.read(1 << 22):
                        digest.update(block)
        return digest.hexdigest()

    def cache_folder(self, stage: str) -> Path:
        folder, rendering = self._job.layout.cache(stage) / self.identity, _rendering(self._job)
        # The same bytes give other pixels on another scale.
        return folder if rendering == ALONE else folder / xxhash.xxh3_64_hexdigest(repr(rendering).encode())

    @cached_property
    def encoder(self) -> "Encoder":
        import torch

        from trainready._stages.semantic.encoder import from_folder, from_function

        torch.set_num_threads(self._job.threads)
        # Weights that a function leaves at random are then the same in every job.
        torch.manual_seed(0)
        if weights.is_function(self._name):
            encoder = from_function(self._name, self._side)
        else:
            encoder = from_folder(weights.encoder_title(self._name), self._folder, self._side)
        encoder.place(self._job.plan.settings["device"])
        print(f"{encoder.name} at {encoder.side} px, on {encoder.device} in {encoder.dtype}.")
        return encoder

    @cached_property
    def _folder(self) -> Path:
        if not (folder := weights.local_folder(self._name)):
            raise TrainreadyError(
                f"The encoder {weights.encoder_title(self._name)} is not in this machine's Hub cache, and a job "
                "downloads nothing. Set HF_HOME to a folder that all nodes share, or `encoder` to such a folder."
            )
        return folder


def _rendering(job: Job) -> Rendering:
    return (job.part if job.stage.per_part else job.dataset).location.rendering


def squashed(data: bytes, side: int, max_pixels: int, rendering: Rendering = ALONE) -> np.ndarray:
    """The whole picture as a square. A crop would hide what lies at the ends of a long one."""
    image = Image.fromarray(decode_rgb(data, max_pixels, rendering))
    return np.asarray(image.resize((side, side), Image.Resampling.BICUBIC, reducing_gap=3))


def _decoded(
    images: Iterable[bytes], decode: Callable[[bytes], np.ndarray], ahead: int, pool: ThreadPoolExecutor
) -> Iterator[np.ndarray]:
    """Each image's square, in order. The next ones are decoded while the encoder works."""

    pending: deque[tuple[Future[np.ndarray], int]] = deque()
    held = 0
    for data in images:
        pending.append((pool.submit(decode, data), len(data)))
        held += pending[-1][1]
        while len(pending) > ahead or held > _BYTES_IN_FLIGHT:
            future, size = pending.popleft()
            held -= size
            yield future.result()
    for future, _ in pending:
        yield future.result()
