"""How a loader is set up: what the memory stages predict for, and the batching stages time."""

from typing import Literal, Self

from pydantic import model_validator

from trainready._engine.records import Record
from trainready._text.phrases import counted

LoaderName = Literal["dataloader", "image_loader", "image_loader_cached", "tfdata"]
"""`dataloader` is the standard one: ParquetImageDataset, Resize, CenterCrop and ToTensor."""

LOADER_TITLES: dict[LoaderName, str] = {
    "dataloader": "DataLoader",
    "image_loader": "ImageLoader",
    "image_loader_cached": "ImageLoader with its cache",
    "tfdata": "tf.data",
}
USUAL_PREFETCH = 2


class LoaderSetting(Record):
    loader: LoaderName = "dataloader"
    batch_size: int
    num_workers: int = 0
    """Processes for a DataLoader; threads for the others."""
    prefetch_factor: int | None = USUAL_PREFETCH
    """Batches made ahead: by each worker of a DataLoader, and in all by the others. None with no workers."""

    @model_validator(mode="after")
    def _only_workers_prefetch(self) -> Self:
        if not self.num_workers:
            self.prefetch_factor = None
        return self

    @property
    def batches_ahead(self) -> int:
        """Of all workers together."""
        return (self.prefetch_factor or 0) * (self.num_workers if self.loader == "dataloader" else 1)

    @property
    def name(self) -> str:
        """`dataloader-b32-w2-p2`."""
        return f"{self.loader}-b{self.batch_size}-w{self.num_workers}-p{self.prefetch_factor or 0}"

    @property
    def title(self) -> str:
        """`DataLoader, batch 32, 2 workers, prefetch 2`."""
        prefetch = f", prefetch {self.prefetch_factor}" if self.prefetch_factor else ""
        return f"{LOADER_TITLES[self.loader]}, batch {self.batch_size}, {counted(self.num_workers, 'worker')}{prefetch}"

    @property
    def short_title(self) -> str:
        """For a chart of one batch size. The prefetch is named only where it is unusual."""
        return self.title.replace(f", batch {self.batch_size},", ",").removesuffix(f", prefetch {USUAL_PREFETCH}")
