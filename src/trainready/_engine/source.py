"""The dataset of a run: opened and divided at launch, and stored in the results folder for the jobs."""

import json
import os
import shlex
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import xxhash

from trainready._engine import guard
from trainready._engine.layout import Layout
from trainready._engine.records import Plan, PlannedPart
from trainready._errors import SettingsError, TrainreadyError
from trainready._settings import Settings
from trainready._settings.assignments import as_assignment
from trainready._sources.model import Dataset, Part
from trainready._sources.model import NotDownloaded as NotDownloaded
from trainready._system.files import write_if_changed

# The rest of _sources is imported where it is used: it needs pyarrow, which the Snakefile on a node can do without.


@dataclass(frozen=True)
class Source:
    dataset: Dataset
    parts: list[Part]
    annotations: tuple[str, ...] = ()
    """The kinds that it has."""

    @cached_property
    def _stored(self) -> bytes:
        from trainready._sources.stored import dump

        return dump(self.dataset)

    def digest(self) -> str:
        """What the stages that read the whole dataset are keyed on."""
        return xxhash.xxh3_128_hexdigest(self._stored + repr([part.name for part in self.parts]).encode())

    def planned_parts(self) -> list[PlannedPart]:
        from trainready._sources.parts import work_in

        has = {"annotated": bool(self.annotations), "has_geometry": bool({"boxes", "masks"} & set(self.annotations))}
        return [PlannedPart(name=part.name, split=part.split, **has, **work_in(part)._asdict()) for part in self.parts]

    def store(self, layout: Layout) -> None:
        """Write what `load_dataset` and `load_part` read, and drop the parts of earlier runs."""
        from trainready._sources.stored import dump

        write_if_changed(layout.dataset, self._stored)
        for part in self.parts:
            write_if_changed(layout.part(part.name), dump(part))
        for path in set(layout.part("").parent.iterdir()) - {layout.part(part.name) for part in self.parts}:
            path.unlink()

    def check_apart_from(self, layout: Layout, ours: list[Path]) -> None:
        """Refuse results that could overwrite the data, hide it, or be read back as it."""
        dataset, results = self.dataset, layout.root
        root = Path(dataset.location.root).resolve()
        # The root of several datasets may hold much else.
        homes = _homes(json.loads(dataset.source)) if dataset.is_joined else {root: _is_one_file(dataset.source)}
        overlaps = any(home.is_relative_to(folder.resolve()) for home in homes for folder in ours)
        overlaps |= not homes.get(results, True)
        if results != root and results.is_relative_to(root) and not any(h.is_relative_to(results) for h in homes):
            inside = f"{results.relative_to(root).as_posix()}/"
            overlaps |= any(name.startswith(inside) for (name,) in dataset.files.values("name"))
        if overlaps:
            raise SettingsError(
                f"results: {results} holds the data ({dataset.source}), which is only ever read. "
                "Give the results a folder of their own."
            )
        guard.check_unshared(layout, [str(home) for home, is_one_file in homes.items() if not is_one_file])


def _homes(names: list[str]) -> dict[Path, bool]:
    """The folder of each dataset that is on disk, and whether the dataset is only one file in it."""
    from trainready._sources.listing import split_glob

    bases = {name: split_glob(name)[0] for name in names if os.path.isabs(name)}
    return {base.parent if base.is_file() else base: _is_one_file(name) for name, base in bases.items()}


def _is_one_file(name: str) -> bool:
    """One that holds its images, and so may lie among any others. A data.yaml stands for its folder."""
    return os.path.isfile(name) and not name.lower().endswith((".yaml", ".yml"))


def open_source(settings: Settings, may_download: bool = True) -> Source | None:
    """The user's dataset, checked for all that can be checked before any job; None for the demo.

    Without `may_download`, nothing is fetched or written, and a dataset that is not all here raises NotDownloaded.
    """
    if settings.data is None:
        return None
    from trainready._sources.labels import check_labels
    from trainready._sources.opening import open_dataset
    from trainready._sources.parts import split_into_parts
    from trainready._sources.survey import survey

    dataset = survey(open_dataset(settings.data, settings, may_download), settings).dataset
    check_labels(dataset)
    return Source(dataset, split_into_parts(dataset, settings.part_mb), _annotations(dataset, settings))


