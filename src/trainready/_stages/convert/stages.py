"""The conversion's stages: `repair` and `select`, then four for each format, then `verify`."""

import math
from collections.abc import Collection, Iterator, Sequence
from difflib import get_close_matches
from functools import partial
from itertools import pairwise

from trainready._engine.records import PlannedPart
from trainready._engine.run import Run
from trainready._engine.stage import Cost, Stage
from trainready._errors import SettingsError
from trainready._flags import FLAGS, STATUSES
from trainready._formats.edits import Edit, read_edits
from trainready._settings import Settings
from trainready._stages.semantic.result import SEMANTIC_FLAGS
from trainready._stages.semantic.stages import finds_groups
from trainready._text.phrases import MIB
from trainready._writers.registry import FORMATS, Format

_PACKAGE = "trainready._stages.convert"
# Copying is much quicker than decoding, so one job takes as much as several scans do.
_PARTS_FOR_A_JOB = 8
# Spooling makes a file for each pair of jobs.
_MOST_JOBS = 1024
_PUBLISHING = Cost(mb_per_million_rows=500, minutes_per_gib=0.1)
# It moves a file for each image.
_PUBLISHING_A_TREE = Cost(mb_per_million_rows=1500, minutes_per_gib=2, reads_source=True)


def _converts(settings: Settings) -> bool:
    return bool(settings.formats)


def cuts(settings: Settings) -> bool:
    """Whether the conversion draws splits or folds of its own."""
    return bool(settings.holdout or settings.resplit or settings.folds)


def _needs_whole_search(settings: Settings) -> bool:
    """A sample can show that there are versions, but can't keep them together or take them out of train."""
    return (cuts(settings) or "group_leak" in settings.drop) and finds_groups(settings)


def drops_by_meaning(settings: Settings) -> bool:
    """Whether `select` reads the semantic check's table."""
    return settings.encoder.lower() != "none" and not SEMANTIC_FLAGS.keys().isdisjoint(settings.drop)


def _check_names(settings: Settings) -> None:
    for setting, names in (("drop", settings.drop), ("keep", settings.keep)):
        for name in names:
            if name in STATUSES:
                raise SettingsError(
                    f"{setting}: {name} is a status, not a flag. Remove it: only images that are ok stay."
                )
            _require_among([*FLAGS, *SEMANTIC_FLAGS], name, setting, "flag")
    for name in settings.drop:
        if name in SEMANTIC_FLAGS and not drops_by_meaning(settings):
            raise SettingsError(f"drop: {name} is set by the semantic check, and encoder is none. Remove one of them.")
        if name == "in_reference" and not settings.reference:
            raise SettingsError("drop: in_reference needs reference, the datasets that train must not overlap.")
    for name in settings.formats:
        _require_among([*(format.name for format in FORMATS), "source"], name, "formats", "format")


def _require_among(known: Collection[str], name: str, setting: str, noun: str) -> None:
    if name not in known:
        nearest = get_close_matches(name.lower(), known, n=1, cutoff=0)[0]
        raise SettingsError(
            f"{setting}: {name} is not a {noun}. Did you mean {nearest}? The {noun}s are {', '.join(known)}."
        )


def _decisions(settings: Settings) -> object:
    return decisions_in_key(read_edits(settings.edits) if settings.edits else [], settings, settings.seed)


def decisions_in_key(edits: Sequence[Edit], settings: Settings, seed: int) -> object:
    """The edits count by what they say, not by how they were saved. `seed` is the timings' too, so it seldom counts."""
    return sorted((edit.key, edit.content_hash) for edit in edits), seed if cuts(settings) else None


def _adopt_released_cut(old: Run) -> None:
    if old.plan.settings.get("holdout"):
        # The Snakefile imports this module, and must not import pyarrow.
        from trainready._stages.convert.cut import adopt_released_cut

        adopt_released_cut(old)


