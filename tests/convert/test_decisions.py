"""`edits`, `holdout` and `strip_location`."""

import csv
import io
import json
import shutil

import numpy as np
import pytest
import xxhash
from annotations.scenes import Scene, write_scenes
from builders import encode, jpegs, picture, write_shard
from convert.converting import convert, findings, row_numbers, stored
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, PngImagePlugin

from trainready import SettingsError
from trainready._pixels.decode import read_header
from trainready._settings.loading import load_settings, parse_assignments
from trainready._stages.convert.holdout import hold_out
from trainready._stages.convert.location import without_location
from trainready._stages.convert.result import SelectResult

IMAGES = jpegs(24)
TRAIN = [*IMAGES[:20], IMAGES[0], IMAGES[20], b"broken"]
"""Row 20 copies row 0 under another label, and row 21 is also in validation."""


def write_source(folder, train=TRAIN):
    write_shard(folder / "train.parquet", train, [row % 4 for row in range(20)] + [1, 0, 0])
    write_shard(folder / "validation.parquet", IMAGES[20:])
    return folder


@pytest.fixture(scope="module")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    convert(write_source(folder / "data"), folder / "results", "audit", "repair")
    return folder


@pytest.fixture
def results(audited, tmp_path):
    return shutil.copytree(audited / "results", tmp_path / "results")


@pytest.fixture
def run(audited, results, tmp_path):
    def run(*lines, header="id,action,value", data=audited / "data", **settings):
        (tmp_path / "edits.csv").write_text("\n".join([header, *lines]))
        return convert(data, results, edits=str(tmp_path / "edits.csv"), **settings)

    return run


def test_clean_holds_exactly_the_edits_and_nothing_is_decoded_again(run, results):
    jobs = []
    edited = run(
        "train.parquet#1,drop,",
        "train.parquet#2,relabel,dog",
        "train.parquet#3,move,validation",
        "train.parquet#21,keep,",
        "validation.parquet#1,drop,",
        "validation.parquet#2,move,train",
        "validation.parquet#2,relabel,ant",
        drop="leak",
        before_job=lambda stage, part: jobs.append(stage),
    )
    train, validation = stored(results), stored(results, "validation")
    assert row_numbers(train) == [0, 2, *range(4, 22), 2]
    assert (train[1]["label"], train[-1]["label"], train[-1]["image"]["bytes"]) == (3, 0, IMAGES[22])
    assert [row["id"] for row in validation] == ["train.parquet#3", "validation.parquet#0", "validation.parquet#3"]
    assert not {"scan", "repair", "audit"} & set(jobs)
    assert (
        findings(edited)["evaluation_edited"]["message"]
        == "Edits changed validation: 1 dropped, 1 moved in, 1 moved out."
    )
    with open(results / "dropped.csv", encoding="utf-8-sig") as file:
        assert [row["reason"] for row in csv.DictReader(file)] == ["edit", "corrupt", "edit"]


def test_an_edit_that_does_not_fit_is_named_and_changes_nothing(run, results):
    misfits = {
        "train.parquet#99,drop,,": "no such image",
        "train.parquet#1,relabel,wolf,": "no class has the name 'wolf'",
        "train.parquet#2,move,test,": "no split 'test'",
        f"train.parquet#3,drop,,{xxhash.xxh3_128_hexdigest(IMAGES[4])}": "another picture",
        "train.parquet#22,keep,,": "is corrupt",
    }
    fitting = f"train.parquet#4,drop,,{xxhash.xxh3_128_hexdigest(IMAGES[4])}"
    finding = findings(run(*misfits, fitting, header="id,action,value,content_hash"))["edits_not_applied"]
    assert finding["severity"] == "warn"
    assert all(words in line for words, line in zip(misfits.values(), finding["examples"], strict=True))
    assert row_numbers(stored(results)) == [row for row in range(22) if row != 4] and stored(results)[1]["label"] == 1


