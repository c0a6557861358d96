"""The loaders of the training job, which are also those that are timed and measured."""

import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader, default_collate
from torchvision import transforms

from trainready._errors import SettingsError
from trainready._models.kept_rows import open_kept_rows
from trainready._models.spec import SMALLEST_CROP, Task, has_targets
from trainready._models.tasks import check_range
from trainready._settings.batching import TRANSFORM_PRESETS
from trainready._sources.rows.index import RowIndex
from trainready._system.processes import start_worker
from trainready._system.user_code import load_function
from trainready.torchdata import ImageLoader, ParquetImageDataset, _order, _ranks


@dataclass(frozen=True)
class TrainingData:
    """A dataset as a task trains on it.

    Args:
        path: results/clean, or the list of kept images in results/job where there is no such copy.
        task: `classification`, `detection` or `segmentation`.
        image_size: The side of the square that every image becomes.
        transform: What training does to each image: `random_crop`, `center_crop` for no augmentation, or your own, as
            a callable or `module:function`. Evaluation never augments.
        mask_values: For segmentation, the value of each class in the masks. Pixels of any other value are ignored.
        fold: Train on the other folds of train, and validate on this one.
        seed: Of the order, and of ImageLoader's crops.
        options: For reading the annotations of data that is not a repaired copy.
    """

    path: str | os.PathLike[str] | RowIndex
    task: Task = "classification"
    image_size: int = 224
    transform: str | Callable[..., Any] = "random_crop"
    mask_values: Sequence[int] = ()
    fold: int | None = None
    seed: int = 0
    options: Mapping[str, Any] = field(default_factory=dict)

    def loader(
        self,
        split: str,
        training: bool,
        kind: str = "dataloader",
        batch_size: int = 32,
        num_workers: int = 2,
        prefetch_factor: int | None = 2,
        *,
        device: torch.device | None = None,
        cache: str | os.PathLike[str] | None = None,
        drop_last: bool = False,
        with_unlabelled: bool = False,
    ) -> Any:
        """This process's share of a split, in batches of images and targets.

        With `training` they are shuffled and transformed. Without it, every image comes once over all processes.
        `kind` is `dataloader` or, for classification, `image_loader` or `image_loader_cached`, which needs `cache`.
        """
        data, options = self._source(split)
        options["with_unlabelled"] = with_unlabelled
        transform = self.transform if training else "center_crop"
        if kind == "dataloader":
            dataset = self._dataset(data, split, training, options)
            return DataLoader(
                dataset,
                batch_sampler=_Batches(len(dataset), batch_size, training, drop_last, self.seed),
                num_workers=num_workers,
                prefetch_factor=prefetch_factor if num_workers else None,
                persistent_workers=training and num_workers > 0,
                collate_fn=_with_lists if self.task == "detection" else default_collate,
                pin_memory=device is not None and device.type == "cuda",
                worker_init_fn=start_worker,
            )
        if has_targets(self.task) or transform not in TRANSFORM_PRESETS:
            raise SettingsError(f"{kind} gives labels, and only its own crops. For anything else, use dataloader.")
        augments = transform == "random_crop"
        return ImageLoader(
            data,
            split,
            batch_size,
            self.image_size,
            training,
            self.seed,
            num_workers,
            cache if kind == "image_loader_cached" else None,
            random_crop=augments,
            crop_scale=(SMALLEST_CROP, 1.0),
            flip=augments,
            fast_decode=augments,
            drop_last=drop_last,
            prefetch_factor=prefetch_factor or 1,
            device=device,
            exact=not training,
            **options,
        )

    def classes(self, split: str = "train") -> list[str]:
        """The names of the task's classes, by id. Those of masks are their values."""
        if self.task == "segmentation":
            return [str(value) for value in self.mask_values]
        data, options = self._source(split)
        if self.task == "detection":
            return list(self._dataset(data, split, False, options).object_classes) or ["object"]
        return ParquetImageDataset(data, split, with_unlabelled=True, **options).classes

    def check_transform(self, split: str = "train") -> None:
        """Raise SettingsError if a classifier would be trained on other input than it is evaluated on."""
        if self.task != "classification" or self.transform in TRANSFORM_PRESETS:
            return
        image, _ = self.loader(split, True, num_workers=0).dataset[0]
        if image.shape != (3, self.image_size, self.image_size):
            raise SettingsError(
                f"The transform gives images of {tuple(image.shape)}, and evaluation's are RGB squares of "
                f"{self.image_size} px. Set image_size to your transform's size."
            )
        check_range(image)

    def _source(self, split: str) -> tuple[Any, dict[str, Any]]:
        options = dict(self.options) | ({} if self.fold is None else {"fold": self.fold})
        if isinstance(self.path, RowIndex) or Path(self.path).suffix != ".npz":
            return self.path, options
        rows, of_annotations = open_kept_rows(Path(self.path), split, self.task)
        return rows, of_annotations | options

    def _dataset(self, data: Any, split: str, training: bool, options: dict[str, Any]) -> Any:
        size, transform = self.image_size, self.transform if training else "center_crop"
        own = None if transform in TRANSFORM_PRESETS else _own_transform(transform)
        if has_targets(self.task):
            from trainready._models.annotated import AnnotatedImages, Square

            square = Square(size, training, transform == "random_crop", self.mask_values)
            return AnnotatedImages(data, split, self.task, own, square, options)
        steps = [transforms.Resize(size), transforms.CenterCrop(size)]
        if transform == "random_crop":
            steps = [transforms.RandomResizedCrop(size, (SMALLEST_CROP, 1.0)), transforms.RandomHorizontalFlip()]
        return ParquetImageDataset(data, split, own or transforms.Compose([*steps, transforms.ToTensor()]), **options)


