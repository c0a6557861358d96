"""Runs each of the semantic checks on an embedded dataset, and writes semantic/images.parquet."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, nullcontext
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from trainready._stages.audit.backgrounds import NO_BOXES, Backgrounds
from trainready._stages.audit.closeups import ImageReader
from trainready._stages.grouping import NO_GROUP, group_leaks, joined
from trainready._stages.semantic.biases import Drift, Giveaway, find_shortcut, measure_drift
from trainready._stages.semantic.embedded import Embedded
from trainready._stages.semantic.label_noise import LabelScores, score_labels
from trainready._stages.semantic.outliers import OUTLIER_ABOVE, score_outliers
from trainready._stages.semantic.probe import score_source
from trainready._stages.semantic.result import ProbeScores
from trainready._stages.semantic.scenes import ScenePairs, Scenes, SceneSearch, gather_scenes
from trainready._stages.semantic.space import NONE, Space, leaders_of
from trainready._stages.semantic.versions import Pictures, VersionSearch

SEMANTIC_SCHEMA = pa.schema(
    [
        ("id", pa.string()),
        ("split", pa.string()),
        ("flags", pa.list_(pa.string())),
        ("label_score", pa.float32()),
        ("suggested_label", pa.string()),
        ("copy_of", pa.string()),
        ("copy_group", pa.int64()),
        ("outlier_score", pa.float32()),
        ("group", pa.int64()),
    ],
    metadata={"trainready_format_version": "1"},
)
"""semantic/images.parquet: a row for each row of the audit's table, in its order."""

_NO_PAIRS = ScenePairs(np.empty(0, np.int32), np.empty(0, np.int32), np.empty(0, np.float32), np.empty(0, bool))


@dataclass
class Suspicions:
    images: Embedded
    scenes: Scenes
    groups: np.ndarray
    """The audit's, joined by the pairs that pixels confirm."""
    outlier_scores: np.ndarray
    space: Space | None = None
    """None where no image could be read."""
    pairs: ScenePairs = _NO_PAIRS
    """The likely copies that the audit did not find."""
    reference_pairs: ScenePairs = _NO_PAIRS
    labels: LabelScores | None = None
    probe: ProbeScores | None = None
    drifts: dict[str, Drift] = field(default_factory=dict)
    shortcuts: dict[str, Giveaway] = field(default_factory=dict)

    def flags(self) -> dict[str, np.ndarray]:
        """Which images have each flag."""
        images, is_outlier = self.images, self.outlier_scores > OUTLIER_ABOVE
        in_reference = np.isin(images.leaders, self.reference_pairs.first) & (images.splits == 0)
        is_suspect = self.labels.is_suspect if self.labels else np.zeros(images.count, bool)
        return {
            # An image that belongs to no class has no better label to be given.
            "suspect_label": is_suspect & ~is_outlier,
            "outlier": is_outlier,
            "likely_copy": self.scenes.partner != NONE,
            "likely_leak": self.scenes.is_leak,
            "group_leak": group_leaks(self.groups, images.splits == 0, images.is_evaluation),
            "in_reference": in_reference | images.flags["in_reference"],
        }


