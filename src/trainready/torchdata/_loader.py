"""The tuned loader."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import xxhash

from trainready._errors import SettingsError, whole_number
from trainready._formats.manifests import Manifest
from trainready._sources.rows.index import RowIndex, open_rows
from trainready._system.device import choose_device
from trainready.torchdata import _crops, _order
from trainready.torchdata._augment import DeviceTransform
from trainready.torchdata._batches import fill_batches, to_device
from trainready.torchdata._fast_crops import FastCropper
from trainready.torchdata._pixel_cache import CachedPixels, ensure_pixels

_STATE_VERSIONS = (1, 2)
_CACHING_BATCH = 64


class ImageLoader:
    """Batches of (uint8 NCHW images, int64 labels), decoded on threads. Each pass over it is a new epoch.

    Order and augmentation depend on `seed` and the epoch alone. Every batch is new memory, which is yours to keep.

    Args:
        data: results/clean, or anything that the workflow accepts.
        split: The split's name.
        batch_size: Images in a batch, on each rank.
        image_size: The shorter side is resized to it, antialiased, and the centre is cropped square.
        shuffle: Draw each epoch's order from all of the split.
        seed: Must be the same on every rank.
        num_workers: Threads that decode; 0 decodes in the caller's.
        cache: A folder for the decoded pixels, which is filled now unless it holds them already.
        random_crop: Crop as `RandomResizedCrop` does, in place of the centre.
        crop_scale: The least and the most of an image's area that a random crop takes.
        flip: Mirror half of the images.
        drop_last: Leave out a last batch that is not full.
        prefetch_factor: Batches prepared ahead, by all workers together.
        device: Where batches are delivered; `auto` is the GPU if there is one. Copies to CUDA are pinned and overlap.
        mean: With `std`, gives float32 `(images / 255 - mean) / std`, computed on `device`.
        std: For each channel, as `mean` is.
        rank: This process's place among `world_size`.
        world_size: Processes that share each epoch. Both default to `torch.distributed`'s, once that is set up.
        skip: Positions in the split to leave out, such as those of unreadable images.
        exact: Give every image once over all ranks and repeat none, as an evaluation needs.
        with_ids: Give (images, labels, ids), where ids is a list of the images' ids in the audit.
        weights: `balanced`, for classes that come equally often, or a number for each image. An epoch keeps its length.
        augment: Called on each batch on `device`, with the images or, if it takes them, also the labels. The images
            are uint8, or with `mean` and `std` floats from 0 to 1 that are normalised afterwards.
        fast_decode: Decode a JPEG at the smallest scale that serves, and no further down than its crop. Pixels differ
            from the exact ones by about 1 of 255. It does nothing with `cache`, or for other formats.
        **source: The workflow's settings for reading the data, such as `label_column` or `subset`.
    """

    def __init__(
        self,
        data: str | os.PathLike[str] | RowIndex,
        split: str = "train",
        batch_size: int = 32,
        image_size: int = 224,
        shuffle: bool = True,
        seed: int = 0,
        num_workers: int = 2,
        cache: str | os.PathLike[str] | None = None,
        *,
        random_crop: bool = False,
        crop_scale: tuple[float, float] = (0.08, 1.0),
        flip: bool = False,
        drop_last: bool = False,
        prefetch_factor: int = 2,
        device: str | int | torch.device | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        skip: Sequence[int] | np.ndarray = (),
        exact: bool = False,
        with_ids: bool = False,
        weights: _order.Weights | None = None,
        augment: Callable[..., Any] | None = None,
        fast_decode: bool = False,
        **source: Any,
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.image_size = whole_number("image_size", image_size, 1)
        self.num_workers = whole_number("num_workers", num_workers, 0)
        self.rank, self.world_size = _placement(rank, world_size)
        self.device = choose_device(f"cuda:{device}" if isinstance(device, int) else str(device or "cpu"))
        self._seed = whole_number("seed", seed, 0)
        self._ahead = whole_number("prefetch_factor", prefetch_factor, 1)
        self._shuffle, self._flip, self._drop_last = bool(shuffle), bool(flip), bool(drop_last)
        if not 0 < crop_scale[0] <= crop_scale[1] <= 1:
            raise SettingsError(f"crop_scale is {crop_scale}. Give the least and most share of the area: (0.08, 1.0).")
        self._crop_scale = crop_scale if random_crop else None
        if exact and (drop_last or weights is not None):
            other = "drop_last leaves some out" if drop_last else "weights repeat some"
            raise SettingsError(f"exact gives every image once, and {other}. Use one of the two.")
        self._exact, self._with_ids = bool(exact), bool(with_ids)
        self._transform = DeviceTransform(augment, mean, std, self.device)
        self._rows = open_rows(data, split, skip, **source)
        self._source_ids = _source_ids(self._rows) if with_ids else {}
        self._weights = None if weights is None else _order.checked_weights(weights, self._rows.labels)
        self._weights_digest = 0 if self._weights is None else 1 + xxhash.xxh32_intdigest(self._weights.data)
        self._fast = FastCropper(len(self._rows), self.image_size) if fast_decode else None
        self._epoch, self._batch = 0, 0
        self._has_begun = False
        self._passes = 0
        self._cached = None if cache is None else self._open_cache(Path(cache).expanduser().absolute())

    @property
    def classes(self) -> list[str]:
        """Class names by id, the same in every split."""
        return self._rows.classes

    @property
    def targets(self) -> np.ndarray:
        """Every image's label, in source order."""
        return self._rows.labels

    @property
    def epoch(self) -> int:
        """The epoch under way, or the next one when none is."""
        return self._epoch

    @property
    def cache_file(self) -> Path | None:
        """The `.npy` file of decoded pixels."""
        return self._cached.path if self._cached else None

    def __len__(self) -> int:
        return _order.batch_count(
            len(self._rows), self.batch_size, self.rank, self.world_size, self._drop_last, self._exact
        )

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if self._has_begun:
            self._move_to(self._epoch + 1, 0)
        self._has_begun = True
        return self._pass(self._passes, self._epoch, self._batch)

    def __repr__(self) -> str:
        return f"ImageLoader({self._rows.source!r}, split={self._rows.split!r}): {len(self):,} batches"

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A position that was loaded for the same epoch is kept."""
        if self._has_begun or epoch != self._epoch:
            self._move_to(whole_number("epoch", epoch, 0), 0)

    def state_dict(self) -> dict[str, int]:
        """The position after the last batch that was handed out. It is the same on every rank."""
        state = {"format_version": 1, "epoch": self._epoch, "batch": self._batch, **self._identity()}
        # A release that knows only version 1 would resume these in another order.
        return state | {"format_version": 2, **self._sampling()} if any(self._sampling().values()) else state

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from a saved position, without decoding what came before it."""
        if state.get("format_version") not in _STATE_VERSIONS:
            raise SettingsError("This is not a state that this version of ImageLoader saved.")
        # The seed is part of the position, as a sampler's generator would be.
        state = {"exact": False, "weights": 0, **state}
        for name, value in (self._identity() | self._sampling()).items():
            if name != "seed" and state["batch"] and state[name] != value:
                saved = f"{name} {state[name]}, and this loader has {value}"
                raise SettingsError(
                    f"The state was saved in mid-epoch with {'other weights' if name == 'weights' else saved}. "
                    f"Make them equal, or start that epoch anew with set_epoch({state['epoch']})."
                )
        self._seed = int(state["seed"])
        self._move_to(int(state["epoch"]), int(state["batch"]))

    def _identity(self) -> dict[str, int]:
        return {
            "seed": self._seed,
            "shuffle": self._shuffle,
            "images": len(self._rows),
            "batch_size": self.batch_size,
            "world_size": self.world_size,
        }

    def _sampling(self) -> dict[str, int]:
        return {"exact": self._exact, "weights": self._weights_digest}

    def _move_to(self, epoch: int, batch: int) -> None:
        self._epoch, self._batch, self._has_begun = epoch, batch, False
        self._passes += 1

    def _pass(self, number: int, epoch: int, first_batch: int) -> Iterator[tuple[Any, ...]]:
        seed, count, placement = self._seed, len(self._rows), (self.rank, self.world_size)
        visits = _order.rank_batches(
            _order.epoch_order(count, seed, epoch, self._shuffle, self._weights),
            self.batch_size,
            *placement,
            self._drop_last,
            self._exact,
        )[first_batch:]
        fill, pin = partial(self._fill, seed, epoch), self.device.type == "cuda"
        filled = fill_batches(fill, visits, self.image_size, self.num_workers, self._ahead, pin)
        labels = (torch.from_numpy(self._rows.labels[each % count]) for each in visits)
        for index, batch in enumerate(to_device(zip(filled, labels, strict=True), self.device)):
            batch = self._transform(*batch, partial(_order.augment_seed, seed, epoch, first_batch + index, *placement))
            # A pass that a later one has replaced may run on, but no longer moves the position.
            self._batch += number == self._passes
            yield (*batch, self._ids(visits[index] % count)) if self._with_ids else batch
        if number == self._passes:
            self._move_to(epoch + 1, 0)

    def _ids(self, positions: np.ndarray) -> list[str]:
        ids = [self._rows.id(position) for position in positions.tolist()]
        if not self._source_ids:
            return ids
        places = (each.rpartition("#") for each in ids)
        return [self._source_ids[os.path.basename(file)][int(row)].as_py() for file, _, row in places]

    def _fill(self, seed: int, epoch: int, visits: np.ndarray, images: np.ndarray) -> None:
        positions = visits % len(self._rows)
        if self._cached:
            self._cached.request(positions)
            if not (self._crop_scale or self._flip):
                # In its default mode, `take` goes through a buffer so as to check the positions first.
                np.take(self._cached.images, positions, axis=0, out=images, mode="clip")
                return
        draws = _order.crop_numbers(seed, epoch, visits, _crops.DRAWS).tolist()
        for position, planes, numbers in zip(positions.tolist(), images, draws, strict=True):
            if self._cached:
                pixels = self._crop(_crops.load(self._cached.images[position]), numbers)
            else:
                pixels = self._decode_crop(position, numbers)
            _crops.store(pixels, planes, mirror=self._flip and numbers[-1] < 0.5)

    def _decode_crop(self, position: int, numbers: list[float]) -> np.ndarray:
        if not self._fast:
            return self._crop(self._rows.pixels(position), numbers)
        scale = self._crop_scale
        box = partial(_crops.random_box, scale, numbers) if scale else partial(_crops.center_box, self.image_size)
        pixels, is_cropped = self._rows.decoded(position, partial(self._fast.crop, position, box))
        return pixels if is_cropped else self._crop(pixels, numbers)

    def _crop(self, pixels: np.ndarray, numbers: list[float]) -> np.ndarray:
        if self._crop_scale:
            return _crops.random_resized_crop(pixels, self.image_size, self._crop_scale, numbers)
        return _crops.center_crop(pixels, self.image_size)

    def _open_cache(self, folder: Path) -> CachedPixels:
        def fill(positions: np.ndarray, images: np.ndarray) -> None:
            for position, planes in zip(positions.tolist(), images, strict=True):
                _crops.store(_crops.center_crop(self._rows.pixels(position), self.image_size), planes)

        def decode() -> Iterator[np.ndarray]:
            order = np.arange(len(self._rows))
            batches = (order[start : start + _CACHING_BATCH] for start in range(0, len(order), _CACHING_BATCH))
            for images in fill_batches(fill, batches, self.image_size, self.num_workers, 2):
                yield images.numpy()

        return CachedPixels(ensure_pixels(folder, self._rows, self.image_size, decode))


def _placement(rank: int | None, world_size: int | None) -> tuple[int, int]:
    is_distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    if world_size is None:
        world_size = torch.distributed.get_world_size() if is_distributed else 1
    if rank is None:
        if world_size > 1 and not is_distributed:
            raise SettingsError(
                f"world_size is {world_size}, but there is no rank. Give both, or set up torch.distributed."
            )
        rank = torch.distributed.get_rank() if world_size > 1 else 0
    if whole_number("rank", rank, 0) >= whole_number("world_size", world_size, 1):
        raise SettingsError(f"rank is {rank}, but world_size is {world_size}. Ranks run from 0 to world_size - 1.")
    return int(rank), int(world_size)


def _source_ids(rows: RowIndex) -> dict[str, pa.ChunkedArray]:
    """For results/clean, the `id` column of each file by its name. Nothing for other data."""
    first = Path(rows.files[0]) if len(rows) and ".parquet#" in rows.id(0) else None
    if not (first and _CleanMarker.is_in(first.parent.parent)):
        return {}
    return {os.path.basename(path): pq.ParquetFile(path).read(["id"])["id"] for path in rows.files}


class _CleanMarker(Manifest):
    kind = "trainready.clean"
