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
from trainready._sources.splits import STANDARD, split_in_name
from trainready._sources.tree import is_set
from trainready._text.phrases import listed


def by_yaml(evidence: Evidence) -> Iterator[Proposal[Splits]]:
    if not evidence.configs:
        return
    folders = {"/".join(f.split("/")[: n + 1]) for f in evidence.tree.folders for n in range(f.count("/") + 1)}
    known = {".", *folders, *(table.name for table in evidence.tables.joined)}
    is_unnamed = evidence.tree.by_folder(
        (evidence.places[f].split not in STANDARD for f in evidence.tree.folders), bool
    )
    for config in evidence.configs:
        found = {key: [_locate(entry, config, known) for entry in entries] for key, entries in config.splits.items()}
        globs = {key: ["**" if path == "." else path for path in paths if path] for key, paths in found.items()}
        globs = {key: [*paths, *(glob.escape(path) for path in paths if "[" in path)] for key, paths in globs.items()}
        proposal = replace(from_patterns(evidence, globs, config.file, config.file), files=(config.file,))
        lost = {
            key: [e for e, path in zip(config.splits[key], paths, strict=True) if not path]
            for key, paths in found.items()
        }
        # A split may not have been downloaded, or its folder may name it. Otherwise the unlisted images could be its.
        is_left = is_unnamed & ~is_set(proposal.value.of_image)
        if is_left.any() and (key := next((key for key in ("train", "val") if lost.get(key)), None)):
            message = (
                f"{config.file} gives {listed(lost[key], 3)} as {key}, which is no folder or list of these images."
            )
            yield replace(proposal, notes=(*proposal.notes, doubt(message, "Correct the path.", (), [config.file])))
        elif proposal.value.names:
            yield proposal.with_value(replace(proposal.value, lists_train=not lost.get("train")))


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