def find_suspicions(
    images: Embedded,
    pool: ThreadPoolExecutor,
    read: ImageReader | None = None,
    boxes: np.ndarray = NO_BOXES,
    finds_groups: bool = True,
) -> Suspicions:
    """Without `finds_groups`, the groups stay the audit's."""
    everything = np.arange(images.count, dtype=np.int32)
    leaders = everything[images.is_valid[: images.count] & (images.leaders == everything)]
    if not len(leaders):
        scenes = gather_scenes(images.leaders, _NO_PAIRS, images.splits, images.is_listed)
        return Suspicions(images, scenes, images.groups, np.full(images.count, np.nan))
    outlier_scores = score_outliers(images.blocks, leaders, images.labels)
    space = Space(images.count_with_references, images.blocks, partial(images.blocks, with_references=True))
    with closing(Backgrounds(images.sketches, leaders, read, boxes, pool)) if read else nullcontext() as backgrounds:
        search = SceneSearch(space, images.sketches, leaders, pool, backgrounds)
        pairs = search.pairs()
    references = images.count + np.flatnonzero(images.is_valid[images.count :])
    reference_pairs = (
        search.pairs_with(leaders[images.splits[leaders] == 0], references) if len(references) else _NO_PAIRS
    )
    del search
    if read and finds_groups:
        started, known = time.process_time(), _with_confirmed(images, pairs)
        with closing(Pictures(read, images.aspects, images.sketches.folder, pool)) as pictures:
            versions = VersionSearch(space, leaders[~images.is_small[leaders]], known, pictures, pool).pairs()
        print(f"The search for versions made {len(versions.first)} links in {time.process_time() - started:.1f} CPU s.")
        pairs = ScenePairs(*map(np.concatenate, zip(pairs, versions, strict=True)))
    scenes = gather_scenes(images.leaders, pairs, images.splits, images.is_listed)
    groups = _with_confirmed(images, pairs) if finds_groups else images.groups
    found = Suspicions(images, scenes, groups, outlier_scores, space, pairs, reference_pairs)

    found.labels = score_labels(space, images.labels, scenes.group, leaders_of(joined(groups, scenes.group)))
    found.probe = score_source(
        space,
        images.labels,
        images.splits,
        images.is_evaluation,
        leaders_of(groups),
        images.split_names,
        images.classes,
    )
    leaders = leaders[scenes.group[leaders] == leaders]
    for number in np.unique(images.splits[images.is_evaluation]):
        train, split = (leaders[images.splits[leaders] == side] for side in (0, number))
        if drift := measure_drift(space, train, split, images.labels):
            found.drifts[images.split_names[number]] = drift
    rows = leaders[images.labels[leaders] != NONE]
    for name, values in images.features.items():
        if giveaway := find_shortcut(values[rows], images.labels[rows]):
            found.shortcuts[name] = giveaway
    return found


def _with_confirmed(images: Embedded, pairs: ScenePairs) -> np.ndarray:
    return joined(images.groups, pairs=[(pairs.first[pairs.is_confirmed], pairs.second[pairs.is_confirmed])])


def write_table(found: Suspicions, path: Path) -> None:
    images, scenes, flags = found.images, found.scenes, found.flags()
    has_partner = flags["likely_copy"]
    partners = np.unique(scenes.partner[has_partner])
    partner_ids, groups = images.ids(partners), np.unique(scenes.group[has_partner])
    names, classes = pa.array(list(flags)), pa.array(images.classes, pa.string())
    labels = found.labels
    scores = labels.score if labels else np.full(images.count, np.nan, np.float32)
    suggestions = labels.suggestion if labels else np.full(images.count, NONE)
    with pq.ParquetWriter(path, SEMANTIC_SCHEMA, compression="zstd") as writer:
        for rows, batch in images.stream(["id", "split"]):
            applies = np.stack([has[rows] for has in flags.values()], axis=1)
            offsets = np.concatenate([[0], applies.sum(axis=1).cumsum()]).astype(np.int32)
            arrays = [
                *batch.columns,
                pa.ListArray.from_arrays(offsets, names.take(np.nonzero(applies)[1])),
                pa.array(scores[rows], from_pandas=True),
                classes.take(pa.array(suggestions[rows], mask=(suggestions[rows] == NONE) | flags["outlier"][rows])),
                partner_ids.take(pa.array(np.searchsorted(partners, scenes.partner[rows]), mask=~has_partner[rows])),
                pa.array(np.searchsorted(groups, scenes.group[rows]), mask=~has_partner[rows]),
                pa.array(found.outlier_scores[rows].astype(np.float32), from_pandas=True),
                pa.array(found.groups[rows], pa.int64(), mask=found.groups[rows] == NO_GROUP),
            ]
            writer.write_table(pa.Table.from_arrays(arrays, schema=SEMANTIC_SCHEMA))