def _shares(format: Format, settings: Settings, parts: Sequence[PlannedPart]) -> list[PlannedPart]:
    """The jobs that write or check a format, each of bounded size."""
    # A tree's cost is by the file, and not by the byte.
    each = (1 if format.is_tree else _PARTS_FOR_A_JOB) * settings.part_mb * MIB
    wanted = math.ceil(sum(part.bytes for part in parts) / each)
    runs = runs_of_parts(parts, max(min(wanted, len(parts), _MOST_JOBS), 1))
    return [
        PlannedPart(
            name=f"{index + 1}-of-{len(runs)}",
            split=run[0].split,
            rows=sum(part.rows for part in run),
            bytes=sum(part.bytes for part in run),
            largest_group_bytes=max(part.largest_group_bytes for part in parts),
        )
        for index, run in enumerate(runs)
    ]


def runs_of_parts(parts: Sequence[PlannedPart], count: int) -> list[Sequence[PlannedPart]]:
    """`count` runs of consecutive parts, of about one size. None is empty."""
    total, done, edges = sum(part.bytes for part in parts), 0, [0]
    for index, part in enumerate(parts):
        is_due = done * count >= total * len(edges) or len(parts) - index <= count - len(edges)
        if is_due and index and len(edges) < count:
            edges.append(index)
        done += part.bytes
    return [parts[start:end] for start, end in pairwise([*edges, len(parts)])]


def _spool_shares(format: Format, settings: Settings, parts: Sequence[PlannedPart]) -> list[PlannedPart]:
    """None, unless several jobs would each need rows from all over the source."""
    jobs = _shares(format, settings, parts)
    is_scattered = format.is_streamed or settings.shuffle_seed is not None or bool(settings.holdout or settings.resplit)
    return jobs if is_scattered and len(jobs) > 1 else []


def _stages_of(format: Format) -> Iterator[Stage]:
    stage = partial(
        Stage,
        target="convert",
        settings=format.settings,
        is_on=lambda settings: format.name in settings.formats,
        also_runs=(format.writer_name,),
        without_pandas=True,
    )
    cost = partial(Cost, 2000, 200, 500, reads_source=True, is_parallel=format.decodes, mib_for_a_thread=64)
    spool, write, check, publish = format.stages
    yield stage(spool, f"{_PACKAGE}.spool", cost=cost(minutes_per_gib=10), shares=partial(_spool_shares, format))
    yield stage(write, f"{_PACKAGE}.write", cost=cost(minutes_per_gib=10), shares=partial(_shares, format))
    yield stage(check, f"{_PACKAGE}.check", cost=cost(minutes_per_gib=15), shares=partial(_shares, format))
    yield stage(
        publish,
        f"{_PACKAGE}.publish",
        cost=_PUBLISHING_A_TREE if format.is_tree else _PUBLISHING,
        publishes=(format.folder,),
        redoes=(spool, write),
    )


STAGES = (
    Stage(
        "repair",
        f"{_PACKAGE}.repair",
        "convert",
        settings=("resize", "max_image_pixels", "strip_location"),
        is_on=_converts,
        cost=Cost(600, mb_per_thread=400, minutes_per_gib=20, reads_source=True, is_parallel=True),
        per_part=True,
        without_pandas=True,
    ),
    Stage(
        "select",
        f"{_PACKAGE}.selection",
        "convert",
        settings=("drop", "keep", "class_map", "group", "holdout", "resplit", "folds", "shuffle_seed", "column_roles"),
        state=_decisions,
        wishes=("semantic", "placement"),
        insists=_needs_whole_search,
        migrate=_adopt_released_cut,
        cost=Cost(mb_per_million_rows=1000, minutes_per_gib=0.05),
        publishes=("dropped.csv", "fixed_annotations.csv"),
        without_pandas=True,
        check=_check_names,
    ),
    *(stage for format in FORMATS for stage in _stages_of(format)),
    Stage("verify", f"{_PACKAGE}.verify", "convert", is_on=_converts, without_pandas=True),
)
