"""How often the boxes that `semantic` doubts are at fault: by a second annotation, and where faults are planted.

    python benchmarks/box_accuracy.py [--data FOLDER] [blood-cells] [planted] [classes] [published] [whole] [masks]

FOLDER holds blood-cells (BCCD), blood-cells-again.csv (TXL-PBC), aquarium and chess (Roboflow), and tiny-coco (part
of COCO's val2017). The results folders are kept, so only the first run measures patch features, which takes about 15
CPU minutes. cleanlab's ObjectLab is given the same detections, in an environment of its own.
"""

import argparse
import csv
import json
import sys
import time
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import torch
from datasets_for_benchmarks import STORE
from harness import show, time_command
from peer_environment import python_with
from PIL import Image

from trainready._annotations.columns import AnnotationColumns
from trainready._engine.run import Run
from trainready._stages.annotations.result import annotations_of
from trainready._stages.boxes.annotated import Boxes, overlaps, read_annotated, read_images
from trainready._stages.boxes.classes import Classifier
from trainready._stages.boxes.features import Features
from trainready._stages.boxes.grids import StoredGrids
from trainready._stages.boxes.heads import assign_folds
from trainready._stages.boxes.learning import learn_opinion
from trainready._stages.boxes.masks import count_flagged, score_masks
from trainready._stages.boxes.placement import find_misplaced, is_mispaired
from trainready._stages.boxes.result import KINDS, BoxesResult
from trainready._stages.boxes.suspicions import find_suspicions

ROOT = Path(__file__).resolve().parents[1]
SAME_OBJECT = 0.3


class Checked:
    """A dataset that the workflow has been run on."""

    def __init__(self, data):
        self.data, self.folder = data, STORE / f"boxes-{data.name}"
        self.folder.mkdir(parents=True, exist_ok=True)
        self.run = self.make(["semantic"], "edits=null")
        self.images = read_images(self.run, has_semantic=True)
        self.annotated = read_annotated(self.run, AnnotationColumns(**annotations_of(self.run).columns), self.images)
        self.rows = {image: row for row, image in enumerate(self.images.ids.to_pylist())}

    def make(self, targets, *settings):
        workflow = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "1", *targets]
        time_command([*workflow, "--config", f"data={self.data}", "formats=coco", *settings], cwd=self.folder)
        return Run(self.folder / "results")

    @cached_property
    def features(self):
        return Features(StoredGrids(self.run), np.flatnonzero(self.images.is_valid), torch.device("cpu"))

    @cached_property
    def table(self):
        return pq.read_table(self.run.layout.root / "semantic/boxes.parquet").to_pylist()

    def as_boxes(self, entries, class_key):
        """From dicts with an id and a bbox in pixels."""
        rows = np.array([self.rows[each["id"]] for each in entries])
        bboxes = np.array([each["bbox"] for each in entries]) / np.tile(self.images.sizes[rows], 2)
        classes = np.array([self.annotated.class_names.index(each[class_key]) for each in entries])
        scores = np.array([each.get("score", 1) for each in entries])
        corners = np.hstack([bboxes[:, :2], bboxes[:, :2] + bboxes[:, 2:]])
        return Boxes(rows, corners, classes, scores)[np.argsort(rows, kind="stable")]


checked = cache(Checked)


def claims(proposed, truth, least=SAME_OBJECT, by_class=False):
    """For the proposals from the highest score down, whether each is the first to lie on one of the true boxes."""
    taken, hits = set(), []
    for place in np.argsort(-proposed.scores, kind="stable"):
        span = truth.span(proposed.rows[place])
        overlap = overlaps(proposed.corners[[place]], truth.corners[span])[0]
        if by_class:
            overlap = overlap * (truth.classes[span] == proposed.classes[place])
        free = [each for each in span.start + np.argsort(-overlap)[: (overlap >= least).sum()] if each not in taken]
        taken.update(free[:1])
        hits.append(bool(free))
    return np.array(hits)


def line(fault, method, hits, faults, flagged=None):
    average = (hits.cumsum() / np.arange(1, len(hits) + 1))[hits].sum() / faults
    row = {"Fault": fault, "Method": method, "Faults": faults, "True of the first 100": int(hits[:100].sum())}
    flags = "" if flagged is None else f"{hits[:flagged].sum()} of {flagged}"
    return row | {"Average precision": f"{average:.3f}", "True of the flagged": flags}


def object_lab(dataset, boxes, detected, rows):
    """Its scores, high for suspect: of each detection as overlooked, and of each box as swapped and as misplaced."""
    path, sizes = dataset.folder / "object_lab.npz", np.tile(dataset.images.sizes, 2)
    given = {
        f"{name}_{field}": values * sizes[each.rows] if field == "corners" else values
        for name, each in (("boxes", boxes), ("detected", detected))
        for field, values in vars(each).items()
    }
    np.savez(path, rows=rows, **given)
    python = python_with("cleanlab", "scikit-learn", "joblib", "cloudpickle", "threadpoolctl", "narwhals")
    time_command([python, ROOT / "benchmarks/object_lab.py", path])
    return {name: np.nan_to_num(1 - scores, nan=-1) for name, scores in np.load(path).items()}


