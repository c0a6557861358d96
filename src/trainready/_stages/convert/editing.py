"""Applies the edits file: finds the image, class and split that each edit means, or says why there is none."""

import posixpath
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._findings import Finding
from trainready._formats.edits import (
    BOX_ACTIONS,
    NEW_CLASS,
    Edit,
    class_by_distinct_name,
    remember_resolved_images,
    with_resolved_images,
)
from trainready._sources.splits import canonical
from trainready._stages.convert.fates import BY_EDIT, Fates
from trainready._text.phrases import counted, listed, printable

_NAMED = 20


class _MisfitError(Exception):
    """Why an edit can't be applied."""


class Editing:
    """`root` is the folder that ids start from. `memory` holds the picture that each edit first met."""

    def __init__(self, fates: Fates, edits: Sequence[Edit], root: str, memory: Path) -> None:
        self._fates, self._earlier = fates, dict[tuple[int, str], tuple[Edit, int | str]]()
        self.applied = 0
        self.of_boxes: list[Edit] = []
        """Those that are left for the annotations to apply, with their images' own ids."""
        self.misfits: list[tuple[Edit, str]] = []
        self._add_classes(edit.value for edit in edits if edit.action == "relabel")
        rows_of, met = _find_images(fates.images, {edit.id for edit in edits}, root), {}
        for edit, meant in zip(edits, with_resolved_images(edits, memory), strict=True):
            met[edit.key] = meant
            try:
                row = self._only(rows_of[edit.id])
                found = fates.images["source_hash"][row].as_py().hex() if fates.is_valid[row] else ""
                meant = meant._replace(id=fates.images["id"][row].as_py(), content_hash=meant.content_hash or found)
                met[edit.key] = meant
                if not found and edit.action != "drop":
                    raise _MisfitError(f"the image is {fates.images['status'][row]}")
                if found and meant.content_hash != found:
                    raise _MisfitError(
                        f"another picture has that id now (if it is meant, give the content_hash {found})"
                    )
                self._apply(meant, row)
                self.applied += 1
            except _MisfitError as fault:
                self.misfits.append((edit, str(fault)))
        if edits:
            remember_resolved_images(met, memory)

    def stops(self) -> list[Finding]:
        misfits = sorted(self.misfits, key=lambda misfit: misfit[0].line)
        if not (lines := [f"line {edit.line}, {edit.action} {edit.id}: {fault}" for edit, fault in misfits]):
            return []
        print("These edits can't be applied:", *(printable(line, keep="") for line in lines), sep="\n")
        message = f"{counted(len(lines), 'edit does', 'edits do')} not fit the data: {'; '.join(lines[:3])}."
        remedy = "Correct or delete those lines of the edits file." + " logs/select.log lists them all." * (
            len(lines) > 3
        )
        return [Finding("edits_not_applied", "fail", len(lines), message, remedy, tuple(lines[:_NAMED]), stops=True)]

    def _only(self, rows: list[int]) -> int:
        if not rows:
            raise _MisfitError("there is no such image")
        if len(rows) > 1:
            ids = self._fates.images["id"].take(rows[:2]).to_pylist()
            raise _MisfitError(f"that names {len(rows):,} images, such as {listed(ids)}")
        return rows[0]

    def _add_classes(self, values: Iterable[str]) -> None:
        """They follow the others, in an order that does not depend on the file's."""
        for value in sorted({value for value in values if value.lower().startswith(NEW_CLASS)}):
            if (name := value[len(NEW_CLASS) :].strip()) and not (self._labels(value) or self._labels(name)):
                self._fates.classes.append(name)

    def _apply(self, edit: Edit, row: int) -> None:
        fates = self._fates
        if edit.action in BOX_ACTIONS:
            self.of_boxes.append(edit)
            fates.has_edited_boxes[row] = True
        elif edit.action == "relabel":
            label = self._label(edit.value)
            if self._is_first(edit, row, "label", label):
                fates.is_relabelled[row] = label != fates.label[row]
                fates.label[row], fates.was_out_of_range[row], fates.is_label_given[row] = label, False, True
        elif edit.action == "move":
            split = self._split(edit.value)
            if self._is_first(edit, row, "split", split):
                fates.split[row], fates.is_placed[row] = split, True
        elif self._is_first(edit, row, "fate", edit.action):
            fates.is_exempt[row] = edit.action == "keep"
            if edit.action == "drop":
                fates.drop(row, BY_EDIT)

    def _is_first(self, edit: Edit, row: int, subject: str, decision: int | str) -> bool:
        """Two lines may name one image in two ways."""
        first, its_decision = self._earlier.setdefault((row, subject), (edit, decision))
        if its_decision != decision:
            raise _MisfitError(f"it contradicts line {first.line}, which is for the same image")
        return first is edit

    def _labels(self, name: str) -> set[int]:
        """The source's names come first, since the report shows those; then the names that `class_map` gives."""
        fates = self._fates
        if (numbered := class_by_distinct_name(fates.source_classes, name)) is not None:
            return {int(fates.mapped.ids[numbered])}
        for plain in (str.strip, _plain):
            if found := [label for label, each in enumerate(fates.source_classes) if plain(each) == plain(name)]:
                return set(fates.mapped.ids[found].tolist())
            if found := [label for label, each in enumerate(fates.classes) if plain(each) == plain(name)]:
                return set(found)
        return set()

    def _label(self, value: str) -> int:
        name = value[len(NEW_CLASS) :] if value.lower().startswith(NEW_CLASS) else value
        labels = self._labels(value) or self._labels(name)
        if not labels:
            raise _MisfitError(f"no class has the name {name!r} (to add it, write {NEW_CLASS}{name or 'NAME'})")
        if len(labels) > 1:
            raise _MisfitError(f"several classes have the name {name!r}")
        return labels.pop()

    def _split(self, name: str) -> int:
        splits = self._fates.splits
        for plain in (str.strip, _plain, lambda text: canonical(_plain(text))):
            if len(found := [number for number, each in enumerate(splits) if plain(each) == plain(name)]) == 1:
                return found[0]
        raise _MisfitError(f"there is no split {name!r}, only {listed(splits)}")


