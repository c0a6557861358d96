"""How often the `semantic` target is right: on people's answers for CIFAR-10, and on sets that should raise no alarm.

    python benchmarks/semantic_accuracy.py [FOLDER]

FOLDER is as for real_copies.py, with labels.csv too: row, published, crowd_majority and one_person for each train
image, from CIFAR-10N (Wei and others, 2022). The results folders are kept, so only the first run embeds, which takes
about five CPU-minutes. cleanlab is compared if it can be imported.
"""

import argparse
import csv
import random
import sys
import time
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
from datasets_for_benchmarks import FASHION_CLASSES, STORE, _built_once, _encode, _read_idx, _write, grocery
from harness import show, time_command
from PIL import Image, ImageDraw, ImageFont

from trainready._engine.run import Run
from trainready._stages.audit.result import AuditResult
from trainready._stages.grouping import joined
from trainready._stages.semantic.classifier import Discriminant, Moments
from trainready._stages.semantic.label_noise import score_labels
from trainready._stages.semantic.outliers import OUTLIER_ABOVE, score_outliers
from trainready._stages.semantic.result import SemanticResult
from trainready._stages.semantic.space import Space, leaders_of

ROOT = Path(__file__).resolve().parents[1]
LOOKS_LIKE = {"airplane": "ship", "automobile": "truck", "cat": "dog", "deer": "horse"}
LOOKS_LIKE |= {second: first for first, second in LOOKS_LIKE.items()} | {"bird": "airplane", "frog": "cat"}
CHARACTERS = "abcdefghijklmnopqrstuvwxyz0123456789"


class Checked:
    """A dataset that the workflow has been run on."""

    def __init__(self, name, data):
        folder = STORE / f"semantic-{name}"
        folder.mkdir(parents=True, exist_ok=True)
        workflow = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "all", "semantic"]
        time_command([*workflow, "--config", f"data={data}", "replace=true"], cwd=folder)
        run = Run(folder / "results")
        self.result, self.classes = run.result("semantic", SemanticResult), run.result("audit", AuditResult).classes
        self.table = pq.read_table(run.layout.root / "semantic/images.parquet").to_pylist()
        self.audit = pq.read_table(run.layout.images_table).to_pylist()
        self.space = Space.load(run.side_file("semantic", ".npy"))
        self.labels = np.array([row["label"] for row in self.audit], np.int32)
        self.vectors = np.concatenate([np.load(run.side_file("embed", ".npy", part.name)) for part in run.parts])
        copies, groups = (
            np.array([-1 if row[name] is None else row[name] for row in self.table]) for name in ("copy_group", "group")
        )
        self.copies, self.groups = leaders_of(copies), leaders_of(joined(copies, groups))

    def score(self, labels):
        return score_labels(self.space, np.array(labels, np.int32), self.copies, self.groups)

    def has(self, flag):
        return np.array([flag in row["flags"] for row in self.table])


def fashion():
    """The first 2,500 of Fashion-MNIST's test images, of which the last 500 are a split of their own."""

    def build(folder):
        pixels = _read_idx("t10k-images-idx3-ubyte.gz", 16).reshape(-1, 28, 28)[:2500]
        images = [_encode(Image.fromarray(image), "PNG") for image in pixels]
        _write_two(folder, images, _read_idx("t10k-labels-idx1-ubyte.gz", 8)[:2500].tolist(), FASHION_CLASSES, 2000)

    return _built_once("fashion-mnist-2500", build)


def draw_glyphs():
    """1,200 characters in the machine's fonts, shifted and tilted, at 28 px. Gives images, characters and fonts."""
    fonts, chance, drawn = sorted(map(str, Path("/usr/share/fonts").rglob("*.ttf"))), random.Random(0), []
    for _ in range(1200):
        character, place = chance.randrange(len(CHARACTERS)), [24 + chance.uniform(-4, 4) for _ in "xy"]
        font, image = chance.choice(fonts), Image.new("L", (48, 48))
        typeface = ImageFont.truetype(font, chance.randint(24, 38))
        ImageDraw.Draw(image).text(place, CHARACTERS[character], 255, typeface, anchor="mm")
        image = image.rotate(chance.uniform(-25, 25), Image.Resampling.BILINEAR).resize((28, 28))
        drawn.append((_encode(image, "PNG"), character, fonts.index(font)))
    return list(zip(*drawn, strict=True))


def _write_two(folder, images, labels, names, train):
    for split, rows in (("train", slice(train)), ("test", slice(train, None))):
        _write(folder / f"{split}.parquet", images[rows], list(labels[rows]), list(names))


