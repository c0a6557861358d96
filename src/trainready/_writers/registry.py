"""The formats that the conversion can write. The Snakefile reads this, so it imports no writer."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trainready._writers.writer import Writer


@dataclass(frozen=True)
class Format:
    name: str
    """As the `formats` setting spells it."""
    folder: str
    """Its place in the results."""
    stage: str
    """The name of the stage and rule that publish the folder."""
    writer: str
    """Its `Writer`, as `module.Class` in this package."""
    settings: tuple[str, ...] = ()
    """The settings that its writer is given."""
    is_streamed: bool = False
    """Whether its reader can't shuffle the whole split, so that train is stored shuffled."""
    is_tree: bool = False
    """Whether it has a file for each image, and a `TreeWriter`."""
    decodes: bool = False
    """Whether writing or checking it may decode images, and so can use several cores."""

    @property
    def writer_name(self) -> str:
        return f"{__package__}.{self.writer}"

    def writer_class(self) -> "type[Writer]":
        module, _, name = self.writer_name.rpartition(".")
        found: type[Writer] = getattr(import_module(module), name)
        return found

    def step(self, verb: str) -> str:
        """The name of its stage that spools, writes or checks."""
        return f"{verb}_{self.name}"

    @property
    def stages(self) -> tuple[str, ...]:
        return (*map(self.step, ("spool", "write", "check")), self.stage)


_TFDATA_SETTINGS = ("num_shards", "tensor_size", "compression")

FORMATS = (
    Format("parquet", "clean", "assemble", "parquet.ParquetWriter"),
    Format("tfdata", "tfdata", "pack", "tfdata.SnapshotWriter", _TFDATA_SETTINGS, is_streamed=True, decodes=True),
    Format("webdataset", "webdataset", "archive", "webdataset.TarWriter", ("num_shards",), is_streamed=True),
    Format("folders", "folders", "publish_folders", "folders.FoldersWriter", is_tree=True),
    Format("yolo", "yolo", "publish_yolo", "yolo.YoloWriter", ("yolo_task",), is_tree=True),
    Format("coco", "coco", "publish_coco", "coco.CocoWriter", is_tree=True),
)


def format_of(stage: str) -> Format:
    return next(format for format in FORMATS if stage in format.stages)