def blood_cells(data):
    cells = checked(data / "blood-cells")
    by_name = {Path(image.partition("#")[0]).name: image for image in cells.rows}
    with (data / "blood-cells-again.csv").open() as file:
        entries = [
            row | {"id": by_name[row["file"]], "bbox": [float(row[key]) for key in ("x", "y", "width", "height")]}
            for row in csv.DictReader(file)
        ]
    again, boxes = cells.as_boxes(entries, "class"), cells.annotated.boxes
    rows = np.unique(again.rows)
    nearest = [overlaps(again.of(row).corners, boxes.of(row).corners).max(axis=1, initial=0) for row in rows]
    missing = again[np.concatenate(nearest) < SAME_OBJECT]
    ranked = [each for each in cells.table if each["kind"] == "missing_box" and cells.rows[each["id"]] in rows]
    flagged = sum(each["flagged"] for each in ranked)
    lines = [line("missing", "ours", claims(cells.as_boxes(ranked, "suggested_class"), missing), len(missing), flagged)]
    detected = cells.as_boxes(pq.read_table(cells.run.side_file("boxes", ".detections")).to_pylist(), "class")
    peers = replace(detected, scores=object_lab(cells, boxes, detected, cells.annotated.rows)["overlooked"])
    peers = peers[np.isin(peers.rows, rows) & (peers.scores >= 0)]
    show("blood-cells", [*lines, line("missing", "ObjectLab", claims(peers, missing), len(missing))])

    edits = cells.folder / "edits.csv"
    with edits.open("w") as file:
        writer = csv.writer(file)
        writer.writerow(["id", "action", "value", "box"])
        for each in (each for each in cells.table if each["kind"] == "missing_box" and each["flagged"]):
            writer.writerow([each["id"], "add_box", each["suggested_class"], " ".join(map(str, each["bbox"]))])
    entries = []
    for path in (cells.make(["convert"], f"edits={edits}").layout.root / "coco/annotations").glob("*.json"):
        coco = json.loads(path.read_bytes())
        ids = {image["id"]: by_name[image["file_name"]] for image in coco["images"]}
        names = {category["id"]: category["name"] for category in coco["categories"]}
        entries += [
            each | {"id": ids[each["image_id"]], "class": names[each["category_id"]]} for each in coco["annotations"]
        ]
    copy = cells.as_boxes(entries, "class")
    rows, lines = np.intersect1d(rows, copy.rows), []
    for name, own in (("the source", boxes), ("the copy, with every flagged proposal accepted", copy)):
        hits = claims(own[np.isin(own.rows, rows)], again, 0.5, by_class=True)
        recall = hits.sum() / np.isin(again.rows, rows).sum()
        lines.append(
            {"Boxes of": name, "Count": len(hits), "Precision": f"{hits.mean():.3f}", "Recall": f"{recall:.3f}"}
        )
    show(
        f"Agreement with the second annotation of {len(rows)} images, at an overlap of 0.5 and in the same class", lines
    )


def planted(data):
    """The three faults are planted in one run, in different boxes, so the networks learn from all three."""
    fish, random = checked(data / "aquarium"), np.random.default_rng(1)
    source, count = fish.annotated.boxes, len(fish.annotated.class_ids)
    ends = (np.array([0.03, 0.06, 0.11]) * len(source)).round().astype(int)
    faults = np.searchsorted(ends, random.permutation(len(source)), side="right")
    angles, lengths = random.uniform(0, 2 * np.pi, len(source)), random.uniform(0.25, 0.5, (len(source), 1))
    shifts = (
        np.column_stack([np.cos(angles), np.sin(angles)]) * lengths * (source.corners[:, 2:] - source.corners[:, :2])
    )
    corners = (source.corners + np.tile(shifts, 2) * (faults == 1)[:, None]).clip(0, 1).astype(np.float32)
    changed = (source.classes + random.integers(1, count, len(source)) * (faults == 0)) % count
    boxes, removed = replace(source, corners=corners, classes=changed)[faults != 2], source[faults == 2]
    faults, rows, started = faults[faults != 2], fish.annotated.rows, time.process_time()
    folds, is_train = assign_folds(fish.images.groups), fish.images.splits == 0
    opinion = learn_opinion(fish.features, replace(fish.annotated, boxes=boxes), rows, folds, is_train)
    ranked, _ = find_suspicions(opinion, boxes, np.arange(len(boxes)), fish.annotated.crowds)
    seconds, peers = time.process_time() - started, object_lab(fish, boxes, opinion.detected, rows)
    lines = []
    for fault, title, kind, peer in (
        (0, "3% in another class", "wrong_class", "swapped"),
        (1, "3% shifted", "loose_box", "misplaced"),
    ):
        has, own = faults == fault, ranked[kind]
        lines.append(line(title, "ours", has[own.existing], has.sum(), own.is_flagged.sum()))
        lines.append(line(title, "ObjectLab", has[np.argsort(-peers[peer], kind="stable")], has.sum()))
    own, overlooked = ranked["missing_box"], replace(opinion.detected, scores=peers["overlooked"])
    lines.append(line("5% removed", "ours", claims(own.proposed, removed), len(removed), own.is_flagged.sum()))
    lines.append(line("5% removed", "ObjectLab", claims(overlooked[overlooked.scores >= 0], removed), len(removed)))
    show(f"aquarium, judged in {seconds:.0f} CPU seconds", lines)


