"""How well `semantic` finds groups from pixels alone, what that costs, and whether its honest score is true.

    python benchmarks/pixel_groups.py [--photos COUNT] [SET ...]

The results folders are kept. Only a first run embeds, which takes about seven CPU-minutes for all sets, and only
that run can say what share the search adds. --photos is at most 1,616.
"""

import argparse
import csv
import io
import json
import math
import random
import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from datasets_for_benchmarks import STORE, _built_once, _encode, _originals, _write, grocery
from harness import show, time_command
from PIL import Image, ImageEnhance

from trainready._engine.run import Run
from trainready._stages.convert.tables import Selection
from trainready._stages.grouping import group_leaks
from trainready._stages.semantic.probe import guesses_of
from trainready._stages.semantic.result import EmbedResult
from trainready._stages.semantic.space import Space, leaders_of

ROOT = Path(__file__).resolve().parents[1]
SHARED = ROOT.parent / "shared/data"


def renamed(source):
    """A copy of a YOLO export with random names. `truth.csv`, beside it, has each name's stem before `.rf.`."""

    def build(folder):
        chance, truth = random.Random(0), []
        for path in sorted(source.glob("*/images/*")):
            name, split = f"{chance.getrandbits(64):016x}", path.parts[-3]
            for old in (path, source / split / "labels" / f"{path.stem}.txt"):
                new = folder / "data" / split / old.parent.name / f"{name}{old.suffix}"
                new.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(old, new)
            truth.append((name, path.name.partition(".rf.")[0]))
        shutil.copy(source / "data.yaml", folder / "data")
        with open(folder / "truth.csv", "w", newline="") as file:
            csv.writer(file).writerows(truth)

    return _built_once(f"{source.name}-renamed", build)


def augment(image, chance):
    """Rotated by up to 30°, sheared by 10°, shifted by a tenth, cropped to 70% of a side, flipped and brightened."""
    angle, shear = math.radians(chance.uniform(-30, 30)), math.tan(math.radians(chance.uniform(-10, 10)))
    zoom, flip = chance.uniform(0.7, 1), chance.choice((-1, 1))
    cos, sin = zoom * math.cos(angle), zoom * math.sin(angle)
    a, b, d, e = flip * cos, cos * shear - sin, flip * sin, sin * shear + cos
    x, y = (side * (0.5 + chance.uniform(-0.1, 0.1)) for side in image.size)
    width, height = image.size
    mapping = (a, b, x - (a * width + b * height) / 2, d, e, y - (d * width + e * height) / 2)
    moved = image.transform(image.size, Image.Transform.AFFINE, mapping, Image.Resampling.BILINEAR)
    return ImageEnhance.Brightness(moved).enhance(chance.uniform(0.7, 1.3))


def split_at_random(name, sources, versions, make, names):
    """`make(source, number, chance)` gives an image and a label. `truth.txt` has each row's source."""

    def build(folder):
        chance, rows = random.Random(0), [(source, number) for number in range(versions) for source in sources]
        chance.shuffle(rows)
        made = [(_encode(image, "JPEG"), label) for image, label in (make(*row, chance) for row in rows)]
        cut = len(rows) * 4 // 5
        (folder / "data").mkdir()
        for split, some in (("train", made[:cut]), ("validation", made[cut:])):
            _write(folder / f"data/{split}.parquet", *map(list, zip(*some, strict=True)), names)
        (folder / "truth.txt").write_text("\n".join(str(source) for source, _ in rows))

    return _built_once(name, build)


