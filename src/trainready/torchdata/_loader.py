"""The tuned loader."""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import torch
import xxhash

from trainready._errors import SettingsError, whole_number
from trainready._formats.manifests import Manifest
from trainready._settings.annotations import AnnotationSettings
from trainready._sources.rows.index import RowIndex, Source, open_rows
from trainready._system.device import choose_device
from trainready.torchdata import _crops, _order, _ranks
from trainready.torchdata._augment import DeviceTransform
from trainready.torchdata._batches import fill_batches, to_device
from trainready.torchdata._fast_crops import FastCropper
from trainready.torchdata._labels import served_positions, with_class_map
from trainready.torchdata._pixel_cache import CachedPixels, ensure_pixels

_STATE_VERSIONS = (1, 2, 3)
_CACHING_BATCH = 64


class _Sampling(NamedTuple):
    """What an epoch's batches are drawn from, and how."""

    positions: np.ndarray
    shuffle: bool
    exact: bool
    weights: np.ndarray | None
    fixed_shares: bool
    """Whether each rank's share is drawn without the seed, as the ranks can't know whether theirs are equal."""


class ImageLoader:
    """Batches of (uint8 NCHW images, int64 labels), decoded on threads. Each pass over it is a new epoch.

    Order and augmentation depend on `seed` and the epoch alone. Every batch is new memory, which is yours to keep.

    Args:
        data: results/clean, or anything that the workflow accepts.
        split: The split's name.
        batch_size: Images in a batch, on each rank.
        image_size: The shorter side is resized to it, antialiased, and the centre is cropped square.
        shuffle: Draw each epoch's order from all of the split. By default, only train is shuffled.
        seed: Must be the same on every rank. By default it is the last that `torch.manual_seed` was given.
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
        exact: Give every image once over all ranks and repeat none, as an evaluation needs. The default outside train.
        with_ids: Give (images, labels, ids), where ids is a list of the images' ids in the audit.
        weights: `balanced`, for classes that come equally often, or a number for each image. An epoch keeps its length.
        augment: Called on each batch on `device`, with the images or, if it takes them, also the labels. The images
            are uint8, or with `mean` and `std` floats from 0 to 1 that are normalised afterwards.
        fast_decode: Decode a JPEG at the smallest scale that serves, and no further down than its crop. Pixels differ
            from the exact ones by about 1 of 255. It does nothing with `cache`, or for other formats.
        with_unlabelled: Also give the images that have no label, as -1. By default they are left out, with a warning,
            unless no image has one.
        fold: With data that has folds, the split `validation` is this fold of train, and `train` is the other folds.
        **source: The workflow's settings for reading the data, such as `label_column` or `subset`.
    """

    def __init__(
        self,
        data: Source,
        split: str = "train",
        batch_size: int = 32,
        image_size: int = 224,
        shuffle: bool | None = None,
        seed: int | None = None,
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
        exact: bool | None = None,
        with_ids: bool = False,
        weights: _order.Weights | None = None,
        augment: Callable[..., Any] | None = None,
        fast_decode: bool = False,
        with_unlabelled: bool | None = None,
        fold: int | None = None,
        **source: Any,
    ) -> None:
        self.batch_size = whole_number("batch_size", batch_size, 1)
        self.image_size = whole_number("image_size", image_size, 1)
        self.num_workers = whole_number("num_workers", num_workers, 0)
        self.rank, self.world_size = _ranks.placement(rank, world_size)
        self.device = choose_device(f"cuda:{device}" if isinstance(device, int) else str(device or "cpu"))
        is_shared = True
        if seed is None:
            seed, is_shared = _ranks.global_seed(self.world_size)
        self._seed = whole_number("seed", seed, 0)
        self._ahead = whole_number("prefetch_factor", prefetch_factor, 1)
        self._flip, self._drop_last = bool(flip), bool(drop_last)
        if not 0 < crop_scale[0] <= crop_scale[1] <= 1:
            raise SettingsError(f"crop_scale is {crop_scale}. Give the least and most share of the area: (0.08, 1.0).")
        self._crop_scale = crop_scale if random_crop else None
        if exact and (drop_last or weights is not None):
            other = "drop_last leaves some out" if drop_last else "weights repeat some"
            raise SettingsError(f"exact gives every image once, and {other}. Use one of the two.")
        self._with_ids = bool(with_ids)
        self._transform = DeviceTransform(augment, mean, std, self.device)
        class_map = AnnotationSettings(class_map=source.pop("class_map")).class_map if "class_map" in source else None
        self._rows = with_class_map(open_rows(data, split, skip, fold, **source), class_map)
        self._source_ids = _source_ids(self._rows) if with_ids else {}
        positions, is_train = served_positions(self._rows, with_unlabelled), self._rows.is_train
        self._usual = self._sampling = _Sampling(
            positions,
            is_train if shuffle is None else bool(shuffle),
            not (is_train or drop_last or weights is not None) if exact is None else bool(exact),
            self._weights_at(positions, weights),
            not is_shared,
        )
        self._left_open = {"shuffle": shuffle is None, "exact": exact is None, "positions": with_unlabelled is None}
        self._given_weights = weights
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
        """The label of every image that it gives, in source order."""
        return self._rows.labels[self._usual.positions]

    @property
    def epoch(self) -> int:
        """The epoch under way, or the next one when none is."""
        return self._epoch

    @property
    def cache_file(self) -> Path | None:
        """The `.npy` file of decoded pixels."""
        return self._cached.path if self._cached else None

    def __len__(self) -> int:
        images, exact = len(self._sampling.positions), self._sampling.exact
        return _order.batch_count(images, self.batch_size, self.rank, self.world_size, self._drop_last, exact)

    def __iter__(self) -> Iterator[tuple[Any, ...]]:
        if self._has_begun:
            self._move_to(self._epoch + 1, 0)
        self._has_begun = True
        return self._pass(self._passes, self._epoch, self._batch, self._sampling)

    def __repr__(self) -> str:
        return f"ImageLoader({self._rows.source!r}, split={self._rows.split!r}): {len(self):,} batches"

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass this epoch. A position that was loaded for the same epoch is kept."""
        if self._has_begun or epoch != self._epoch:
            self._move_to(whole_number("epoch", epoch, 0), 0)

    def state_dict(self) -> dict[str, int]:
        """The position after the last batch that was handed out. One rank's serves all, if they have one seed."""
        identity = self._identity(self._sampling)
        # An earlier release would resume these in another order, so they have a version that it refuses.
        version = 3 if identity["fixed_shares"] else 2 if identity["exact"] or identity["weights"] else 1
        later = {1: ("exact", "weights", "fixed_shares"), 2: ("fixed_shares",), 3: ()}[version]
        state = {"format_version": version, "epoch": self._epoch, "batch": self._batch, "seed": self._seed}
        return state | {name: value for name, value in identity.items() if name not in later}

    def load_state_dict(self, state: Mapping[str, int]) -> None:
        """Make the next pass go on from a saved position, without decoding what came before it."""
        if state.get("format_version") not in _STATE_VERSIONS:
            raise SettingsError("This is not a state that this version of ImageLoader saved.")
        state = {"exact": False, "weights": 0, "fixed_shares": False, **state}
        usual = self._usual._replace(fixed_shares=bool(state["fixed_shares"]))
        begun = self._as_saved(usual, state) if state["batch"] else usual
        # The seed is part of the position, as a sampler's generator would be.
        self._seed, self._usual = int(state["seed"]), usual
        self._move_to(int(state["epoch"]), int(state["batch"]))
        self._sampling = begun

    def _as_saved(self, usual: _Sampling, state: Mapping[str, int]) -> _Sampling:
        """How the saved epoch was begun. It ends so, also where an argument that is left out had another default."""
        sampling = usual._replace(
            shuffle=usual.shuffle or (self._left_open["shuffle"] and bool(state["shuffle"])),
            exact=usual.exact and (not self._left_open["exact"] or bool(state["exact"])),
        )
        if self._left_open["positions"] and state["images"] == len(self._rows) != len(usual.positions):
            every = np.arange(len(self._rows))
            sampling = sampling._replace(positions=every, weights=self._weights_at(every, self._given_weights))
        for name, value in self._identity(sampling).items():
            if state[name] != value:
                saved = f"{name} {state[name]}, and this loader has {value}"
                raise SettingsError(
                    f"The state was saved in mid-epoch with {'other weights' if name == 'weights' else saved}. "
                    f"Make them equal, or start that epoch anew with set_epoch({state['epoch']})."
                )
        return sampling

    def _identity(self, sampling: _Sampling) -> dict[str, int]:
        return {
            "shuffle": sampling.shuffle,
            "images": len(sampling.positions),
            "batch_size": self.batch_size,
            "world_size": self.world_size,
            "exact": sampling.exact,
            "weights": 0 if sampling.weights is None else 1 + xxhash.xxh32_intdigest(sampling.weights.data),
            "fixed_shares": sampling.fixed_shares,
        }

    def _weights_at(self, positions: np.ndarray, weights: _order.Weights | None) -> np.ndarray | None:
        return None if weights is None else _order.checked_weights(weights, self._rows.labels, positions)

    def _move_to(self, epoch: int, batch: int) -> None:
        self._epoch, self._batch, self._has_begun, self._sampling = epoch, batch, False, self._usual
        self._passes += 1

    def _pass(self, number: int, epoch: int, first_batch: int, sampling: _Sampling) -> Iterator[tuple[Any, ...]]:
        seed, count, placement = self._seed, len(self._rows), (self.rank, self.world_size)
        images, shared_seed = len(sampling.positions), 0 if sampling.fixed_shares else seed
        order = _order.epoch_order(images, shared_seed, epoch, sampling.shuffle, sampling.weights)
        if sampling.fixed_shares and sampling.shuffle:
            order = _order.reshuffled_shares(order, seed, epoch, self.world_size)
        repeats, places = np.divmod(order, max(images, 1))
        order = sampling.positions[places] + repeats * count
        visits = _order.rank_batches(order, self.batch_size, *placement, self._drop_last, sampling.exact)[first_batch:]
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


def _source_ids(rows: RowIndex) -> dict[str, pa.ChunkedArray]:
    """For results/clean, the `id` column of each file by its name. Nothing for other data."""
    first = Path(rows.files[0]) if len(rows) and ".parquet#" in rows.id(0) else None
    if not (first and _CleanMarker.is_in(first.parent.parent)):
        return {}
    return {os.path.basename(path): pq.ParquetFile(path).read(["id"])["id"] for path in rows.files}


class _CleanMarker(Manifest):
    kind = "trainready.clean"
