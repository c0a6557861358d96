"""The groupings that a dataset's columns, names and times suggest. `groups.py` decides which of them are borne out."""

from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._errors import SettingsError
from trainready._sources import vocabulary
from trainready._sources.model import Dataset
from trainready._sources.reader import carried_columns, small_values, whole_split
from trainready._sources.rules.label_columns import is_likely_label, is_usual_label
from trainready._sources.rules.patterns import group_expression
from trainready._stages.audit.tables import to_numpy
from trainready._stages.grouping import NO_GROUP
from trainready._text.phrases import listed


class Basis(Enum):
    """What it takes for a grouping to be used."""

    STATED = "nothing: the user has set it"
    NAMED = "that it does not restate the label: its column's name says what it is"
    USUAL = "also that its members look more alike than others of their class"
    PAIRWISE = "also that each member looks like one of those next to it"
    GUESSED = "also that there are several groups, and that each looks much more alike"


class Proposal(NamedTuple):
    title: str
    """What the members of a group share."""
    basis: Basis
    groups: np.ndarray
    times: np.ndarray | None = None
    """For bursts, when each image was taken."""
    may_be_kinds: bool = False
    """Whether its values may name kinds of thing, as `apple` does and `dive2` does not."""


_BURST_SECONDS = 10
_FEWEST_INDIVIDUALS, _FEWEST_PLACES = 3, 5
_MOST_IN_AN_UNNAMED_GROUP = 50
"""On average. A column with fewer values, such as `colour` or `weather`, describes its images."""
_NO_VALUE = sorted({*(text.lower() for text in vocabulary.NO_VALUE), *vocabulary.PLACEHOLDERS, "-1"})

_S = r"[-_. ]"
_EDITS = "|".join(sorted(vocabulary.AUGMENTATION_WORDS))
_EDIT = rf"(?:(?:\d+{_S}?deg|{_EDITS})(?:{_S}?(?:[hvxy]|lr|tb|ud))?)+"
_VIDEO = rf"{_S}(?:mp4|mov|avi|mkv|webm|m4v|mpe?g|wmv|flv|mts)"
_UNIT = "|".join(sorted(vocabulary.GROUP_NAME_WORDS))
_ROBOFLOW = r"\.rf\.[0-9a-f]+$"
_ROBOFLOW_TAIL = r"(?i)-?(?:_(?:jpe?g|png|bmp|webp|tiff?))*(?:\.rf\.[0-9a-f]+)+$"
_AUGMENTED = (
    rf"(?i)^(?:{_EDIT}\d*{_S}+)+(?:\d+{_S}+(\D))?"  # aug_3_cat, and not the 3 of aug_3.
    rf"|(?:{_S}+(?:new)?{_EDIT}(?:{_S}?-?\d+)*)+$"
    rf"|\.(?:jpe?g|png)_[0-9a-f]{{8}}-[0-9a-f-]{{27}}$"  # Augmentor's.
)
_BY_STEM = (
    ("the clip in the name", Basis.USUAL, rf"(?i)^(?P<g>.+{_VIDEO}){_S}|^(?P<h>.+?){_S}*(?:frame|frm|slice){_S}?\d"),
    (
        "the picture that a tile is cut from",
        Basis.USUAL,
        rf"(?i)^(?P<g>.+?)(?:{_S}+(?:tile|patch|chip){_S}?[xyr]?\d"
        rf"|{_S}+(?:[xyr]|row){_S}?\d+{_S}*(?:[xyc]|col){_S}?\d|__[\d.]+__\d+___\d)",
    ),
    ("the individual in the name", Basis.USUAL, rf"(?i)(?:^|{_S})(?P<g>(?:{_UNIT}){_S}?\d+)"),
)
_TWO_NUMBERS = rf"{_S}+\d+{_S}+\d+$"
_ONE_NUMBER = r"[-_. (]+[A-Za-z]?\d+\)?$"
_USES_OF_A_GRID = 4
_TIME = (
    rf"(?:^|\D)(?P<year>(?:19|20)\d\d){_S}?(?P<month>0[1-9]|1[0-2]){_S}?(?P<day>[0-3]\d)(?:[-_. T]| at )?"
    r"(?P<hour>[0-2]\d)[-_.:h]?(?P<minute>[0-5]\d)[-_.:m]?(?P<second>[0-5]\d)"
)
_UNIX_TIME = r"(?:^|[^0-9A-Za-z])(?P<g>1\d{9})(?:\d{3})?(?:$|[^0-9A-Za-z])"


