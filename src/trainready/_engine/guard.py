"""Refuses a results folder in which a run could destroy something."""

import os
import re
from pathlib import Path

from trainready._engine.layout import INTERNAL, PUBLISHED, Layout
from trainready._engine.ledger import Ledger, files_under
from trainready._engine.records import Plan, read_record
from trainready._errors import SettingsError
from trainready._sources.model import Dataset
from trainready._text.phrases import listed

_OUR_NAMES = re.compile(
    r"README\.md|manifest\.json|(images|pairs)\.parquet|.*-\d{5}-of-\d{5}\.parquet|.*\.(pb|metadata)"
)


def check_folder(layout: Layout) -> None:
    """The folder can be written, and holds no file of the user's where one of ours would go."""
    root = layout.root
    if re.search(r"[{}\n]", str(root)):
        raise SettingsError(
            f"results: Snakemake can't write to {root}, because of the braces in its path. Choose another."
        )
    existing = next(path for path in (root, *root.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise SettingsError(f"results: {existing} is not a folder. Choose another place for the results.")
    if not os.access(existing, os.W_OK):
        raise SettingsError(f"results: {existing} can't be written to. Choose another place for the results.")
    if foreign := _files_at_risk(layout):
        raise SettingsError(
            f"results: {root} holds {listed(foreign, 3)}, which trainready did not write and will not overwrite. "
            "Choose another results folder, or move those files."
        )


def check_dataset(layout: Layout, dataset: Dataset) -> None:
    """The results can't overwrite the data, hide it, or be read back as it."""
    data = Path(dataset.location.root).resolve()
    ours = [layout.root / name for name in (*PUBLISHED, *INTERNAL)]
    overlaps = any(data.is_relative_to(folder.resolve()) for folder in ours)
    if layout.root == data:
        overlaps = not Path(dataset.source).is_file()
    elif layout.root.is_relative_to(data):
        inside = f"{layout.root.relative_to(data).as_posix()}/"
        overlaps = any(file.name.startswith(inside) for file in dataset.files)
    if overlaps:
        raise SettingsError(
            f"results: {layout.root} holds the data ({dataset.source}), which is only ever read. "
            "Give the results a folder of their own."
        )


def must_replace(layout: Layout, source: str | None, subset: str | None, replace: bool) -> bool:
    """Whether the folder holds another dataset's results, which this run may and must remove."""
    if not layout.plan.is_file():
        return False
    old = read_record(layout.plan, Plan)
    if (old.source, old.subset) == (source, subset):
        return False
    if old.source is None or replace:
        return True
    held = f"data={old.source}" + (f" subset={old.subset}" if old.subset else "")
    asked = (source or "the demo, as no data is set") + (f" (subset {subset})" if subset else "")
    raise SettingsError(
        f"{layout.root} holds the results for {old.source}, and this run is for {asked}.\n"
        f"  To go on with that dataset, set {held}\n"
        "  To keep both, set results=ANOTHER_FOLDER\n"
        "  To delete the old results, set replace=true"
    )


def _files_at_risk(layout: Layout) -> list[str]:
    is_ours = layout.state.is_dir()
    written = {name for ledger in Ledger.all_in(layout) for name in ledger.files}
    at_risk = []
    for top in PUBLISHED if is_ours else (*PUBLISHED, *INTERNAL):
        if os.path.lexists(layout.root / top):
            for file in files_under(layout.root / top):
                name = file.relative_to(layout.root).as_posix()
                if name not in written and (not is_ours or name == top or _OUR_NAMES.fullmatch(file.name)):
                    at_risk.append(name)
    return at_risk
