"""What a converted split has to hold, worked out afresh from the source, and the comparison with what it does hold."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import zip_longest
from pathlib import Path

import numpy as np
from xxhash import xxh3_64_intdigest as digest

from trainready._engine.job import Job
from trainready._errors import DataError
from trainready._sources.reader import read_samples
from trainready._stages.convert.in_threads import map_in_threads
from trainready._stages.convert.recode import square_tensor
from trainready._stages.convert.shuffle import shuffled_order
from trainready._stages.convert.stored_rows import Row
from trainready._stages.convert.tables import read_kept, repaired_images, selection_by_part
from trainready.progress import Progress

_DIGESTS = np.dtype([("id", np.uint64), ("image", np.uint64), ("tensor", np.uint64)])


@dataclass(frozen=True)
class Expected:
    """A few numbers for each kept image, in stored order."""

    digests: np.ndarray
    labels: np.ndarray
    shapes: np.ndarray
    """Height and width."""
    order: np.ndarray
    """Each row's place among the kept images in source order."""

    def compare(self, rows: Iterable[Row], column: str, folder: Path, progress: Progress) -> int:
        """Return the number of rows, or raise DataError at the first that differs. `column` is image or tensor."""
        wanted = zip(self.digests["id"], self.digests[column], self.labels, strict=True)
        for index, (row, expected) in enumerate(zip_longest(rows, wanted)):
            if row is None or expected is None:
                fault = f"has {'fewer' if row is None else 'more'} rows than the {len(self.labels):,} that were kept"
            elif (found := (digest(row[0]), digest(row[1]), row[2])) != expected:
                part = next(
                    name for name, a, b in zip(("id", "image", "label"), found, expected, strict=True) if a != b
                )
                fault = f"differs from the source in the {part} of row {index:,} ({row[0].decode(errors='replace')})"
            else:
                progress.advance()
                continue
            raise DataError(f"{folder} {fault}. Delete it, and run the workflow again once the source is at rest.")
        return len(self.labels)


def expect(job: Job, split: str, shuffle_seed: int | None, tensor_size: int | None, progress: Progress) -> Expected:
    """This shares no code with `kept_rows`, whose work it checks."""
    threads = job.threads if tensor_size else 1
    found = map_in_threads(partial(_digests, tensor_size), _kept_images(job, split, progress), threads)
    digests = np.fromiter(found, _DIGESTS)
    kept = read_kept(job, split, ["label", "height", "width"])
    if len(digests) != len(kept):
        raise DataError(f"The source's {split} split changed during the run. Run the workflow again.")
    order = np.arange(len(kept)) if shuffle_seed is None else shuffled_order(len(kept), shuffle_seed)
    shapes = np.stack([kept["height"].to_numpy(), kept["width"].to_numpy()], axis=1)
    return Expected(digests[order], kept["label"].to_numpy()[order], shapes[order], order)


def _kept_images(job: Job, split: str, progress: Progress) -> Iterator[tuple[str, bytes]]:
    for part, selection in selection_by_part(job, split):
        repairs = repaired_images(job, part)
        fates = zip(*(selection[name].to_pylist() for name in ("reason", "repaired", "resized")), strict=True)
        for sample, (reason, repaired, resized) in zip(read_samples(job.load_part(part)), fates, strict=False):
            data = next(repairs)[2] if repaired or resized else sample.data
            if reason is None:
                yield sample.id, data or b""
                progress.advance()


def _digests(tensor_size: int | None, image: tuple[str, bytes]) -> tuple[int, int, int]:
    name, data = image
    return digest(name.encode()), digest(data), digest(square_tensor(data, tensor_size)) if tensor_size else 0