def proposals(dataset: Dataset, names: pa.Table, taken: np.ndarray, setting: str | None) -> Iterator[Proposal]:
    """`names` has each image's `path` and `item`, and `taken` its time in EXIF. `setting` is `group`."""
    paths = names["path"].combine_chunks()
    if setting is None:
        yield from _by_columns(dataset, names)
        stems = pc.replace_substring_regex(paths, r"^.*/|\.\w{2,5}$", "")
        photos = _replaced(stems, _ROBOFLOW_TAIL, "")
        if paths.null_count < len(paths):
            yield from _by_names(paths, stems, photos)
        yield _bursts("the moment in the name", _times_in(photos))
        yield _bursts("the moment in EXIF", taken)
    elif "{group}" in setting:
        values = _extracted(paths, group_expression(setting))
        if values.null_count == len(values):
            example = f"such as {paths.drop_null()[0]}" if paths.null_count < len(paths) else "as the images have none"
            raise SettingsError(f"group: {setting} matches no path, {example}. Correct it, or name a column.")
        yield Proposal(f"the pattern `{setting}`", Basis.STATED, _coded(values))
    elif setting.lower() != "none":
        known = carried_columns(dataset).schema.names
        name = vocabulary.match_name(setting, known)
        if name is None or (values := _columns(dataset, names, [name]).get(name)) is None:
            raise SettingsError(
                f"group: the data has no column of ids or names that is called {setting!r}, besides its labels. "
                f'Name one of its columns ({listed(known, 20) or "it has none"}), or give a pattern: "{{group}}_*".'
            )
        yield Proposal(f"the column `{name}`", Basis.STATED, _coded(values))


def share_in_one_clip(names: pa.Table) -> float:
    """The share of the images whose names say that they are frames of the commonest video."""
    clips = _coded(_extracted(names["path"].combine_chunks(), rf"(?i)(?P<g>[^/]+{_VIDEO}){_S}[^/]*$"))
    return float(np.bincount(clips[clips != NO_GROUP]).max(initial=0) / max(len(clips), 1))


def _by_columns(dataset: Dataset, names: pa.Table) -> Iterator[Proposal]:
    wanted = [
        field.name
        for field in carried_columns(dataset).schema
        if not (is_usual_label(field.name) or is_likely_label(field.name) or pa.types.is_boolean(field.type))
        and not vocabulary.has_word(field.name, vocabulary.NO_GROUP_WORDS)
        and (vocabulary.is_group_column(field.name) or not pa.types.is_floating(field.type))
        and not pa.types.is_nested(field.type)
    ]
    for name, values in _columns(dataset, names, wanted).items():
        groups = _coded(values)
        count = groups.max(initial=NO_GROUP) + 1
        is_named = (vocabulary.is_group_column(name) and count >= _FEWEST_INDIVIDUALS) or (
            vocabulary.is_place_column(name) and count >= _FEWEST_PLACES
        )
        is_id = vocabulary.is_id_column(name)
        if is_named or is_id or count * _MOST_IN_AN_UNNAMED_GROUP >= len(groups):
            yield Proposal(f"the column `{name}`", Basis.NAMED if is_named else Basis.GUESSED, groups, None, not is_id)


def _columns(dataset: Dataset, names: pa.Table, wanted: list[str]) -> dict[str, pa.Array]:
    """Each image's value, as text. It is null for a placeholder, and in a file without the column."""
    splits = [small_values(whole_split(dataset, split), wanted) for split in dataset.splits] if wanted else []
    # A row may hold a list of images.
    rows, found = np.cumsum(to_numpy(names["item"]) <= 0) - 1, {}
    for name in wanted:
        values = pc.utf8_trim_whitespace(pa.concat_arrays([split[name] for split in splits]))
        if values.null_count < len(values):
            is_blank = pc.is_in(pc.utf8_lower(values), pa.array(_NO_VALUE))
            found[name] = pc.if_else(is_blank, None, values).take(rows)
    return found


