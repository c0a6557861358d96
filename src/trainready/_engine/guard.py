"""Refuses a results folder in which a run could destroy something."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from trainready._engine.layout import INTERNAL, Layout
from trainready._engine.ledger import Ledger, files_under
from trainready._errors import SettingsError
from trainready._text.phrases import listed

_OUR_NAMES = re.compile(
    r"README\.md|manifest\.json|(images|pairs)\.parquet|.*-\d{5}-of-\d{5}\.(parquet|tar)|.*\.(pb|metadata)"
)


def check_path(root: Path) -> None:
    """The rules can name files in this folder."""
    if re.search(r"[{}\n]", str(root)):
        raise SettingsError(
            f"results: Snakemake can't write to {root}, because of the braces in its path. Choose another."
        )


def check_folder(layout: Layout, published: Sequence[str]) -> None:
    """The folder can be written, and holds no file of the user's under the `published` names, or ours."""
    root = layout.root
    existing = next(path for path in (root, *root.parents) if os.path.lexists(path))
    if not existing.is_dir():
        raise SettingsError(f"results: {existing} is not a folder. Choose another place for the results.")
    if not os.access(existing, os.W_OK):
        raise SettingsError(f"results: {existing} can't be written to. Choose another place for the results.")
    if foreign := _files_at_risk(layout, published):
        raise SettingsError(
            f"results: {root} holds {listed(foreign, 3)}, which trainready did not write and will not overwrite. "
            "Choose another results folder, or move those files."
        )


def check_unshared(layout: Layout, data: Sequence[str]) -> None:
    """New results inside the data have a folder to themselves, since the user's files there are part of the data."""
    root = layout.root
    if not root.is_dir() or layout.state.is_dir() or not any(root.is_relative_to(Path(d).resolve()) for d in data):
        return
    if theirs := sorted(name for name in os.listdir(root) if not name.startswith(".")):
        raise SettingsError(
            f"results: {root} is part of the data, which is only ever read: it holds {listed(theirs, 3)}. "
            "Give the results a folder of their own."
        )


def _files_at_risk(layout: Layout, published: Sequence[str]) -> list[str]:
    is_ours = layout.state.is_dir()
    written = {name for ledger in Ledger.all_in(layout) for name in ledger.files}
    at_risk = []
    for top in published if is_ours else (*published, *INTERNAL):
        if os.path.lexists(layout.root / top):
            for name in (top + tail for tail in files_under(layout.root / top)):
                if name not in written and (not is_ours or name == top or _OUR_NAMES.fullmatch(os.path.basename(name))):
                    at_risk.append(name)
    return at_risk