def from_grocery(name, count, versions, change):
    """Of `count` photos that are evenly spaced in grocery."""
    originals, labels, names = _originals()

    def make(at, number, chance):
        return change(Image.open(io.BytesIO(originals[at])), number, chance), labels[at]

    sources = [at * len(originals) // count for at in range(count)]
    return split_at_random(f"grocery-{name}-{count}", sources, versions, make, names)


def augmented(image, number, chance):
    return augment(image, chance)


def tile(image, number, chance):
    """One of four, which overlap by a quarter."""
    side = min(image.size) * 4 // 7
    left, top = (side * 3 // 4 * each for each in divmod(number, 2))
    return image.crop((left, top, left + side, top + side))


def augmented_chess():
    paths = sorted(SHARED.glob("chess/train/*.jpg"))[::2]
    return split_at_random(
        "chess-augmented",
        range(len(paths)),
        3,
        lambda at, _, chance: (augment(Image.open(paths[at]), chance), 0),
        ["a"],
    )


def workflow(name, data, target, *settings):
    """Gives the run, and the CPU seconds that the target took."""
    folder = STORE / f"semantic-{name}"
    folder.mkdir(parents=True, exist_ok=True)
    command = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "all", target, "--config"]
    took = time_command([*command, f"data={data}", "replace=true", *settings], cwd=folder)
    return Run(folder / "results"), took.cpu_seconds


def true_groups(folder, ids):
    """Where nothing says otherwise, each image is alone."""
    if (folder / "truth.txt").exists():
        return leaders_of(np.loadtxt(folder / "truth.txt", int))
    if (folder / "truth.csv").exists():
        stems = dict(csv.reader((folder / "truth.csv").read_text().splitlines()))
        return leaders_of(np.unique([stems[Path(image).stem] for image in ids], return_inverse=True)[1])
    return np.arange(len(ids))


def measure(name, folder):
    data = folder / "data" if any(folder.glob("truth.*")) else folder
    workflow(name, data, "audit")
    # The target would judge boxes too.
    run, seconds = workflow(name, data, "results/semantic/images.parquet")
    table = pq.read_table(run.layout.root / "semantic/images.parquet")
    truth, is_train = true_groups(folder, table["id"].to_pylist()), np.array(table["split"].to_pylist()) == "train"
    leaks = group_leaks(truth, is_train, ~is_train)
    flagged = np.array([not {"group_leak", "likely_leak"}.isdisjoint(flags) for flags in table["flags"].to_pylist()])
    groups = leaders_of(table["group"].fill_null(-1).to_numpy())
    search = float(re.search(r"versions .* in (\S+) CPU s", run.layout.log("semantic").read_text())[1])
    is_cold = all(run.result("embed", EmbedResult, part.name).embedded for part in run.parts) and seconds > search
    row = {
        "Data": name,
        "Images": len(table),
        "Leaks": int(leaks.sum()),
        "Found": int((flagged & leaks).sum()),
        "Others flagged": f"{(flagged & ~leaks).sum()} of {(~is_train & ~leaks).sum()}",
        "Groups, true": f"{len(set(groups))}, {len(set(truth))}",
        "Largest": int(np.bincount(groups).max()),
        "Search, CPU s": search,
        "Target, CPU s": seconds,
        "Added": f"{search / (seconds - search):.0%}" if is_cold else "–",
    }
    return row, data, truth


def true_score(name, data, truth):
    """Compares `baseline` with the same probe in folds by the true photo, and cuts a holdout of the pooled images."""
    run, _ = workflow(name, data, "convert", "resplit=true", "formats=parquet")
    baseline = json.loads((run.layout.root / "summary.json").read_text())["baseline"]
    space, audit = Space.load(run.side_file("semantic", ".npy")), pq.read_table(run.layout.images_table)
    labels, is_train = audit["label"].to_numpy(), np.array(audit["split"].to_pylist()) == "train"
    scores = {name: baseline[name] for name in ("given", "honest", "repaired")}
    for title, (train, rows) in {"the same images": (is_train, ~is_train), "all images": (labels >= 0,) * 2}.items():
        guesses = guesses_of(space, labels, np.flatnonzero(train), np.flatnonzero(rows), truth)
        scores[f"By the true photo, {title}"] = (guesses == labels[rows]).mean()
    selection = Selection(run)
    in_train, held_out = (
        (selection["place"] >= 0) & side for side in (selection["split"] == 0, selection["split"] > 0)
    )
    holdout = f"{group_leaks(truth, in_train, held_out).sum()} of {held_out.sum()}"
    show(
        "The probe's accuracy", [{name: f"{each:.1%}" for name, each in scores.items()} | {"Holdout's leaks": holdout}]
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("sets", nargs="*", help="Those of the table's first column; all, if none is named.")
    parser.add_argument("--photos", type=int, default=400)
    given = parser.parse_args()
    sets = {
        "fruit": lambda: renamed(SHARED / "fruit"),
        "chess": lambda: SHARED / "chess",
        "grocery": grocery,
        "augmented": lambda: from_grocery("augmented", given.photos, 8, augmented),
        "augmented-tenth": lambda: from_grocery("augmented", given.photos // 10, 8, augmented),
        "forty-versions": lambda: from_grocery("forty", 8, 40, augmented),
        "tiles": lambda: from_grocery("tiles", 80, 4, tile),
        "augmented-chess": augmented_chess,
    }
    rows = []
    for name in given.sets or sets:
        row, *known = measure(name, sets[name]())
        rows.append(row)
        if name == "augmented":
            true_score(name, *known)
    show("Evaluation images with a version in train", rows)


if __name__ == "__main__":
    main()