def measures(flagged, wrong):
    hits = (flagged & wrong).sum()
    if not wrong.any():
        return [f"{flagged.mean():.1%}", "–", "–", "–"]
    precision, f1 = hits / max(flagged.sum(), 1), 2 * hits / (flagged.sum() + wrong.sum())
    return [f"{flagged.mean():.1%}", f"{precision:.0%}", f"{hits / wrong.sum():.0%}", f"{f1:.3f}"]


def cleanlab_f1(vectors, labels, wrong):
    """Its best over three strengths of the logistic regression that its tutorials use, and its two usual filters."""
    from cleanlab.filter import find_label_issues
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import cross_val_predict

    scores = []
    for strength in (1, 10, 100):
        model = LogisticRegression(C=strength, max_iter=300)
        probabilities = cross_val_predict(model, vectors.astype(np.float32), labels, cv=5, method="predict_proba")
        for rule in ("prune_by_noise_rate", "confident_learning"):
            flagged = find_label_issues(labels, probabilities, filter_by=rule, n_jobs=1)
            scores.append(measures(flagged[: len(wrong)], wrong)[-1])
    return max(scores)


def judged(name, score, labels, wrong):
    """A row of a table. `wrong` covers the first of the labels."""
    started, scored = time.process_time(), score(labels)
    flagged, worst = scored.is_suspect[: len(wrong)], np.argsort(scored.score[: len(wrong)])[:100]
    return {
        "Labels": name,
        "Wrong": f"{wrong.mean():.1%}",
        **dict(zip(("Flagged", "Precision", "Recall", "F1"), measures(flagged, wrong), strict=True)),
        "Stated precision": f"{scored.precision:.0%}",
        "Wrong of the worst 100": int(wrong[worst].sum()),
        "CPU s": time.process_time() - started,
    }


def peoples_labels(cifar, given):
    published, chance, rows = given["published"], np.random.default_rng(0), []
    count = len(published)
    changed = (published + (chance.random(count) < 0.4) * chance.integers(1, 10, count)) % 10
    for name, train in (given | {"40% changed at random": changed}).items():
        labels, wrong = np.concatenate([train, cifar.labels[count:]]), train != published
        peer = cleanlab_f1(cifar.vectors, labels, wrong) if wrong.any() and find_spec("cleanlab") else "–"
        rows.append(judged(name, cifar.score, labels, wrong) | {"cleanlab's F1": peer})
    show(f"suspect_label on {count:,} CIFAR-10 images", rows)


def look_alikes(cifar, given, seed):
    """Samples of 1,000. An image is as hard as a held-out discriminant's margin for its published class is small."""
    chance, every = np.random.default_rng(seed), np.arange(1000)

    def space_of(rows):
        return Space(len(rows), lambda: [(every, cifar.vectors[rows])])

    def row(name, space, labels, truth):
        return judged(name, lambda each: score_labels(space, each, every, every), labels, labels != truth)

    rows = chance.choice(len(given["published"]), 1000, replace=False)
    space, truth, logits = space_of(rows), given["published"][rows], np.empty((1000, 10))
    for held in every % 10 == np.arange(10)[:, None]:
        model = Discriminant(Moments.of(space, every[~held], truth[~held], 10))
        logits[held] = space[every[held]] @ model.weights.T + model.offsets
    own, logits[every, truth] = logits[every, truth], -np.inf
    is_hard = (margins := own - logits.max(axis=1)) <= np.quantile(margins, 0.25)
    usual = np.array([cifar.classes.index(LOOKS_LIKE[name]) for name in cifar.classes])[truth]
    yield row("As published", space, truth, truth)
    yield row(
        "The hardest quarter, to their second-best class", space, np.where(is_hard, logits.argmax(1), truth), truth
    )
    yield row("The hardest quarter, to their class's look-alike", space, np.where(is_hard, usual, truth), truth)
    is_wrong = given["crowd_majority"] != given["published"]
    rows = np.r_[
        chance.permutation(np.flatnonzero(is_wrong))[:250], chance.permutation(np.flatnonzero(~is_wrong))[:750]
    ]
    yield row(
        "A quarter that the crowd got wrong", space_of(rows), given["crowd_majority"][rows], given["published"][rows]
    )