def classes(data):
    """Wrong classes alone, planted five times, since the figure moves with the boxes that are drawn."""
    fish, lines = checked(data / "aquarium"), []
    source, count, folds = fish.annotated.boxes, len(fish.annotated.class_ids), assign_folds(fish.images.groups)
    for seed in range(11, 16):
        random, scores = np.random.default_rng(seed), []
        has = random.permutation(len(source)) < round(0.03 * len(source))
        boxes = replace(source, classes=(source.classes + random.integers(1, count, len(source)) * has) % count)
        classifier = Classifier(fish.features, boxes, count, folds, fish.images.splits == 0)
        for batch in fish.features.batches(np.unique(boxes.rows)):
            for row, patches in zip(batch.rows, batch.patches, strict=True):
                chances, _ = classifier.chances(row, patches, boxes.of(row).corners)
                scores += list(classifier.doubt(row, chances, boxes.of(row).classes)[1])
        lines.append(line(f"3% in another class, seed {seed}", "ours", has[np.argsort(scores)[::-1]], has.sum()))
    show("aquarium", lines)


def published(data):
    lines = []
    for name in ("aquarium", "chess", "blood-cells"):
        run = checked(data / name).run
        result = run.result("boxes", BoxesResult)
        share = sum(result.flagged.values()) / result.boxes
        row = {"Data": name, "Boxes": result.boxes, "Detected": f"{result.found:.0%}"}
        row |= {kind: result.flagged[kind] for kind in KINDS} | {"Flagged": f"{share:.1%}"}
        others = [finding.id for finding in result.findings if finding.id not in KINDS]
        lines.append(row | {"Other findings": " ".join(others), "Peak MB": run.artifact("boxes").peak_memory_mb})
    show("As published", lines)


def whole(data):
    """Faults of every box in train."""
    lines = []
    for name in ("aquarium", "chess", "blood-cells", "tiny-coco"):
        each = checked(data / name)
        boxes, rows = each.annotated.boxes, each.annotated.rows[each.images.splits[each.annotated.rows] == 0]
        start, end = boxes.corners[:, :2], boxes.corners[:, 2:]
        others = np.random.default_rng(0).permutation(len(each.rows))[boxes.rows]
        variants = {
            "as published": boxes,
            "x and y swapped": replace(boxes, corners=boxes.corners[:, [1, 0, 3, 2]]),
            "centres as corners": replace(boxes, corners=(boxes.corners + np.tile(end - start, 2) / 2).clip(0, 1)),
            "corners as sizes": replace(boxes, corners=np.hstack([start, start + end]).clip(0, 1)),
            "on other images": replace(boxes, rows=others)[np.argsort(others, kind="stable")],
        }
        for fault, own in variants.items():
            found = find_misplaced(rows, own, each.images.sizes, each.features.fit)
            lines.append(
                {"Data": name, "Boxes": fault, "Told": found and (found.better_if or "they lie on no objects")}
            )
    show("Boxes that lie on no objects", lines)


def masks(data):
    """Masks of every object against the background, from tiny-coco's instances. Ten of the 50 get another's."""
    from pycocotools.coco import COCO

    photos, coco = checked(data / "tiny-coco"), COCO(data / "tiny-coco/annotations/instances_val2017.json")
    side, own = photos.features.side, []
    for image in photos.rows:
        entry = coco.imgs[int(Path(image.partition("#")[0]).stem)]
        marked = sum(map(coco.annToMask, coco.imgToAnns[entry["id"]]), np.zeros((entry["height"], entry["width"])))
        own.append(np.asarray(Image.fromarray(marked > 0).resize((side, side), Image.Resampling.NEAREST)).ravel())
    own, rows, folds, lines = np.array(own, np.uint8), np.arange(len(own)), assign_folds(photos.images.groups), []
    for count in (0, 10, len(rows)):
        changed, given = np.random.default_rng(0).permutation(rows)[:count], own.copy()
        given[changed] = own[np.roll(changed, 1)]
        _, scores, strangers = score_masks(photos.features, rows, given, folds)
        hits, flagged = np.isin(np.argsort(-scores), changed), count_flagged(scores)
        row = {"Exchanged": count, "True of the first 10": hits[:10].sum()}
        row |= {"True of the flagged": f"{hits[:flagged].sum()} of {flagged}"}
        lines.append(row | {"All told as mispaired": is_mispaired((strangers - scores)[~np.isnan(strangers)])})
    show("tiny-coco's masks", lines)


if __name__ == "__main__":
    parts = {part.__name__.replace("_", "-"): part for part in (blood_cells, planted, classes, published, whole, masks)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data")
    parser.add_argument("parts", nargs="*", default=list(parts))
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for part in arguments.parts:
        parts[part](arguments.data.resolve())