def test_an_edit_with_no_hash_stays_with_the_picture_that_it_first_met(tmp_path):
    (tmp_path / "edits.csv").write_text("id,action,value\ntrain.parquet#1,drop,\n")
    for images, kept in ((IMAGES[:3], [0, 2]), (IMAGES[1:4], [0, 1, 2])):
        write_shard(tmp_path / "data/train.parquet", images)
        run = convert(tmp_path / "data", tmp_path / "results", edits=str(tmp_path / "edits.csv"))
        assert row_numbers(stored(tmp_path / "results")) == kept
    assert "train.parquet#1: another picture" in findings(run)["edits_not_applied"]["message"]


def test_thinning_copies_with_different_labels_warns_until_an_edit_settles_them(run, results):
    finding = findings(run(drop="exact_duplicate"))["kept_label_arbitrary"]
    assert (finding["severity"], finding["examples"]) == ("warn", ["train.parquet#0", "train.parquet#20"])
    assert "arbitrary" in finding["message"] and "drop: [label_conflict]" in finding["remedy"]
    assert "kept_label_arbitrary" not in findings(
        run("train.parquet#20,relabel,ant", drop="exact_duplicate,label_conflict")
    )
    assert row_numbers(stored(results)) == [*range(20), 21]
    run("train.parquet#0,drop,", drop="exact_duplicate,label_conflict")
    assert row_numbers(stored(results)) == list(range(1, 22))


def test_holdout_cuts_a_split_that_shares_no_picture_with_another(run, results):
    splits = run(holdout={"test": 0.4}).result("select", SelectResult).splits
    train, test = row_numbers(stored(results)), row_numbers(stored(results, "test"))
    assert sorted(train + test) == list(range(22)) and 21 in train and (0 in train) == (20 in train)
    assert splits["train"].moved_out == splits["test"].kept == len(test) >= 8
    assert (
        len(stored(results, "validation")) == 4 and "path: test/*.parquet" in (results / "clean/README.md").read_text()
    )
    with pytest.raises(SettingsError, match="has the split val already"):
        run(holdout={"val": 0.1})


@pytest.mark.parametrize("text", ["0.1", "{test: 10}", "{a: 0.5, b: 0.5}", "{../x: 0.1}", "{train: 0.1}", "{test: 0}"])
def test_a_holdout_that_cannot_work_is_refused(text):
    assert load_settings(parse_assignments(["holdout={test: 0.2}"])).holdout == {"test": 0.2}
    with pytest.raises(SettingsError, match="holdout"):
        load_settings(parse_assignments([f"holdout={text}"]))


def held_out(rows, seed, shares):
    rng = np.random.default_rng(0)
    labels, contents = rng.integers(-1, 7, 2000), rng.integers(0, 2**63, 2000).astype(np.uint64)
    groups = np.where(rng.random(2000) < 0.2, rng.integers(0, 20, 2000) * 8 + labels + 1, -1)
    labels, groups, contents = labels[:rows], groups[:rows], contents[:rows]
    return labels, groups, hold_out(shares, seed, list("abcdefg"), labels, groups, contents, np.ones(rows, bool))


@given(seed=st.integers(0, 2**40), rows=st.integers(300, 1950), share=st.floats(0.02, 0.45))
def test_holdout_is_stratified_keeps_groups_whole_and_moves_few_images_when_some_are_added(seed, rows, share):
    shares = {"test": share, "validation": 0.1}
    labels, groups, takers = held_out(rows, seed, shares)
    for number, each in enumerate(shares.values()):
        assert all(abs((takers[labels == n] == number).sum() - each * (labels == n).sum()) < 1 for n in range(-1, 7))
    assert all(len(set(takers[groups == group])) == 1 for group in set(groups) - {-1})
    assert (held_out(rows + 10, seed, shares)[2][:rows] != takers).sum() <= 30
    assert (held_out(rows, seed + 1, shares)[2] != takers).sum() > rows * 0.1


