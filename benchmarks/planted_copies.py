"""Recall and precision of the duplicate search, with altered copies planted among real photos.

    python benchmarks/planted_copies.py [--quick] [--photos FOLDER...]

The photos are the grocery set, or the image files under the given folders. A copy is found if the audit puts it in
its original's group. Precision is over all pairs within groups, and counts two different source photos as wrong even
where they are the same shot.
"""

import argparse
import io
import random
import sys
import tempfile
from collections import Counter, defaultdict
from pathlib import Path

import datasets_for_benchmarks as data
import pyarrow as pa
import pyarrow.parquet as pq
from harness import show, time_command
from PIL import Image, ImageEnhance, ImageOps

ROOT = Path(__file__).resolve().parents[1]


def crop(image, kept, across=0.5, down=0.5):
    left, top = (1 - kept) * across * image.width, (1 - kept) * down * image.height
    return image.crop((left, top, left + kept * image.width, top + kept * image.height))


ALTERATIONS = {
    "JPEG quality 40": lambda image, rng: Image.open(io.BytesIO(encode(image, 40))),
    "half size": lambda image, rng: image.resize((image.width // 2, image.height // 2)),
    "squashed to a square": lambda image, rng: image.resize((224, 224)),
    "20% brighter": lambda image, rng: ImageEnhance.Brightness(image).enhance(1.2),
    "greyscale": lambda image, rng: image.convert("L"),
    "mirrored": lambda image, rng: ImageOps.mirror(image),
    "rotated by quarters": lambda image, rng: image.rotate(rng.choice((90, 180, 270)), expand=True),
    "centre crop, 10% off each dimension": lambda image, rng: crop(image, 0.9),
    "centre crop, 10% off each edge": lambda image, rng: crop(image, 0.8),
    "corner crop, 10% off each dimension": lambda image, rng: crop(image, 0.9, rng.randrange(2), rng.randrange(2)),
    "crop anywhere, up to 15% off": lambda image, rng: crop(image, rng.uniform(0.85, 0.99), rng.random(), rng.random()),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument(
        "--photos", nargs="+", type=Path, help="folders of distinct photos, in place of the grocery set"
    )
    parser.add_argument("--quick", action="store_true", help="200 photos")
    arguments = parser.parse_args()
    originals = (from_folders(arguments.photos) if arguments.photos else grocery())[: 200 if arguments.quick else None]
    images, sources, kinds = plant(originals, 20 if arguments.quick else min(len(originals), 300))
    groups = audit(images)
    found = Counter(k for k, s, g in zip(kinds, sources, groups, strict=True) if g is not None and g == groups[s])
    recall = [[kind, kinds.count(kind), f"{found[kind] / kinds.count(kind):.3f}"] for kind in ALTERATIONS]
    show(f"Copies planted among {len(originals):,} photos", [["Alteration", "Copies", "Recall"], *recall])
    members = defaultdict(Counter)
    for source, group in zip(sources, groups, strict=True):
        if group is not None:
            members[group][source] += 1
    pairs = sum(pair_count(group.total()) for group in members.values())
    right = sum(pair_count(count) for group in members.values() for count in group.values())
    mixed = sum(len(group) > 1 for group in members.values())
    print(f"\nPrecision: {right / pairs:.3f} of {pairs:,} pairs. {mixed} of {len(members):,} groups mix sources.")


def grocery():
    files = sorted(data.grocery().glob("*.parquet"))
    return [cell["bytes"] for file in files for cell in pq.read_table(file)["image"].to_pylist()]


def from_folders(folders):
    """Reduced to 500 px, as in most datasets."""
    files = sorted(file for folder in folders for file in folder.rglob("*") if not file.is_symlink())
    images = (Image.open(file) for file in files if file.suffix.lower() in (".jpg", ".jpeg", ".png"))
    return [encode(ImageOps.contain(image.convert("RGB"), (500, 500))) for image in images]


def plant(originals, copies):
    rng = random.Random(0)
    images, sources, kinds = list(originals), list(range(len(originals))), [None] * len(originals)
    for kind, alter in ALTERATIONS.items():
        for source in rng.sample(range(len(originals)), copies):
            images.append(encode(alter(Image.open(io.BytesIO(originals[source])).convert("RGB"), rng)))
            sources.append(source)
            kinds.append(kind)
    return images, sources, kinds


def audit(images):
    with tempfile.TemporaryDirectory() as scratch:
        pq.write_table(pa.table({"image": images}), Path(scratch) / "train.parquet", row_group_size=100)
        workflow = [sys.executable, "-m", "snakemake", "-s", ROOT / "Snakefile", "--cores", "all", "audit"]
        time_command([*workflow, "--config", "data=train.parquet"], cwd=scratch)
        return pq.read_table(Path(scratch) / "results/audit/images.parquet")["duplicate_group"].to_pylist()


def pair_count(images):
    return images * (images - 1) // 2


def encode(image, quality=90):
    buffer = io.BytesIO()
    image.save(buffer, "JPEG", quality=quality)
    return buffer.getvalue()


if __name__ == "__main__":
    main()
