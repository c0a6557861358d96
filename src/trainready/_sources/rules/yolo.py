"""The rule for the splits in a YOLO dataset's yaml."""

import glob
import posixpath
from collections.abc import Iterator
from dataclasses import replace

from trainready._findings import doubt
from trainready._sources.annotations.yolo_config import YoloConfig
from trainready._sources.rules.evidence import Evidence, Splits
from trainready._sources.rules.proposals import Proposal
from trainready._sources.rules.split_rules import from_patterns
from trainready._sources.splits import split_in_name
from trainready._text.phrases import listed


def by_yaml(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    if not evidence.configs:
        return
    folders = {"/".join(f.split("/")[: n + 1]) for f in evidence.tree.folders for n in range(f.count("/") + 1)}
    known = {".", *folders, *(table.name for table in evidence.tables.joined)}
    for config in evidence.configs:
        found = {key: [_locate(entry, config, known) for entry in entries] for key, entries in config.splits.items()}
        globs = {key: ["**" if path == "." else path for path in paths if path] for key, paths in found.items()}
        globs = {key: [*paths, *(glob.escape(path) for path in paths if "[" in path)] for key, paths in globs.items()}
        proposal = replace(from_patterns(evidence, globs, config.file, config.file), files=(config.file,))
        # A test set is often withheld. Where train's images can't be found, the rest may be anything.
        entries = zip(config.splits.get("train", ()), found.get("train", ()), strict=True)
        lost = [entry for entry, path in entries if not path]
        if lost and not any(place.split == "train" for place in evidence.places.values()):
            message = f"{config.file} gives {listed(lost, 3)} as train, which is no folder or list of these images."
            yield replace(proposal, notes=(*proposal.notes, doubt(message, "Correct the path.", (), [config.file])))
        elif proposal.value.names:
            yield proposal.with_value(replace(proposal.value, lists_train=not lost))


def _locate(entry: str, config: YoloConfig, known: set[str]) -> str | None:
    """The folder or list that an entry means. Its path may begin on another machine, or one folder too high."""
    home = posixpath.dirname(config.file)
    parts = posixpath.join((config.path or "").replace("\\", "/"), entry.replace("\\", "/")).split("/")
    parts = [part for part in parts if part not in ("", ".")]
    homes = ["/".join(home.split("/")[:depth]) for depth in range(home.count("/") + 1, -1, -1)]
    for start in range(max(len(parts), 1)):
        for folder in homes:
            if (path := posixpath.normpath(posixpath.join(folder, *parts[start:]))) in known:
                return path
        # Without its `valid`, `valid/images` would be any split's.
        if start >= len(parts) - 2 and parts[start:] and split_in_name(parts[start]):
            break
    return None
