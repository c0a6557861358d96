"""Declaring a flag, and how its finding is weighed."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from audit.photos import card, photo, photos
from builders import encode, write_shard
from PIL import Image, ImageDraw, ImageFilter
from stage_runner import run_stages

from trainready._engine.run import Run
from trainready._settings.audit import Thresholds
from trainready._sources.labels import read_labels
from trainready._stages.audit.images import Images
from trainready._stages.audit.judging import findings, set_flags
from trainready._stages.audit.measures import examine
from trainready._stages.audit.result import AuditResult
from trainready._stages.audit.tables import scan_path

PROJECT = Path(__file__).resolve().parents[2]


def test_the_manuals_recipe_adds_a_flag_with_its_setting_finding_and_worst_cases(tmp_path, monkeypatch):
    recipe = (PROJECT / "docs/extending.md").read_text().partition("## A flag")[2]
    shutil.copytree(PROJECT / "src/trainready", tmp_path / "src/trainready")
    file = tmp_path / re.search(r"`(src/\S+)`", recipe)[1]
    entry = re.search(r"```py\n(.*?)```", recipe, re.DOTALL)[1]
    file.write_text(file.read_text().replace("\nFLAGS = {\n", f"\nFLAGS = {{\n{entry}"))
    tall = [encode(photo(seed, (100, height))) for seed, height in ((7, 130), (8, 160), (9, 200))]
    write_shard(tmp_path / "data/train.parquet", [*photos(4), *tall])
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "src"))
    arguments = ["data", "results", "audit", "thresholds.portrait=1.5", "drop=portrait"]
    subprocess.run([sys.executable, PROJECT / "tests/stage_runner.py", *arguments], cwd=tmp_path, check=True)
    flags = pq.read_table(tmp_path / "results/audit/images.parquet")["flags"].to_pylist()
    assert flags == [[]] * 5 + [["portrait"]] * 2
    result = Run(tmp_path / "results").result("audit", AuditResult)
    [finding] = [finding for finding in result.findings if finding.id == "portrait"]
    assert (finding.severity, finding.message) == ("warn", "2 images are over 1.5 times as tall as wide.")
    assert [example.note for example in result.examples["portrait"]] == ["100 by 200", "100 by 160"]


def test_naming_the_flags_imports_no_array_library():
    code = "import sys, trainready._flags; sys.exit(bool({'numpy', 'pyarrow'} & set(sys.modules)))"
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    write_shard(folder / "data/train.parquet", photos(1, size=(48, 48)) * 2000, [0] * 1000 + [1] * 1000)
    write_shard(folder / "data/validation.parquet", photos(1, size=(48, 48)) * 2000, [0, 1] * 1000)
    return run_stages(folder / "data", folder / "results", "scan")


@pytest.fixture
def images(scanned, tmp_path):
    """2,000 images in each of two splits, which count as having no copies."""
    scans = [(part.split, scan_path(scanned, part.name)) for part in scanned.plan.parts]
    images = Images(scans, scanned.dataset.splits, read_labels(scanned.dataset), tmp_path)
    images.columns |= {
        "original": np.arange(4000),
        **{n: np.full(4000, -1) for n in ("exact_group", "duplicate_group", "group")},
    }
    return images


def severity(images, name):
    return next(f.severity for f in findings(set_flags(images, dict(Thresholds()), 32)) if f.id == name)


@pytest.mark.parametrize(("count", "expected"), [(1, "info"), (20, "warn"), (2001, "info")])
def test_dark_images_are_a_warning_only_when_neither_rare_nor_normal(images, count, expected):
    images["highlights"][:count] = 0.1
    assert severity(images, "dark") == expected


@pytest.mark.parametrize(("count", "expected"), [(1, "info"), (20, "warn"), (200, "fail")])
def test_near_leaks_are_weighed_by_their_share_of_the_split(images, count, expected):
    images["duplicate_group"][:count] = images["duplicate_group"][2000 : 2000 + count] = np.arange(count)
    assert severity(images, "leak") == expected


def test_a_sorted_table_is_a_warning_and_class_folders_are_a_note(images, tmp_path):
    assert severity(images, "sorted_by_label") == "warn"
    for number, data in enumerate(photos(20, size=(48, 48))):
        (tmp_path / f"data/{'ab'[number // 10]}").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"data/{'ab'[number // 10]}/{number}.jpg").write_bytes(data)
    result = run_stages(tmp_path / "data", tmp_path / "results", "audit").result("audit", AuditResult)
    assert {finding.id: finding.severity for finding in result.findings} == {
        "sorted_by_label": "info",
        "enlarged": "info",
    }


def flagged(images, name):
    return np.flatnonzero(set_flags(images, dict(Thresholds()), 32).flags[name]).tolist()


def measured(pictures, column):
    return examine([(encode(picture), None) for picture in pictures], 10**8)[column].tolist()


def test_lettering_on_a_flat_background_is_a_card_and_a_thing_on_white_is_not():
    cards = [
        card("Image not found"),
        card("NO IMAGE\nAVAILABLE", (500, 375), "#ccc", "#888"),
        card("No photo", (64, 48)),
    ]
    thing, ball = Image.new("RGB", (160, 120), "white"), Image.new("RGB", (160, 120), "white")
    thing.paste(photo(0, (60, 50)), (50, 30))
    ImageDraw.Draw(ball).ellipse((50, 30, 100, 80), "red")
    assert measured([*cards, thing, ball, photo(1), card("")], "is_card") == [True] * 3 + [False] * 4


def test_colours_that_are_equally_bright_are_no_cards_background():
    blue, green = (90, 168, 215), (120, 178, 90)
    plain, halved = (card("Image not found", (320, 240), blue, "black") for _ in range(2))
    halved.paste(green, (0, 150, 320, 240))
    assert measured([plain, halved], "is_plain") == [True, True]
    assert measured([plain, halved], "is_card") == [True, False]


def test_a_card_is_a_placeholder_among_photos_and_not_among_pages(images):
    images["is_card"][5] = True
    assert flagged(images, "placeholder") == [5]
    images["is_plain"][:] = True
    assert flagged(images, "placeholder") == []


def test_one_picture_in_many_classes_is_a_placeholder_unless_the_dataset_is_like_that(images):
    images.classes = list("abc")
    images["label"][:] = np.arange(4000) % 3
    images["duplicate_group"][:5] = [0, 0, 0, 1, 1]
    assert flagged(images, "placeholder") == [0, 1, 2]
    images["duplicate_group"][:300] = np.arange(300) // 3
    assert flagged(images, "placeholder") == []


def test_a_shaken_or_unfocused_photo_is_blurry_among_sharp_ones_and_not_among_soft_ones(images):
    scene = photo(0, (12, 12)).resize((348, 348), Image.Resampling.NEAREST)
    pictures = [scene, scene.filter(ImageFilter.GaussianBlur(3)), scene.filter(ImageFilter.GaussianBlur((4, 0)))]
    images["focus"][:3], images["sharpness"][:3], images["sharpness"][3:] = measured(pictures, "focus"), 0.6, 1.2
    assert flagged(images, "blurry") == [1, 2]
    images["sharpness"][3:] = 0.7
    assert flagged(images, "blurry") == []


def test_a_flag_that_another_stage_found_is_set_and_gets_no_second_finding(images):
    images.mark("bad_box", np.array([3, 7]))
    assert flagged(images, "bad_box") == [3, 7]
    assert "bad_box" not in {finding.id for finding in findings(set_flags(images, dict(Thresholds()), 32))}