def located(format, **options):
    exif = Image.Exif()
    exif[0x010F], exif[0xA431] = "A maker", "Serial 7"
    exif.get_ifd(0x8825).update({1: "N", 2: (59.0, 20.0, 57.0), 3: "E", 4: (18.0, 4.0, 13.0), 28: b"Stockholm"})
    return encode(picture(0), format, exif=exif, **options)


XMP = '<x:xmpmeta><rdf:Description a:b="c" exif:GPSLatitude="59,20N"><exif:GPSLongitude>18,4E</exif:GPSLongitude>'


def png_with_xmp():
    text = PngImagePlugin.PngInfo()
    text.add_itxt("XML:com.adobe.xmp", XMP)
    return located("PNG", pnginfo=text)


@pytest.mark.parametrize(
    "data",
    [located("JPEG", xmp=XMP.encode()), png_with_xmp(), located("MPO", save_all=True, append_images=[picture(1)])],
    ids=["JPEG", "PNG", "MPO"],
)
def test_the_location_goes_and_the_pixels_and_other_tags_stay(data):
    stripped = without_location(data)
    before, after = Image.open(io.BytesIO(data)), Image.open(io.BytesIO(stripped))
    assert read_header(data).gps and not read_header(stripped).gps and not read_header(stripped).bad_exif
    assert dict(after.getexif()) == {0x010F: "A maker", 0xA431: "Serial 7"}
    assert not any(word in stripped for word in (b"Stockholm", b"59,20N", b"18,4E", b"\0\0\0\x3b\0\0\0\x01"))
    assert np.array_equal(before, after) and stripped[-300:] == data[-300:]


def test_strip_location_changes_only_the_images_that_have_one_and_stores_no_copy(tmp_path):
    write_shard(tmp_path / "data/train.parquet", [located("JPEG"), IMAGES[1], located("WEBP")])
    run = convert(tmp_path / "data", tmp_path / "results", strip_location=True)
    images = [row["image"]["bytes"] for row in stored(tmp_path / "results")]
    assert images[:2] == [without_location(located("JPEG")), IMAGES[1]] and b"Stockholm" not in b"".join(images)
    train = run.result("select", SelectResult).splits["train"]
    assert (train.stripped, train.repaired, train.unchanged) == (1, 1, 1)
    assert [path.read_bytes() for path in tmp_path.glob("results/stages/repair/*.images")] == [images[2]]


@pytest.mark.parametrize("is_compressed", [False, True])
def test_a_location_that_editing_leaves_behind_goes_by_re_encoding(tmp_path, is_compressed):
    text = PngImagePlugin.PngInfo()
    text.add_itxt("xmp", XMP, zip=is_compressed)
    write_shard(tmp_path / "data/train.parquet", [encode(picture(0), "PNG", pnginfo=text)])
    convert(tmp_path / "data", tmp_path / "results", strip_location=True)
    data = stored(tmp_path / "results")[0]["image"]["bytes"]
    assert b"59,20N" not in data and not Image.open(io.BytesIO(data)).text


@pytest.mark.parametrize("column", ["Content Hash", "content-hash", "contentHash"])
def test_a_hash_guards_its_edit_however_the_column_is_spelled(run, column):
    edited = run(f"train.parquet#3,drop,,{xxhash.xxh3_128_hexdigest(IMAGES[4])}", header=f"id,action,value,{column}")
    assert "another picture" in findings(edited)["edits_not_applied"]["message"]


def test_the_clean_manifest_names_the_annotations(tmp_path):
    convert(write_scenes(tmp_path / "data", [Scene()], objects=[{"bbox": [Scene().box()]}]), tmp_path / "results")
    assert json.loads((tmp_path / "results/clean/manifest.json").read_bytes())["annotations"]["kinds"] == ["boxes"]
