import base64
import io
import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from audit.photos import ALTERATIONS, card, photo, photos
from builders import encode, write_shard, write_table
from PIL import Image, ImageFilter
from pixels.odd_files import exif
from stage_runner import run_stages
from xxhash import xxh3_128_hexdigest

from trainready._engine.run import Run
from trainready._flags import FLAGS
from trainready._pixels.decode import decode_rgb
from trainready._settings.audit import Thresholds
from trainready._stages.audit.result import AuditResult


class Audited(NamedTuple):
    run: Run
    result: AuditResult
    rows: list[dict]
    findings: dict


def audited(data, results, **settings):
    run = run_stages(data, results, "audit", **settings)
    result = run.result("audit", AuditResult)
    return Audited(run, result, pq.read_table(run.layout.images_table).to_pylist(), {f.id: f for f in result.findings})


def translucent(image):
    image.putalpha(220)
    return image


def located():
    tags = Image.Exif()
    tags[0x8825] = {1: "N", 2: (48.0, 51.0, 30.0)}
    return tags.tobytes()


def faults():
    """Each image by its file name, with exactly the flags that it should get."""
    deep = Image.fromarray(np.asarray(photo(54).convert("L")).astype(np.uint16) * 257)
    marked = photo(65, (250, 250)).convert("L").convert("RGB")
    marked.paste("red", (100, 100, 102, 102))
    return {
        "grey-as-rgb.jpg": (encode(photo(50).convert("L").convert("RGB")), ["grayscale"]),
        "grey-with-a-red-dot.png": (encode(marked, "PNG"), []),
        "cmyk.jpg": (encode(photo(51).convert("CMYK")), ["cmyk"]),
        "alpha.png": (encode(translucent(photo(52)), "PNG"), ["alpha"]),
        "palette.png": (encode(photo(53).quantize(), "PNG"), ["palette"]),
        "deep.png": (encode(deep, "PNG"), ["grayscale", "high_bit_depth"]),
        "turned.jpg": (encode(photo(55), exif=exif(6)), ["exif_rotated"]),
        "bad-exif.JPEG": (encode(photo(56), exif=b"Exif\0\0II*\0\xff\xff\0\0"), ["bad_exif"]),
        "moving.webp": (encode(photo(57), "WEBP", save_all=True, append_images=[photo(0)]), ["animated"]),
        "really-png.jpg": (encode(photo(58), "PNG"), ["wrong_extension"]),
        "tiny.jpg": (encode(photo(59, (24, 20))), ["tiny", "odd_size"]),
        "huge.jpg": (encode(photo(60, (900, 700))), ["odd_size"]),
        "strip.jpg": (encode(photo(61, (300, 64))), ["odd_aspect"]),
        "dark.png": (encode(photo(62).point(lambda value: value // 3), "PNG"), ["dark"]),
        "bright.png": (encode(photo(63).point(lambda value: 255 - value // 16), "PNG"), ["bright", "blurry"]),
        "blurry.jpg": (encode(photo(64).filter(ImageFilter.GaussianBlur(4))), ["blurry"]),
        "red.png": (encode(Image.new("RGB", (160, 120), "red"), "PNG"), ["low_information"]),
        "located.jpg": (encode(photo(66), exif=located()), ["gps"]),
        "infrared.tif": (encode(photo(67).convert("RGBX"), "TIFF"), ["extra_bands"]),
        "gone.jpg": (encode(card("Image not found")), ["grayscale", "bright", "low_information", "placeholder"]),
    }


FAULTS = faults()
PLAIN = photos(24)
UNREADABLE = [None, b"", PLAIN[0][:2000], b"<html>", encode(Image.new("L", (1500, 1500)), "PNG")]
COPIES = [PLAIN[0], encode(Image.open(io.BytesIO(PLAIN[1])), "PNG"), ALTERATIONS["mirrored"](photo(2))]


@pytest.fixture(scope="module")
def faulty_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("faulty")
    write_shard(folder / "train-0.parquet", PLAIN, [*[0, 1, 2] * 7, 0, -1, 9])
    write_shard(
        folder / "train-1.parquet", [data for data, _ in FAULTS.values()], [0] * len(FAULTS), paths=list(FAULTS)
    )
    write_shard(folder / "train-2.parquet", UNREADABLE + COPIES, [0] * 5 + [0, 2, 2])
    validation = [PLAIN[3], ALTERATIONS["corner crop"](photo(4)), *photos(4, start=200)]
    write_shard(folder / "validation.parquet", validation, [0, 1, 0, 1, 3, 3])
    write_shard(folder / "test.parquet", photos(3, start=203), [-1] * 3)
    return folder


@pytest.fixture(scope="module")
def faulty(faulty_data, tmp_path_factory):
    return audited(faulty_data, tmp_path_factory.mktemp("results"), max_image_pixels=10**6, image_size=100)


def flagged(audit, flag):
    return [row["id"].replace(".parquet", "") for row in audit.rows if flag in row["flags"]]


def test_each_fault_gets_its_flags_and_no_others(faulty):
    found = [row["flags"] for row in faulty.rows if row["file"] == "train-1.parquet"]
    assert dict(zip(FAULTS, found, strict=True)) == {name: flags for name, (_, flags) in FAULTS.items()}
    assert all(not row["flags"] for row in faulty.rows[5:22])


def test_every_flag_has_a_finding_with_its_count_examples_and_a_remedy(faulty):
    counts = Counter(flag for row in faulty.rows for flag in row["flags"])
    assert counts.keys() == {name for name, flag in FLAGS.items() if flag.predicate} - {"in_reference"}
    # These are all copies, of which the finding `leak` tells.
    assert counts.pop("group_leak") and "group_leak" not in faulty.findings
    for flag, count in counts.items():
        finding = faulty.findings[flag]
        assert finding.count == count == sum(split.flags.get(flag, 0) for split in faulty.result.splits)
        assert finding.remedy and finding.examples
        assert all(flag in row["flags"] for row in faulty.rows if row["id"] in finding.examples)


def test_unreadable_rows_have_a_status_and_a_reason(faulty):
    rows = [row for row in faulty.rows if row["status"] != "ok"]
    assert [row["status"] for row in rows] == ["missing", "missing", "corrupt", "corrupt", "too_large"]
    assert all(row["reason"] and not row["flags"] and row["entropy"] is None for row in rows)
    assert (rows[4]["width"], rows[0]["width"]) == (1500, None)
    assert faulty.result.splits[0].status == {"ok": 47, "missing": 2, "corrupt": 2, "too_large": 1, "unsupported": 0}
    assert faulty.findings["corrupt"].severity == "fail"


def test_each_row_names_its_class_its_own_file_and_its_bytes(faulty):
    rows = [row for row in faulty.rows if row["file"] == "train-1.parquet"]
    expected = [("ant", name, xxh3_128_hexdigest(data)) for name, (data, _) in FAULTS.items()]
    assert [(row["class"], row["path"], row["content_hash"]) for row in rows] == expected
    assert [row["class"] for row in faulty.rows[20:24]] == ["cat", "ant", None, None]
    hashes = [row["content_hash"] for row in faulty.rows if row["status"] != "ok"]
    assert hashes == [xxh3_128_hexdigest(data) if data else None for data in UNREADABLE]


def test_copies_leaks_and_conflicts_mark_the_right_members(faulty):
    assert flagged(faulty, "exact_duplicate") == [
        *("train-0#0", "train-0#1", "train-0#3", "train-2#5", "train-2#6", "validation#0", "validation#5", "test#0")
    ]
    assert flagged(faulty, "near_duplicate") == ["train-0#2", "train-0#4", "train-2#7", "validation#1"]
    assert flagged(faulty, "leak") == ["validation#0", "validation#1", "validation#5", "test#0"]
    assert flagged(faulty, "label_conflict") == ["train-0#1", "train-2#6"]
    assert [row["duplicate_group"] for row in faulty.rows[:6]] == [0, 1, 2, 3, 4, None]


def test_pairs_say_how_two_copies_are_alike(faulty):
    pairs = pq.read_table(faulty.run.layout.images_table.with_name("pairs.parquet")).to_pylist()
    assert [(pair["kind"], pair["mirrored"], pair["cropped"]) for pair in pairs[:5]] == [
        ("bytes", False, False),
        ("pixels", False, False),
        ("near", True, False),
        ("bytes", False, False),
        ("near", False, True),
    ]
    assert (pairs[4]["first"], pairs[4]["second"]) == ("train-0.parquet#4", "validation.parquet#1")
    assert pairs[0]["similarity"] == 1 > pairs[4]["similarity"] >= 0.9


def test_mean_and_deviation_are_over_all_pixels_of_train(faulty):
    images = [*PLAIN, *(data for data, _ in FAULTS.values()), *COPIES]
    pixels = np.concatenate([decode_rgb(data).reshape(-1, 3) for data in images]) / 255
    assert faulty.result.pixel_mean == pytest.approx(pixels.mean(axis=0), abs=1e-5)
    assert faulty.result.pixel_std == pytest.approx(pixels.std(axis=0), abs=1e-5)


def test_sizes_classes_and_stock_decoders_are_counted(faulty):
    train = faulty.result.splits[0]
    assert (train.width.minimum, train.width.median, train.width.maximum) == (24, 160, 900)
    assert sum(train.aspect.counts) == sum(train.bytes.counts) == sum(size.count for size in train.size_sample) == 47
    assert train.enlarged == faulty.findings["enlarged"].count == 2
    assert train.class_counts == [29, 7, 9, 0]
    assert faulty.findings["classes_absent_from_train"].examples == ("dog",)
    assert faulty.findings["classes_absent"].examples == ("cat",)
    assert faulty.result.stops_tensorflow == faulty.findings["stops_tensorflow"].count == 2


def test_examples_carry_thumbnails_of_their_own_images(faulty):
    red, _ = faulty.result.examples["low_information"]
    thumbnail = Image.open(io.BytesIO(base64.b64decode(red.thumbnail)))
    assert thumbnail.getpixel((5, 5)) == pytest.approx((255, 0, 0), abs=4)
    assert [example.width for example in faulty.result.examples["odd_size"]] == [24, 900]
    assert faulty.result.examples["corrupt"][0].thumbnail is None
    first = faulty.result.duplicates.examples[0]
    assert first.leak and len({member.split for member in first.members if member.thumbnail}) == 2


def test_one_core_gives_the_same_results_and_a_new_threshold_scans_nothing(faulty, faulty_data, tmp_path):
    settings = {"max_image_pixels": 10**6, "image_size": 100}
    again = audited(faulty_data, tmp_path, threads=1, **settings)
    assert (again.rows, again.result) == (faulty.rows, faulty.result)
    scans = {file: file.stat().st_mtime_ns for file in (tmp_path / "stages/scan").iterdir()}
    stricter = audited(faulty_data, tmp_path, thresholds={"tiny": 100}, **settings)
    assert flagged(stricter, "tiny") == ["train-1#10", "train-1#12"]
    assert {file: file.stat().st_mtime_ns for file in (tmp_path / "stages/scan").iterdir()} == scans


def test_what_is_normal_for_a_dataset_is_a_fact_and_no_warning(tmp_path):
    small = [encode(photo(seed, (28, 28)).convert("L"), "PNG") for seed in range(1100)]
    sandal = Image.new("L", (28, 28))
    sandal.paste(photo(0, (20, 4)).convert("L"), (4, 12))
    write_shard(tmp_path / "data/train.parquet", [*small, encode(sandal, "PNG")], row_group_size=300)
    audit = audited(tmp_path / "data", tmp_path / "results")
    assert audit.result.normal_flags == ["grayscale", "tiny"]
    assert all(row["flags"] == ["grayscale", "tiny"] for row in audit.rows[:-1])
    assert flagged(audit, "low_information") == ["train#1100"]
    assert [row["row"] for row in audit.rows] == list(range(1101))
    assert {finding.severity for finding in audit.result.findings} == {"info"}


def test_order_imbalance_and_unlike_splits_are_found(tmp_path):
    write_shard(tmp_path / "data/train.parquet", photos(62), [0] * 30 + [1] * 30 + [2] * 2)
    write_shard(
        tmp_path / "data/test.parquet", [encode(photo(seed, (90, 70)), "PNG") for seed in range(70, 76)], [-1] * 6
    )
    findings = audited(tmp_path / "data", tmp_path / "results").findings
    assert {name for name, finding in findings.items() if finding.severity == "warn"} == {
        *("sorted_by_label", "class_imbalance", "split_sizes_differ", "split_formats_differ")
    }
    assert findings["class_imbalance"].examples == ("cat",)
    assert findings["classes_unused"].examples == ("dog",)


def test_images_in_lists_without_labels_get_their_own_ids(tmp_path):
    write_table(tmp_path / "data/train.parquet", {"images": pa.array([PLAIN[:2], PLAIN[:1]], pa.list_(pa.binary()))})
    audit = audited(tmp_path / "data", tmp_path / "results")
    assert flagged(audit, "exact_duplicate") == ["train#0.0", "train#1.0"]
    assert audit.findings["unlabelled"].severity == "info" and not audit.result.has_labels


def test_a_dataset_with_no_valid_image_is_still_reported(tmp_path):
    write_shard(tmp_path / "data/train.parquet", [data[:900] for data in PLAIN[:3]])
    audit = audited(tmp_path / "data", tmp_path / "results")
    assert audit.result.pixel_mean is None and audit.result.splits[0].width is None
    assert list(audit.findings) == ["empty_split", "corrupt"]


@pytest.mark.parametrize("case", ["duplicates", "bad-rows", "odd-images"])
def test_the_shared_cases_give_their_expected_results(case, shared, tmp_path):
    expected = json.loads((shared / "cases/expected.json").read_text())[case]
    rows = audited(shared / "cases" / case, tmp_path).rows
    flags = Counter(flag for row in rows for flag in row["flags"])
    found = {
        "images": Counter(row["split"] for row in rows),
        "status": Counter(row["status"] for row in rows),
        "flags": {flag: flags[flag] for flag in expected.get("flags", ())},
        "duplicate_groups": len({row["duplicate_group"] for row in rows} - {None}),
    }
    assert all(found[key] == expected[key] for key in expected.keys() - {"what"}), found


def test_the_manual_names_every_flag_and_gives_the_default_thresholds():
    page = (Path(__file__).resolve().parents[2] / "docs/checks.md").read_text()
    assert all(f"`{flag}`" in page for flag in FLAGS)
    for name, value in Thresholds():
        assert f"`{name}: {value:g}`" in page or f"`thresholds.{name}` ({value:g})" in page
