"""The `reference` datasets of a run: opened and divided at launch like the data, and stored for the jobs."""

import shutil
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import xxhash

from trainready._engine.layout import Layout
from trainready._engine.run import Run
from trainready._engine.source import NotDownloaded, Source, open_source
from trainready._errors import SettingsError, TrainreadyError
from trainready._settings import Settings
from trainready._sources.model import Dataset
from trainready._system.files import write_if_changed

_LIMITS = ("max_image_pixels", "max_image_mb", "part_mb")
"""The settings that hold for a reference too. The others describe `data` alone."""


class Reference(NamedTuple):
    dataset: Dataset
    parts: list[str]


def open_references(settings: Settings, may_download: bool) -> list[Source]:
    """Each dataset once, without its labels. Without `may_download`, one that is not all here is left out."""
    if settings.reference and settings.data is None:
        raise SettingsError("reference is set, but data is not. Set data to the dataset to compare with it.")
    sources: dict[str, Source] = {}
    for name in settings.reference:
        own = Settings(data=name, label_column="none", **{limit: getattr(settings, limit) for limit in _LIMITS})
        try:
            source = open_source(own, may_download)
        except NotDownloaded:
            continue
        except TrainreadyError as error:
            raise SettingsError(
                f"reference: {name} can't be read. {error}\nSettings such as subset apply to data only, so name a "
                "reference by the folder, file or glob of just its images."
            ) from error
        assert source is not None
        tag = f"reference_{xxhash.xxh32_hexdigest(source.dataset.source.encode(errors='surrogateescape'))}"
        sources[tag] = Source(source.dataset, [replace(part, name=f"{tag}-{part.name}") for part in source.parts])
    return list(sources.values())


def store_references(layout: Layout, sources: list[Source]) -> None:
    """Write what `load_references` and `load_part` read. It comes after the data's `store`, which clears the parts."""
    from trainready._sources.stored import dump

    shutil.rmtree(_path(layout, "any").parent, ignore_errors=True)
    for source in sources:
        for part in source.parts:
            write_if_changed(layout.part(part.name), dump(part))
        write_if_changed(_path(layout, _tag(source.parts[0].name)), dump(source.dataset))


def load_references(run: Run) -> list[Reference]:
    from trainready._sources.stored import load

    names = [part.name for part in run.plan.jobs.get("scan_reference", ())]
    return [
        Reference(load(Dataset, _path(run.layout, tag).read_bytes()), list(parts))
        for tag, parts in groupby(names, _tag)
    ]


def _tag(part_name: str) -> str:
    return part_name.partition("-")[0]


def _path(layout: Layout, tag: str) -> Path:
    return layout.state / "references" / f"{tag}.json"