def _plain(name: str) -> str:
    return unicodedata.normalize("NFKC", name).casefold().strip()


def _find_images(images: pa.Table, names: set[str], root: str) -> dict[str, list[int]]:
    """The rows that each name may mean: an id, or else a file's path, or else the end of a path or of a stored name."""
    ids = images["id"]
    rows = np.flatnonzero(pc.is_in(ids, pa.array(names, ids.type)).to_numpy())
    found = {name: [row] for name, row in zip(ids.take(rows).to_pylist(), rows.tolist(), strict=True)}
    others = {name: _as_path(name) for name in names.difference(found)}
    if not others:
        return found
    last_steps = {posixpath.basename(path) for path in others.values()}
    paths: dict[str, list[tuple[str, int]]] = defaultdict(list)
    for row, (image, stored_name) in enumerate(zip(ids.to_pylist(), images["path"].to_pylist(), strict=True)):
        whole = f"{root}/{image}"
        for path in map(_as_path, filter(None, (whole, whole.rpartition("#")[0], stored_name))):
            if (last := posixpath.basename(path)) in last_steps:
                paths[last].append((path, row))
    for name, path in others.items():
        candidates, whole = paths[posixpath.basename(path)], _as_path(posixpath.join(root, path))
        exact = {row for each, row in candidates if each == whole}
        found[name] = sorted(exact or {row for each, row in candidates if f"/{each}".endswith(f"/{path}")})
    return found


def _as_path(name: str) -> str:
    return posixpath.normpath(unicodedata.normalize("NFC", name).replace("\\", "/"))
