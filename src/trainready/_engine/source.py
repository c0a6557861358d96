"""The dataset of a run: opened and divided at launch, and stored in the results folder for the jobs."""

from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path

import xxhash
from pydantic import TypeAdapter

from trainready._engine.layout import Layout
from trainready._engine.records import Plan, PlannedPart
from trainready._errors import SettingsError
from trainready._settings import Settings
from trainready._sources.model import Dataset, Part, Piece
from trainready._system.files import write_if_changed

_adapter = cache(TypeAdapter)


@dataclass(frozen=True)
class Source:
    dataset: Dataset
    parts: list[Part]

    def digest(self) -> str:
        """What the stages that read the whole dataset are keyed on."""
        return xxhash.xxh3_128_hexdigest(repr((self.dataset, [part.name for part in self.parts])).encode())

    def planned_parts(self) -> list[PlannedPart]:
        return [_summarize(part) for part in self.parts]

    def store(self, layout: Layout) -> None:
        """Write what `load_dataset` and `load_part` read, and drop the parts of earlier runs."""
        write_if_changed(layout.dataset, _adapter(Dataset).dump_json(self.dataset))
        for part in self.parts:
            write_if_changed(layout.part(part.name), _adapter(Part).dump_json(part))
        for path in set(layout.part("").parent.iterdir()) - {layout.part(part.name) for part in self.parts}:
            path.unlink()

    def check_apart_from(self, layout: Layout, ours: list[Path]) -> None:
        """Refuse results that could overwrite the data, hide it, or be read back as it."""
        data = Path(self.dataset.location.root).resolve()
        overlaps = any(data.is_relative_to(folder.resolve()) for folder in ours)
        if layout.root == data:
            overlaps = not Path(self.dataset.source).is_file()
        elif layout.root.is_relative_to(data):
            inside = f"{layout.root.relative_to(data).as_posix()}/"
            overlaps = any(file.name.startswith(inside) for file in self.dataset.files)
        if overlaps:
            raise SettingsError(
                f"results: {layout.root} holds the data ({self.dataset.source}), which is only ever read. "
                "Give the results a folder of their own."
            )


def open_source(settings: Settings, may_download: bool = True) -> Source | None:
    """The user's dataset, checked for all that can be checked before any job; None for the demo."""
    if settings.data is None:
        return None
    # These need pyarrow, which the Snakefile of a job on a cluster node can do without.
    from trainready._sources.labels import check_labels
    from trainready._sources.opening import open_dataset
    from trainready._sources.parts import split_into_parts

    dataset = open_dataset(settings.data, settings)
    check_labels(dataset)
    return Source(dataset, split_into_parts(dataset, settings.part_mb))


def must_replace(layout: Layout, old: Plan, source: Source | None, settings: Settings) -> bool:
    """Whether the folder holds another dataset's results, which this run may and must remove."""
    name, subset = (source.dataset.source, source.dataset.subset) if source else (None, None)
    if (old.source, old.subset) == (name, subset):
        return False
    if old.source is None or settings.replace:
        return True
    held = f"data={old.source}" + (f" subset={old.subset}" if old.subset else "")
    asked = (name or "the demo, as no data is set") + (f" (subset {subset})" if subset else "")
    raise SettingsError(
        f"{layout.root} holds the results for {old.source}, and this run is for {asked}.\n"
        f"  To go on with that dataset, set {held}\n"
        "  To keep both, set results=ANOTHER_FOLDER\n"
        "  To delete the old results, set replace=true"
    )


def load_dataset(layout: Layout) -> Dataset:
    return _adapter(Dataset).validate_json(layout.dataset.read_bytes())


def load_part(layout: Layout, name: str) -> Part:
    return _adapter(Part).validate_json(layout.part(name).read_bytes())


def load_demo(layout: Layout, stored: Path) -> Dataset:
    """The demo's dataset, from the file that its stage wrote."""
    demo: Dataset = _adapter(Dataset).validate_json(stored.read_bytes())
    return replace(demo, location=replace(demo.location, root=str(layout.demo)))


def demo_part(dataset: Dataset, part: PlannedPart) -> Part:
    pieces = tuple(Piece(file) for file in dataset.files if file.split == part.split)
    return Part(part.name, part.split, dataset.location, pieces)


def _summarize(part: Part) -> PlannedPart:
    from trainready._sources.parts import cost, row_groups

    groups = [(piece.file, rows, size) for piece in part.pieces for rows, size in row_groups(piece)]
    return PlannedPart(
        name=part.name,
        split=part.split,
        rows=sum(rows for _, rows, _ in groups),
        bytes=sum(cost(*group) for group in groups),
        largest_group_bytes=max(size for _, _, size in groups),
    )
