"""The stages that publish a format's folder whole, once every row in it has been found to be the source's."""

import os
import shutil
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from trainready._annotations.class_map import map_classes
from trainready._engine.job import Job
from trainready._engine.ledger import Ledger
from trainready._errors import DataError
from trainready._findings import Finding
from trainready._formats.manifests import CARD, Shard
from trainready._sources.labels import read_labels
from trainready._stages.audit.result import AuditResult
from trainready._stages.audit.tables import read_scan
from trainready._stages.convert.check import DIGESTS, FIELDS, passed_path, reject
from trainready._stages.convert.result import CheckedFile, CheckResult, PublishedSplit, PublishResult, WriteResult
from trainready._stages.convert.shards import PlannedShard, ShardPlan
from trainready._stages.convert.write import restore_images
from trainready._system.files import write_if_changed
from trainready._writers.tree import TreeWriter, images_of
from trainready._writers.tree_manifest import TreeManifest
from trainready._writers.writer import Contents, ListedSplit


def run(job: Job) -> PublishResult:
    plan = ShardPlan(job)
    write, check = plan.format.step("write"), plan.format.step("check")
    written = {name: f for share in plan.jobs for name, f in job.result(write, WriteResult, share).files.items()}
    checked = {name: f for share in plan.jobs for name, f in job.result(check, CheckResult, share).files.items()}
    _compare_labels(job, plan)
    _compare_rows(job, plan)
    for shard in restore_images(job, plan, plan.shards):
        _read_back(plan, shard)
    shards: dict[str, list[Shard]] = {name: [] for name in plan.selected.written_splits}
    for shard in plan.shards:
        file = written[shard.name]
        if checked[shard.name].checksum != file.checksum or not shard.still_holds(file):
            raise reject(plan, shard, "changed after it was checked")
        shards[shard.split].append(
            Shard(path=shard.path, bytes=file.bytes, checksum=file.checksum, rows=len(shard.rows))
        )
    contents = _contents(job, plan, shards)
    findings: list[Finding] = []
    splits = {
        name: _summary(listed, [checked[shard.name] for shard in plan.shards if shard.split == name])
        for name, listed in shards.items()
    }
    if isinstance(plan.writer, TreeWriter):
        manifest, findings = _publish_tree(job, plan, plan.writer, contents)
        for name, split in manifest.splits.items():
            splits[name].rows, splits[name].bytes = split.rows, split.bytes
    else:
        _publish_shards(job, plan, contents)
        _note_passed(job, plan, checked)
    shutil.rmtree(job.layout.cache(plan.format.step("spool")), ignore_errors=True)
    return PublishResult(
        title=plan.writer.title,
        note=plan.writer.note(),
        settings=plan.writer.resolved_settings(),
        splits=splits,
        findings=findings,
        reader=next((file.reader for file in checked.values()), None),
        undecoded=[image for shard in plan.shards for image in checked[shard.name].undecoded or ()],
    )


def _publish_shards(job: Job, plan: ShardPlan, contents: Contents) -> None:
    folder = job.scratch / plan.format.folder
    for shard in plan.shards:
        _link(shard.cached, folder / shard.path)
    plan.writer.describe(folder, contents)
    job.publish(folder, plan.folder)


def _publish_tree(
    job: Job, plan: ShardPlan, writer: TreeWriter, contents: Contents
) -> tuple[TreeManifest, list[Finding]]:
    folder = job.scratch / plan.format.folder
    shards: dict[str, list[Path]] = {name: [] for name in contents.splits}
    for shard in plan.shards:
        # They leave the cache by one rename, so a job that is killed leaves no shard with some of its images.
        taken = job.scratch / shard.name
        shutil.copy(shard.cached, taken)
        images_of(shard.cached).rename(images_of(taken))
        shards[shard.split].append(taken)
    manifest, findings = writer.lay_out(folder, shards, contents)
    writer.sweep(plan.folder, shards)
    job.publish(folder, plan.folder)
    return manifest, findings