def identity_of(source: Source | None, settings: Settings, old: Plan | None) -> tuple[str | None, str | None]:
    """The name and subset of the run's dataset, also if it could not be opened. The demo has neither."""
    from trainready._sources.opening import source_name

    if source:
        return source.dataset.source, source.dataset.subset
    return (
        (source_name(settings.data), settings.subset or (old.subset if old else None))
        if settings.data
        else (None, None)
    )


def must_replace(layout: Layout, old: Plan, source: Source | None, settings: Settings) -> bool:
    """Whether the folder holds another dataset's results, which this run may and must remove."""
    name, subset = identity_of(source, settings, old)
    if (old.source, old.subset) == (name, subset):
        return False
    if source and old.source and old.subset == subset and _has_moved(layout, source.dataset):
        return False
    # The demo, and a dataset that was never opened, leave nothing to lose.
    if old.source is None or not old.parts or settings.replace:
        return True
    held = {
        "data": old.settings["data"] if isinstance(old.settings["data"], list) else old.source,
        "subset": old.subset,
    }
    words = shlex.join(as_assignment(key, value) for key, value in held.items() if value)
    asked = (name or "the demo, as no data is set") + (f" (subset {subset})" if subset else "")
    raise SettingsError(
        f"{layout.root} holds the results for {old.source}, and this run is for {asked}.\n"
        f"  To go on with that dataset, set {words}\n"
        "  To keep both, set results=ANOTHER_FOLDER\n"
        "  To delete the old results, set replace=true"
    )


def load_dataset(layout: Layout) -> Dataset:
    from trainready._sources.stored import load

    return load(Dataset, layout.dataset.read_bytes())


def load_part(layout: Layout, name: str) -> Part:
    from trainready._sources.stored import load

    return load(Part, layout.part(name).read_bytes())


def load_demo(layout: Layout, stored: Path) -> Dataset:
    """The demo's dataset, from the file that its stage wrote."""
    from trainready._sources.stored import load

    demo = load(Dataset, stored.read_bytes())
    return replace(demo, location=replace(demo.location, root=str(layout.demo)))


def demo_part(dataset: Dataset, part: PlannedPart) -> Part:
    return Part(part.name, part.split, dataset.location, dataset.kind, dataset.files.of_split(part.split))


def _annotations(dataset: Dataset, settings: Settings) -> tuple[str, ...]:
    """Also refuses settings of annotations that fit no column. The first file of each split stands for the rest."""
    from trainready._annotations.columns import find_columns
    from trainready._sources.reader import carried_columns

    carried = carried_columns(replace(dataset, files=dataset.files.first_of_each_split()))
    kinds = tuple(find_columns(carried, settings.box_format, settings.column_roles).kinds)
    if settings.predictions and "boxes" not in kinds:
        raise SettingsError("predictions: the dataset has no boxes to compare them with. Set predictions=null.")
    return kinds


def _has_moved(layout: Layout, new: Dataset) -> bool:
    """Whether the dataset is the folder's own in a new place: all the same files or, if the old place is gone, most."""
    try:
        old = load_dataset(layout)
    except (OSError, ValueError, TrainreadyError):
        return False
    is_gone = not os.path.exists(os.path.join(old.location.root, old.files.name(0)))
    # A loose image has no fingerprint, so while the old one is there, only its time shows that this is a copy of it.
    before, after = (
        {hash((f.name, f.size, f.fingerprint or is_gone or f.mtime_ns // 10**9)) for f in dataset.files}
        for dataset in (old, new)
    )
    return before == after or (is_gone and 2 * len(before & after) > max(len(before), len(after)))