def _by_names(paths: pa.Array, stems: pa.Array, photos: pa.Array) -> Iterator[Proposal]:
    yield Proposal("the name before `.rf.`", Basis.PAIRWISE, _coded(_extracted(stems, f"^(?P<g>.+){_ROBOFLOW}")))
    originals = _replaced(photos, _AUGMENTED, r"\1")
    groups, is_version = _coded(originals), to_numpy(pc.not_equal(originals, photos).fill_null(False))
    groups[~np.isin(groups, groups[is_version])] = NO_GROUP
    yield Proposal("the name without its augmentation", Basis.PAIRWISE, groups)
    yield from (_by_part(title, basis, _extracted(originals, pattern)) for title, basis, pattern in _BY_STEM)
    proposal = _by_part("the name before its last two numbers", Basis.GUESSED, _before(originals, _TWO_NUMBERS))
    # The same two numbers after many names are places in a grid of tiles.
    places = _extracted(originals, f"(?P<g>{_TWO_NUMBERS})").drop_null()
    is_grid = not proposal.may_be_kinds and len(places) >= _USES_OF_A_GRID * len(places.unique())
    yield proposal._replace(basis=Basis.USUAL) if is_grid else proposal
    yield _by_part("the name before its last number", Basis.GUESSED, _before(originals, _ONE_NUMBER))
    folders = pc.replace_substring_regex(paths, "[^/]*$", "").dictionary_encode()
    for title, basis, pattern in (
        ("the folder of a clip or an individual", Basis.USUAL, rf"(?i)(?:^|/)(?P<g>(?:{_UNIT})(?:{_S}|\d)[^/]*)/"),
        ("the folder", Basis.GUESSED, "(?P<g>[^/]+)/$"),
    ):
        yield _by_part(title, basis, _extracted(folders.dictionary, pattern).take(folders.indices))


def _by_part(title: str, basis: Basis, parts: pa.Array) -> Proposal:
    distinct = parts.drop_null().unique()
    return Proposal(title, basis, _coded(parts), may_be_kinds=2 * _matching(distinct, r"\d").sum() < len(distinct))


def _times_in(stems: pa.Array) -> np.ndarray:
    """In seconds, on a scale that only needs to keep near moments near; 0 for none."""
    times = to_numpy(_extracted(stems, _UNIX_TIME).cast(pa.int64())).copy()
    rows = np.flatnonzero(_matching(stems, _TIME))
    year, month, day, *clock = (
        to_numpy(field.cast(pa.int64())) for field in pc.extract_regex(stems.take(rows), _TIME).flatten()
    )
    times[rows] = ((year * 12 + month) * 31 + day) * 86_400 + np.dot([3600, 60, 1], clock)
    return times


def _bursts(title: str, times: np.ndarray) -> Proposal:
    rows, groups = np.flatnonzero(times), np.full(len(times), NO_GROUP)
    rows = rows[np.argsort(times[rows], kind="stable")]
    groups[rows] = np.cumsum(np.diff(times[rows], prepend=times[rows[:1]]) > _BURST_SECONDS)
    return Proposal(title, Basis.PAIRWISE, groups, times)


def _matching(texts: pa.Array, pattern: str) -> np.ndarray:
    """This is many times faster than extracting or replacing, and most patterns match few names."""
    return to_numpy(pc.match_substring_regex(texts, pattern).fill_null(False))


def _extracted(texts: pa.Array, pattern: str) -> pa.Array:
    """What the pattern's named groups match, joined; null where it does not match."""
    matches = _matching(texts, pattern)
    found = pc.binary_join_element_wise(*pc.extract_regex(texts.filter(matches), pattern).flatten(), "")
    return pc.replace_with_mask(pa.nulls(len(texts), pa.string()), pa.array(matches), found)


def _before(texts: pa.Array, ending: str) -> pa.Array:
    return _extracted(texts, f"^(?P<g>.+?){ending}")


def _replaced(texts: pa.Array, pattern: str, replacement: str) -> pa.Array:
    matches = _matching(texts, pattern)
    changed = pc.replace_substring_regex(texts.filter(matches), pattern, replacement)
    return pc.replace_with_mask(texts, pa.array(matches), changed)


def _coded(values: pa.Array) -> np.ndarray:
    return to_numpy(values.dictionary_encode().indices.fill_null(NO_GROUP)).astype(np.int64)