def _read_back(plan: ShardPlan, shard: PlannedShard) -> None:
    try:
        deque(plan.writer.read(shard.cached, len(shard.rows)), maxlen=0)
    except (OSError, ValueError) as error:
        raise reject(plan, shard, f"can't be read back: {error}") from error


def _compare_labels(job: Job, plan: ShardPlan) -> None:
    """The files are compared with the selection's labels, and those are here with the source's own."""
    labels, selection = read_labels(job.dataset), plan.selection
    mapped = map_classes(labels.classes, job.plan.settings["class_map"])
    must_agree = (selection["place"] >= 0) & ~selection["relabelled"]
    for part, span in selection.parts.items():
        scan, rows = read_scan(job, part, ["file", "row"]), slice(span.start, span.stop)
        given = mapped.apply(labels.lookup(scan["file"].combine_chunks(), scan["row"].to_numpy()))
        if len(wrong := np.flatnonzero(must_agree[rows] & (given != selection["label"][rows]))):
            raise DataError(
                f"{selection.id(span.start + wrong[0])} has another label in the source than the conversion gave it. "
                "Run the workflow again with --forcerun select, once the source has stopped changing."
            )
    # The classes that edits add follow the others.
    if list(mapped.classes) != plan.selected.classes[: len(mapped.classes)]:
        raise DataError(
            f"The classes of {job.dataset.source} changed during the conversion. "
            "Run the workflow again with --forcerun select, once the source has stopped changing."
        )


def _compare_rows(job: Job, plan: ShardPlan) -> None:
    stage = plan.format.step("check")
    expected = np.zeros((len(plan.selection), len(FIELDS)), np.uint64)
    for share in plan.jobs:
        source = np.fromfile(job.side_file(stage, ".source", share), DIGESTS)
        expected[source["row"]] = source["digests"]
    differs = np.zeros(expected.shape, bool)
    for share in plan.jobs:
        stored = np.fromfile(job.side_file(stage, ".stored", share), DIGESTS)
        differs[stored["row"]] = stored["digests"] != expected[stored["row"]]
    errors = []
    for shard in plan.shards:
        for place, field in np.argwhere(differs[shard.rows])[:1]:
            name = plan.selection.id(shard.rows[place])
            errors.append(reject(plan, shard, f"differs from the source in the {FIELDS[field]} of {name}"))
    if errors:
        raise errors[0]


def _link(cached: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    try:
        os.link(cached, destination)
    except OSError:
        shutil.copy2(cached, destination)


def _contents(job: Job, plan: ShardPlan, shards: Mapping[str, list[Shard]]) -> Contents:
    selected = plan.selected
    return Contents(
        classes=selected.classes,
        renamed_columns=selected.renamed_columns,
        splits={
            name: ListedSplit(
                rows=split.kept, dropped=split.dropped_by_reason, shards=shards[name], source=split.source
            )
            for name, split in selected.written_splits.items()
        },
        unlabelled={name: split.unlabelled for name, split in selected.splits.items()},
        folds={selected.train_split: selected.folds},
        pixels=job.result("audit", AuditResult).pixels,
        earlier_card=Ledger(job.layout, job.stage.name).withdrawn_card(plan.folder / CARD),
    )


def _note_passed(job: Job, plan: ShardPlan, checked: dict[str, CheckedFile]) -> None:
    path = passed_path(job, plan)
    write_if_changed(path, CheckResult(files=checked).model_dump_json().encode())
    for stale in set(path.parent.iterdir()) - {path}:
        stale.unlink()


def _summary(shards: Sequence[Shard], checked: Sequence[CheckedFile]) -> PublishedSplit:
    rows, sizes = [shard.rows for shard in shards], [shard.bytes for shard in shards]
    return PublishedSplit(
        rows=sum(rows),
        shards=len(shards),
        bytes=sum(sizes),
        shard_rows=(min(rows), max(rows)),
        shard_bytes=(min(sizes), max(sizes)),
        decoded=None if checked[0].undecoded is None else sum(rows) - sum(len(f.undecoded or ()) for f in checked),
    )