def peoples_pairs(cifar, folder):
    with open(folder / "leaks.csv", newline="") as file:
        pairs = list(csv.DictReader(file))
    places = {(image["split"], image["row"]): place for place, image in enumerate(cifar.audit)}
    found = {}
    for pair in pairs:
        ends = [places[split, int(pair[f"{split}_row"])] for split in ("test", "train")]
        are_joined = [
            table[ends[0]][column] is not None and table[ends[0]][column] == table[ends[1]][column]
            for table, column in ((cifar.audit, "duplicate_group"), (cifar.table, "copy_group"))
        ]
        found.setdefault(f"Listed as {pair['judgment']}", []).append(are_joined)
    listed = {int(pair["test_row"]) for pair in pairs}
    found["Not listed"] = [
        ["leak" in cifar.audit[place]["flags"], bool({"likely_leak", "group_leak"} & {*cifar.table[place]["flags"]})]
        for (split, row), place in places.items()
        if split == "test" and row not in listed
    ]
    rows = [[kind, len(each), *(f"{n} ({n / len(each):.1%})" for n in np.sum(each, 0))] for kind, each in found.items()]
    show("Leaks between CIFAR-10's splits", [["Test images", "Count", "audit", "With semantic"], *rows])


def planted_faults(sets):
    chance, label_rows, outlier_rows = np.random.default_rng(0), [], []
    for name, checked in sets.items():
        for share in (0.01, 0.1):
            wrong, classes = chance.random(len(checked.labels)) < share, checked.labels.max() + 1
            labels = (checked.labels + wrong * chance.integers(1, classes, len(wrong))) % classes
            flagged = checked.score(labels).is_suspect
            label_rows.append([name, f"{share:.0%}", *measures(flagged, wrong)])
    show("Labels changed at random", [["Dataset", "Changed", "Flagged", "Precision", "Recall", "F1"], *label_rows])
    total = [[], []]
    for name, checked in sets.items():
        others = np.concatenate(
            [chance.permutation(each.vectors)[:1000] for each in sets.values() if each is not checked]
        )
        foreign = chance.permutation(others)[: len(checked.vectors) // 100]
        vectors, rows = np.concatenate([checked.vectors, foreign]), np.arange(len(checked.vectors) + len(foreign))
        labels = np.concatenate([checked.labels, chance.choice(checked.labels, len(foreign))])
        flagged = score_outliers(lambda: [(rows, vectors)], rows, labels) > OUTLIER_ABOVE  # noqa: B023
        outlier_rows.append([name, *measures(flagged, rows >= len(checked.vectors))])
        total = [np.r_[total[0], flagged].astype(bool), np.r_[total[1], rows >= len(checked.vectors)].astype(bool)]
    heading = ["Dataset", "Flagged", "Precision", "Recall", "F1"]
    show("outlier, with 1% added from the other sets", [heading, *outlier_rows, ["All", *measures(*total)]])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", nargs="?", type=Path, default=ROOT.parent / "shared/data/cifar-slice")
    folder = parser.parse_args().folder.resolve()
    cifar = Checked("cifar", folder / "data")
    peoples_pairs(cifar, folder)
    with open(folder / "labels.csv", newline="") as file:
        answers = list(csv.DictReader(file))
    given = {name: np.array([cifar.classes.index(row[name]) for row in answers]) for name in list(answers[0])[1:]}
    peoples_labels(cifar, given)
    show("1,000 of them, in three samples", [row for seed in (1, 2, 3) for row in look_alikes(cifar, given, seed)])

    images, characters, fonts = draw_glyphs()
    glyphs = _built_once("glyphs", lambda place: _write_two(place, images, characters, CHARACTERS, 1000))
    data = {"grocery": grocery(), "fashion": fashion(), "glyphs": glyphs}
    sets = {name: Checked(name, path) for name, path in data.items()}
    flags = ("suspect_label", "outlier", "likely_copy", "likely_leak")
    rows = [
        [name, *(f"{each.has(flag).mean():.1%}" for flag in flags), ", ".join(f.id for f in each.result.findings)]
        for name, each in sets.items()
    ]
    show("Flagged in sets with their published labels", [["Dataset", *flags, "Findings"], *rows])

    cifar.labels[: len(answers)] = given["published"]
    planted_faults({"cifar": cifar} | sets)
    tasks = {
        "Glyphs by character": (sets["glyphs"], characters),
        "Glyphs by font": (sets["glyphs"], fonts),
        "CIFAR-10, shuffled": (cifar, np.random.default_rng(0).permutation(cifar.labels)),
    }
    rows = []
    for name, (checked, labels) in tasks.items():
        scored = checked.score(labels)
        rows.append([name, f"{scored.agreement:.0%}", not scored.is_reliable, int(scored.is_suspect.sum())])
    show("Labels that may be hard to learn", [["Labels", "Agreement", "Warned of", "Flagged"], *rows])


if __name__ == "__main__":
    main()
