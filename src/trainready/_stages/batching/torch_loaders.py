"""The training job's loaders over the train split, or a sample of it, as subjects to time."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from trainready._engine.job import Job
from trainready._models.loading import TrainingData
from trainready._models.spec import TrainingSpec, has_targets
from trainready._settings.batching import TRANSFORM_PRESETS
from trainready._sources.rows.index import RowIndex
from trainready._stages.batching.from_disk import PRELOAD_BYTES, Subject, flush
from trainready._stages.batching.stopwatch import Queue
from trainready._stages.batching.sweep import transforms_to_time
from trainready._stages.convert.training_data import training_data
from trainready._stages.memory.result import LoaderSetting
from trainready._stages.memory.task import annotation_options, training_spec
from trainready.torchdata import ImageLoader


@dataclass(frozen=True)
class Loaders:
    """The train split, and what training does to it. An image costs the same without a label, so all are loaded."""

    rows: RowIndex
    transform: str
    spec: TrainingSpec
    seed: int
    options: dict[str, Any] = field(default_factory=dict)
    """For reading the annotations."""
    cache: Path | None = None
    cache_file: Path | None = None

    @classmethod
    def of(cls, job: Job) -> "Loaders":
        data, settings, spec = training_data(job), job.settings, training_spec(job)
        rows = RowIndex(data.dataset, data.split, data.indices, cache=job.scratch)
        loaders = cls(
            rows, transforms_to_time(settings, spec.task)[0], spec, settings.seed, annotation_options(job, spec)
        )
        if not has_targets(spec.task):
            return loaders
        # Without the images whose annotation is unknown.
        plain = replace(loaders, transform="center_crop").make(LoaderSetting(batch_size=1))
        return replace(loaders, rows=plain.dataset.rows)

    @property
    def image_size(self) -> int:
        return self.spec.image_size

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

    def make(self, setting: LoaderSetting, training: bool = True, device: torch.device | None = None) -> Any:
        spec, rows = self.spec, self.rows
        # ImageLoader takes no transform of the user's, and is timed only to show what it would give.
        is_possible = setting.loader == "dataloader" or self.transform in TRANSFORM_PRESETS
        transform = self.transform if is_possible else "center_crop"
        data = TrainingData(
            rows, spec.task, spec.image_size, transform, spec.mask_values, None, self.seed, self.options
        )
        loading = setting.loader, setting.batch_size, setting.num_workers, setting.prefetch_factor
        return data.loader(rows.split, training, *loading, device=device, cache=self.cache, with_unlabelled=True)

    def subject(self, setting: LoaderSetting, device: torch.device | None = None) -> Subject:
        queue = Queue(setting.batches_ahead, max(setting.num_workers, 1) if setting.loader == "dataloader" else 1)
        files, size = [Path(file) for file in self.rows.files], self.rows.data_bytes
        if setting.loader == "image_loader_cached" and self.cache_file:
            files, size = [self.cache_file], self.cache_file.stat().st_size
        return Subject(
            lambda: self.make(setting, device=device), len(self.rows), setting.batch_size, queue, files, size
        )
