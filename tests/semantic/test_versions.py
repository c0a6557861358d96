"""Groups from pixels, and the scores that rest on them."""

import io
import json
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import pyarrow.parquet as pq
import pytest
from builders import encode, write_shard
from PIL import Image, ImageDraw, ImageOps
from semantic.scenes import scene, version
from workflow_runner import snakemake

from trainready._pixels.rendering import ALONE
from trainready._stages.grouping import NO_GROUP, joined
from trainready._stages.semantic import versions
from trainready._stages.semantic.space import Space, leaders_of
from trainready._stages.semantic.versions import Pictures, VersionSearch


def search(images, vectors=None, known=None):
    """Gives the first row of each image's group, and the rows that were read."""
    count, data, seen = len(images), [encode(image, quality=90) for image in images], []
    vectors = np.random.default_rng(0).normal(size=(count, 16)) if vectors is None else vectors
    rows, known = np.arange(count), np.full(count, NO_GROUP) if known is None else known

    def read(some):
        seen.extend(some.tolist())
        yield [(row, data[row], ALONE) for row in some.tolist()]

    aspects = np.array([image.width / image.height for image in images])
    with ThreadPoolExecutor(2) as pool, closing(Pictures(read, aspects, None, pool)) as pictures:
        pairs = VersionSearch(Space(count, lambda: [(rows, vectors)]), rows, known, pictures, pool).pairs()
    return leaders_of(joined(known, pairs=[(pairs.first, pairs.second)])).tolist(), seen


def near(centres, spread=0.2):
    chance = np.random.default_rng(0)
    return chance.normal(size=(max(centres) + 1, 16))[centres] + spread * chance.normal(size=(len(centres), 16))


def recoloured(image):
    values = np.array(image.convert("HSV"))
    values[..., 0] += 70
    return Image.frombytes("HSV", image.size, values.tobytes()).convert("RGB").rotate(10, Image.Resampling.BILINEAR)


def with_cutout(image):
    image = image.rotate(-15, Image.Resampling.BILINEAR)
    ImageDraw.Draw(image).rectangle((90, 100, 130, 140), "black")
    return image


@pytest.mark.parametrize(
    "change",
    [
        lambda image: image.rotate(37, Image.Resampling.BILINEAR, fillcolor="white"),
        lambda image: image.transform(image.size, Image.Transform.AFFINE, (1, 0.25, -30, 0, 1, 0), 2),
        lambda image: image.crop((60, 10, 230, 150)),
        lambda image: ImageOps.flip(image).rotate(20, Image.Resampling.BILINEAR).convert("L"),
        recoloured,
        with_cutout,
    ],
    ids=["rotated", "sheared", "cropped", "mirrored in grey", "recoloured", "cutout"],
)
def test_a_version_is_joined_with_its_picture_and_with_no_other(change):
    assert search([scene(0), scene(1), change(scene(0)), change(scene(2))])[0] == [0, 1, 0, 3]


def test_tiles_are_joined_where_they_overlap_and_not_where_they_only_touch():
    whole = scene(0, 720)
    tiles = [whole.crop((left, top, left + 200, top + 200)) for left, top in ((0, 0), (160, 0), (160, 150), (360, 0))]
    assert search(tiles)[0] == [0, 0, 0, 3]


def test_versions_are_joined_though_they_fill_each_others_neighbours():
    chance = random.Random(0)
    images = [version(scene(row // 16), chance) for row in range(48)]
    groups, seen = search(images, near(np.arange(48) // 16, 0) + 0.3 * near(np.arange(48) // 8))
    assert groups == [row // 16 * 16 for row in range(48)]
    assert len(seen) == len(set(seen))


@pytest.mark.parametrize("is_augmented", [False, True])
def test_the_frames_of_a_fixed_camera_stay_apart(is_augmented):
    chance, frames = random.Random(0), [scene(0) for _ in range(16)]
    for number, frame in enumerate(frames):
        frame.paste(
            scene(number + 1, 40).point(lambda tone: 3 * tone - 256), (70 + number % 4 * 20, 70 + number // 4 * 20)
        )
    images = [version(frame, chance) for frame in frames] if is_augmented else frames
    assert search(images)[0] == list(range(16))


def test_images_that_are_joined_already_are_not_read():
    assert search([scene(0)] * 4, known=np.zeros(4, int)) == ([0] * 4, [])


def test_a_large_dataset_is_searched_in_full_only_if_a_trial_finds_a_version(monkeypatch):
    monkeypatch.setattr(versions, "_LEAST_TRIAL", 4)
    images, vectors = [scene(seed, 160) for seed in range(60)], near(np.arange(60))
    assert len(search(images, vectors)[1]) < 30
    for row, spread in ((58, 0.01), (59, 0.3)):
        images[row], vectors[row] = images[row - 58].rotate(30, 2), vectors[row - 58] + spread * vectors[row]
    assert search(images, vectors)[0] == [*range(58), 0, 1]


def test_pictures_with_no_detail_are_no_versions():
    images = [Image.new("RGB", size, colour) for size in ((64, 64), (900, 50)) for colour in ("black", "white", "red")]
    assert search(images)[0] == list(range(6))


def test_unnamed_versions_leak_and_the_honest_score_does_not_profit(shared, tmp_path):
    """Each photo has a label of its own choosing, which only its versions can give away."""
    chance, cells = random.Random(0), pq.read_table(next(shared.glob("data/grocery/train-00000*")))["image"]
    photos = [Image.open(io.BytesIO(cell["bytes"])) for cell in cells.to_pylist()[::16][:20]]
    labels = chance.sample([0, 1] * 10, 20)
    for split, rows in (("train", [*range(20)] * 3), ("validation", range(20))):
        images = [encode(version(photos[row], chance)) for row in rows]
        write_shard(tmp_path / f"data/{split}.parquet", images, [labels[row] for row in rows], ["a", "b"])
    shown = snakemake(tmp_path, "convert", data="data", formats="parquet", succeeds=False)
    assert "No copy was written" in shown and "resplit=true" in shown and not (tmp_path / "results/clean").exists()
    snakemake(tmp_path, "convert", resplit=True)

    rows = pq.read_table(tmp_path / "results/semantic/images.parquet").to_pylist()
    assert [row["group"] for row in rows] == [*range(20)] * 4
    assert ["group_leak" in row["flags"] for row in rows] == [False] * 60 + [True] * 20
    summary = json.loads((tmp_path / "results/summary.json").read_text())
    baseline = summary["baseline"]
    assert baseline["given"] > 0.9 and baseline["honest"] < 0.8
    assert all(low <= baseline[name] <= high for name, (low, high) in baseline["intervals"].items())
    assert baseline["change"] == 0 and baseline["images"]["repaired"] == 20
    severities = {finding["id"]: finding["severity"] for finding in summary["findings"]}
    assert (severities["likely_leak"], severities["encoder_too_weak"]) == ("fail", "warn")
    assert "likely_leak" not in {finding["id"] for finding in summary["repaired_findings"]}
    assert all(row["label_score"] is not None for row in rows)
    page = (tmp_path / "results/report.html").read_text()
    assert "A linear probe scores" in page and "without its leaks" not in page