def batches_from(loader: Any, epoch: int, batch: int = 0) -> Iterator[Any]:
    """An epoch of a loader from `TrainingData`, from this batch on. Those before it are not decoded."""
    if isinstance(loader, ImageLoader):
        loader.load_state_dict(loader.state_dict() | {"epoch": epoch, "batch": batch})
    else:
        loader.batch_sampler.position = epoch, batch
    return iter(loader)


class _Batches:
    """A DataLoader's batches, in ImageLoader's order. DistributedSampler can't resume, and would repeat images."""

    def __init__(self, images: int, batch_size: int, training: bool, drop_last: bool, seed: int) -> None:
        self.position = 0, 0
        self._images, self._training, self._seed = images, training, seed
        self._division = batch_size, *_ranks.placement(None, None), drop_last, not training

    def __len__(self) -> int:
        return _order.batch_count(self._images, *self._division)

    def __iter__(self) -> Iterator[list[int]]:
        (epoch, first), self.position = self.position, (self.position[0] + 1, 0)
        order = _order.epoch_order(self._images, self._seed, epoch, self._training)
        yield from map(np.ndarray.tolist, _order.rank_batches(order, *self._division)[first:])


def _with_lists(samples: Sequence[tuple[torch.Tensor, Any]]) -> tuple[torch.Tensor, list[Any]]:
    return default_collate([image for image, _ in samples]), [target for _, target in samples]


def _own_transform(transform: str | Callable[..., Any]) -> Callable[..., Any]:
    function = load_function(transform, "transform") if isinstance(transform, str) else transform
    return _without_normalize(function() if makes_transform(function) else function)


def _without_normalize(transform: Any) -> Any:
    """The model normalises, as its weights expect."""
    if type(transform).__name__ != "Compose" or not type(transform).__module__.startswith("torchvision."):
        return transform
    steps = [_without_normalize(step) for step in transform.transforms if type(step).__name__ != "Normalize"]
    return type(transform)(steps) if steps else torch.nn.Identity()


def makes_transform(function: Callable[..., Any]) -> bool:
    """Whether a user's function returns the transform, as one that needs no argument must."""
    if isinstance(function, torch.nn.Module):
        return False
    parameters = inspect.signature(function).parameters.values()
    return all(each.default is not each.empty or each.kind is each.VAR_KEYWORD for each in parameters)
