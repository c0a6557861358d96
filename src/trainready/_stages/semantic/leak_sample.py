"""The `leak_sample` stage: where `semantic` would take long, it searches a sample for versions in two splits.

The other images hold more of whatever it finds, so it stops the copy until all have been searched.
"""

import math
from contextlib import closing

import numpy as np
import pyarrow.compute as pc
import pyarrow.parquet as pq

from trainready._engine.job import Job
from trainready._engine.records import StageResult
from trainready._findings import Choice, Finding, Severity
from trainready._flags import UNLISTED
from trainready._stages.audit.closeups import reader_of
from trainready._stages.audit.descriptors import sample_of
from trainready._stages.audit.pool import WorkerPool
from trainready._stages.audit.sketches import SMALL_SIDE
from trainready._stages.audit.tables import to_numpy
from trainready._stages.grouping import NO_GROUP, first_in_group
from trainready._stages.review import Pick, store_review
from trainready._stages.semantic.embed import Model, SampledImages, embed
from trainready._stages.semantic.result import SAMPLE_CLEAN, SAMPLE_LEAKS
from trainready._stages.semantic.space import Space
from trainready._stages.semantic.versions import Pictures, VersionSearch
from trainready._text.phrases import counted

_EXPECTED_PAIRS = 32
"""In the sample, if each evaluation image has one version in train."""
_MOST_OF_A_SIDE = 8192
_FEWEST_STOPPING = 3
_WAYS_OUT = (
    Choice("the data may be split again, with each picture's versions on one side", ("resplit=true",)),
    Choice("train may lose every version of an evaluation image, however many there are", ("drop=[group_leak]",)),
    Choice("train is to keep them, though that inflates the scores", ("keep=[group_leak]",)),
)


def run(job: Job) -> StageResult:
    table = pq.read_table(job.layout.images_table, columns=["split", "status", "width", "height", "group"])
    width, height = to_numpy(table["width"]), to_numpy(table["height"])
    groups = to_numpy(table["group"].fill_null(NO_GROUP))
    is_train = to_numpy(pc.equal(table["split"], job.dataset.train_split))
    is_usable = to_numpy(pc.equal(table["status"], "ok")) & (np.minimum(width, height) >= SMALL_SIDE)
    is_evaluation = is_usable & ~is_train & to_numpy(pc.not_equal(table["split"], UNLISTED))
    # Those in an evaluation image's group are dropped anyway.
    train = np.flatnonzero(is_usable & is_train & (first_in_group(groups, among=is_evaluation) < 0))
    if not (len(train) and is_evaluation.any()):
        return StageResult()
    sides = sampled(train, np.flatnonzero(is_evaluation))
    rows = np.concatenate(sides)
    images = SampledImages(job, rows)
    vectors, _ = embed(job, images, Model(job, job.settings.encoder_size))
    places, aspects = np.arange(len(rows)), width[rows] / height[rows]
    read = reader_of(job.dataset, lambda some: [images.ids[place] for place in some.tolist()])
    with WorkerPool(job.threads) as pool, closing(Pictures(read, aspects, job.scratch, pool)) as pictures:
        search = VersionSearch(Space(len(rows), lambda: [(places, vectors)]), places, groups[rows], pictures, pool)
        links = search.links_between(places[len(sides[0]) :], places[: len(sides[0])])
    links = links[np.unique(links[:, 1], return_index=True)[1]]
    pairs = [[Pick(leak), Pick(partner, is_flagged=False)] for partner, leak in rows[links].tolist()]
    store_review(job, {SAMPLE_LEAKS: pairs})
    leaks = [images.ids[place] for place in links[:, 1].tolist()]
    return StageResult(findings=[_finding(leaks, len(sides[1]), len(sides[0]), len(train))])


def sampled(train: np.ndarray, evaluation: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pairs between two samples grow with their product, so each needs only about the root of train's size."""
    product = _EXPECTED_PAIRS * len(train)
    side = math.isqrt(product)
    evaluation = sample_of(evaluation, min(side, _MOST_OF_A_SIDE))
    # A small evaluation split is made up for, but not at any cost.
    return sample_of(train, min(math.ceil(product / len(evaluation)), 2 * side, _MOST_OF_A_SIDE)), evaluation


def _finding(leaks: list[str], evaluation: int, tried: int, train: int) -> Finding:
    among = f"among {tried:,} of the {train:,} in train"
    if not leaks:
        message = (
            "The search for rotated, cropped or recoloured versions ran only on a sample, as the whole would take "
            f"long. It found none of {counted(evaluation, 'evaluation image')} {among}."
        )
        remedy = "A few can be missed. With group_leak in `drop`, the conversion searches every image."
        return Finding(SAMPLE_CLEAN, "info", evaluation, message, remedy)
    have = "has" if len(leaks) == 1 else "have"
    message = (
        f"In a sample of {counted(evaluation, 'evaluation image')}, {len(leaks):,} {have} "
        f"a rotated, cropped, recoloured or overlapping version {among}. The other images are likely to hold more."
    )
    remedy = "Dropping them takes a search of every image, which the first two commands run, however long it takes."
    stops = len(leaks) >= _FEWEST_STOPPING
    severity: Severity = "fail" if stops else "warn"
    return Finding(SAMPLE_LEAKS, severity, len(leaks), message, remedy, tuple(leaks[:5]), _WAYS_OUT, stops)
