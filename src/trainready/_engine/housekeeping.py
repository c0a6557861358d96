"""Brings a results folder in line with a plan, deleting only what the workflow wrote."""

import re
import shutil
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from trainready._engine.layout import Layout
from trainready._engine.ledger import Ledger
from trainready._engine.records import Plan
from trainready._engine.source import Source
from trainready._stages.catalog import STAGES
from trainready._system.files import PARTIAL_SUFFIX, write_if_changed

_KEYED = re.compile(r"\.?(?P<key>[0-9a-f]{16})\.(?:(?P<part>.+-[0-9a-f]{12})\.)?.+")
_PART_LOG = re.compile(r"(?P<part>.+-[0-9a-f]{12})\.log")


def prepare(layout: Layout, plan: Plan, source: Source | None) -> None:
    """Store the plan for the jobs, and drop what it makes obsolete. The run lock must be held."""
    shutil.rmtree(layout.failure("").parent, ignore_errors=True)
    layout.closing_words.unlink(missing_ok=True)
    for folder in (layout.root, layout.state):
        _remove(folder, lambda name: name.startswith(".") and re.search(rf"\.[0-9a-f]{{8}}\{PARTIAL_SUFFIX}$", name))
    names = {part.name for part in plan.parts}
    if source:
        source.store(layout)
    write_if_changed(layout.plan, plan.model_dump_json(indent=1).encode())
    for stage in STAGES.values():
        if stage.per_part:
            _remove(layout.stage_folder(stage.name), lambda n: (m := _KEYED.fullmatch(n)) and m["part"] not in names)
            _remove(
                layout.log(stage.name, "any").parent, lambda n: (m := _PART_LOG.fullmatch(n)) and m["part"] not in names
            )
        elif not Ledger(layout, stage.name).is_intact():
            remove_artifacts(layout, stage.name)


def remove_artifacts(layout: Layout, stage: str, part: str | None = None) -> None:
    """A stage's artifacts and side files, of any key; with `part`, that part's alone."""

    def is_of_job(name: str) -> bool:
        keyed = _KEYED.fullmatch(name)
        return keyed is not None and part in (None, keyed["part"])

    # Artifacts go first, so that none is ever left without its side files.
    _remove(layout.stage_folder(stage), lambda name: name.endswith(".json") and is_of_job(name))
    _remove(layout.stage_folder(stage), is_of_job)


def forget_dataset(layout: Layout) -> None:
    """Remove all that was written for the folder's dataset. Its plan goes last, so that this can be resumed."""
    for stage in STAGES:
        remove_artifacts(layout, stage)
        layout.log(stage).unlink(missing_ok=True)
        _remove(layout.log(stage, "any").parent, _PART_LOG.fullmatch)
    for ledger in Ledger.all_in(layout):
        ledger.clear()
    for entry in sorted(layout.state.iterdir(), key=lambda entry: entry == layout.plan):
        if entry.is_dir():
            shutil.rmtree(entry)
        elif entry.stem != layout.lock.stem:
            entry.unlink()


def _remove(folder: Path, is_obsolete: Callable[[str], object]) -> None:
    with suppress(FileNotFoundError):
        for path in list(folder.iterdir()):
            if is_obsolete(path.name) and not path.is_dir():
                path.unlink(missing_ok=True)
