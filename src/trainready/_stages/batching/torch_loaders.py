"""Builds the PyTorch loader that a setting names, as `pytorch_text` writes it."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.data import DataLoader
from torchvision import transforms

from trainready._engine.job import Job
from trainready._sources.rows.index import RowIndex
from trainready._stages.batching.from_disk import PRELOAD_BYTES, Subject, flush
from trainready._stages.batching.stopwatch import Queue
from trainready._stages.convert.training_data import training_data
from trainready._stages.memory.result import LoaderSetting
from trainready._system.processes import start_worker
from trainready._system.user_code import load_function
from trainready.torchdata import ImageLoader, ParquetImageDataset


@dataclass(frozen=True)
class Loaders:
    """The train split, and what training does to it. An image costs the same without a label, so all are loaded."""

    rows: RowIndex
    transform: str
    image_size: int
    seed: int
    cache: Path | None = None
    cache_file: Path | None = None

    @classmethod
    def of(cls, job: Job) -> "Loaders":
        data, settings = training_data(job), job.settings
        rows = RowIndex(data.dataset, data.split, data.indices, cache=job.scratch)
        return cls(rows, settings.transforms[0], settings.image_size, settings.seed)

    @property
    def image_bytes(self) -> int:
        """Of one decoded image."""
        return 3 * self.image_size**2

    def sample(self, most_images: int) -> "Loaders":
        """The same for evenly spaced images."""
        count = max(min(len(self.rows), most_images), 1)
        return replace(self, rows=self.rows.subset(np.linspace(0, len(self.rows) - 1, count).round().astype(np.int64)))

    def with_cache(self, folder: Path, most_images: int, threads: int) -> "Loaders":
        """The same for a sample from across the split, decoded into `folder`."""
        rows = self.sample(min(most_images, PRELOAD_BYTES // self.image_bytes)).rows
        file = ImageLoader(
            rows, image_size=self.image_size, num_workers=threads, cache=folder, with_unlabelled=True
        ).cache_file
        assert file is not None
        flush([file])
        return replace(self, rows=rows, cache=folder, cache_file=file)

    def make(self, setting: LoaderSetting, shuffle: bool = True, device: torch.device | None = None) -> Any:
        if setting.loader == "dataloader":
            return DataLoader(
                ParquetImageDataset(self.rows, transform=self._pillow_transform(), with_unlabelled=True),
                batch_size=setting.batch_size,
                shuffle=shuffle,
                num_workers=setting.num_workers,
                prefetch_factor=setting.prefetch_factor,
                persistent_workers=setting.num_workers > 0,
                pin_memory=device is not None and device.type == "cuda",
                generator=torch.Generator().manual_seed(self.seed),
                worker_init_fn=start_worker,
            )
        return ImageLoader(
            self.rows,
            batch_size=setting.batch_size,
            image_size=self.image_size,
            shuffle=shuffle,
            seed=self.seed,
            num_workers=setting.num_workers,
            cache=self.cache if setting.loader == "image_loader_cached" else None,
            prefetch_factor=setting.prefetch_factor or 1,
            random_crop=self.transform == "random_crop",
            flip=self.transform == "random_crop",
            fast_decode=self.transform == "random_crop",
            device=device,
            with_unlabelled=True,
        )

    def subject(self, setting: LoaderSetting, device: torch.device | None = None) -> Subject:
        queue = Queue(setting.batches_ahead, max(setting.num_workers, 1) if setting.loader == "dataloader" else 1)
        files, size = [Path(file) for file in self.rows.files], self.rows.data_bytes
        if setting.loader == "image_loader_cached" and self.cache_file:
            files, size = [self.cache_file], self.cache_file.stat().st_size
        return Subject(
            lambda: self.make(setting, device=device), len(self.rows), setting.batch_size, queue, files, size
        )

    def _pillow_transform(self) -> Callable[..., Any]:
        size = self.image_size
        if self.transform == "center_crop":
            return transforms.Compose([transforms.Resize(size), transforms.CenterCrop(size), transforms.ToTensor()])
        if self.transform == "random_crop":
            steps = [transforms.RandomResizedCrop(size), transforms.RandomHorizontalFlip(), transforms.ToTensor()]
            return transforms.Compose(steps)
        function = load_function(self.transform, "transform")
        return function() if makes_transform(function) else function


def makes_transform(function: Callable[..., Any]) -> bool:
    """Whether a user's function returns the transform, as one that needs no argument must."""
    if isinstance(function, torch.nn.Module):
        return False
    parameters = inspect.signature(function).parameters.values()
    return all(each.default is not each.empty or each.kind is each.VAR_KEYWORD for each in parameters)
