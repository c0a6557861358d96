"""`edits`, `holdout` and `strip_location`."""

import io
import json
import shutil

import numpy as np
import pytest
import xxhash
from annotations.scenes import Scene, write_scenes
from builders import encode, jpegs, picture, write_shard
from convert.converting import convert, dropped, findings, row_numbers, stored
from PIL import Image, PngImagePlugin

from trainready import SettingsError, TrainreadyError
from trainready._findings import Stop
from trainready._pixels.decode import read_header
from trainready._settings.loading import load_settings, parse_assignments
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
        before_job=lambda stage, part: jobs.append(stage),
    )
    train, validation = stored(results), stored(results, "validation")
    assert row_numbers(train) == [2, *range(4, 20), 21, 2]
    assert (train[0]["label"], train[-1]["label"], train[-1]["image"]["bytes"]) == (3, 0, IMAGES[22])
    assert [row["id"] for row in validation] == ["train.parquet#3", "validation.parquet#0", "validation.parquet#3"]
    assert not {"scan", "repair", "audit"} & set(jobs)
    assert (
        findings(edited)["evaluation_edited"]["message"]
        == "Edits changed validation: 1 dropped, 1 moved in, 1 moved out."
    )
    assert list(dropped(results).values()) == ["label_conflict", "edit", "label_conflict", "corrupt", "edit"]


def test_an_edit_that_does_not_fit_is_named_and_nothing_is_published(run, results):
    misfits = {
        "train.parquet#99,drop,,": "no such image",
        "train.parquet#1,relabel,wolf,": "no class has the name 'wolf' (to add it, write new:wolf)",
        "train.parquet#2,move,test,": "no split 'test'",
        f"train.parquet#3,drop,,{xxhash.xxh3_128_hexdigest(IMAGES[4])}": "another picture",
        "train.parquet#22,keep,,": "is corrupt",
        "validation.parquet,drop,,": "names 4 images",
        "./train.parquet#4,keep,,": "contradicts line 2",
    }
    fitting = f"train.parquet#4,drop,,{xxhash.xxh3_128_hexdigest(IMAGES[4])}"
    with pytest.raises(Stop) as stop:
        run(fitting, *misfits, header="id,action,value,content_hash")
    [finding] = stop.value.findings
    assert all(words in line for words, line in zip(misfits.values(), finding.examples, strict=True))
    assert "line 3, drop train.parquet#99" in finding.message and not (results / "clean").exists()


def test_an_edit_may_name_its_image_class_and_split_in_any_way_that_has_one_meaning(tmp_path):
    names = [f"{split}/{kind}/{n}.jpg" for split in ("train", "val") for kind in ("ant", "Bee") for n in (0, 1, 2)]
    names += ["train/ant/café.jpg", "train/ant/only.jpg", "train/ant/x.jpg"]
    for name, image in zip(names, IMAGES, strict=False):
        (tmp_path / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "data" / name).write_bytes(image)
    lines = [
        "train/ant/0.jpg,relabel,bee",
        "train\\Bee\\0.jpg,move,VAL",
        f"{tmp_path}/data/val/ant/1.jpg,move,Train",
        "data/train/ant/cafe\u0301.jpg,drop,",
        "only.jpg,relabel,new: Wasp",
        "x.jpg#0,relabel,wasp",
    ]
    (tmp_path / "edits.csv").write_text("\n".join(["id,action,value", *lines]))
    run = convert(tmp_path / "data", tmp_path / "results", edits=str(tmp_path / "edits.csv"))
    classes = json.loads((run.layout.clean / "manifest.json").read_bytes())["classes"]
    train = {row["id"].removesuffix(".jpg#0"): classes[row["label"]] for row in stored(tmp_path / "results")}
    assert classes[2:] == ["Wasp"] and train == {
        "train/ant/0": "Bee",
        "train/ant/1": "ant",
        "train/ant/2": "ant",
        "train/Bee/1": "Bee",
        "train/Bee/2": "Bee",
        "val/ant/1": "ant",
        "train/ant/only": "Wasp",
        "train/ant/x": "Wasp",
    }
    assert "train/Bee/0.jpg#0" in [row["id"] for row in stored(tmp_path / "results", "validation")]

    (tmp_path / "edits.csv").write_text("id,action,value\nant/1.jpg,drop,")
    with pytest.raises(Stop, match="names 2 images"):
        convert(tmp_path / "data", tmp_path / "results", edits=str(tmp_path / "edits.csv"))


def test_an_edit_with_no_hash_stays_with_the_picture_that_it_first_met(tmp_path):
    (tmp_path / "edits.csv").write_text("id,action,value\ntrain.parquet#1,drop,\n")
    write_shard(tmp_path / "data/train.parquet", IMAGES[:3])
    convert(tmp_path / "data", tmp_path / "results", edits=str(tmp_path / "edits.csv"))
    assert row_numbers(stored(tmp_path / "results")) == [0, 2]
    write_shard(tmp_path / "data/train.parquet", IMAGES[1:4])
    with pytest.raises(Stop, match="#1: another picture"):
        convert(tmp_path / "data", tmp_path / "results", edits=str(tmp_path / "edits.csv"))


def test_edits_that_change_during_a_run_are_not_stored_under_the_old_key(run, results, tmp_path):
    def change(stage, part):
        (tmp_path / "edits.csv").write_text("id,action,value\ntrain.parquet#2,drop,")

    with pytest.raises(TrainreadyError, match="changed"):
        run("train.parquet#1,drop,", before_job=change)
    run("train.parquet#1,drop,")
    assert row_numbers(stored(results))[:2] == [2, 3]


def test_copies_with_different_labels_leave_until_an_edit_settles_them(run, results):
    finding = findings(run(drop="exact_duplicate", keep="label_conflict"))["kept_label_arbitrary"]
    assert (finding["severity"], finding["examples"]) == ("warn", ["train.parquet#0", "train.parquet#20"])
    assert "kept_label_arbitrary" not in findings(run("train.parquet#20,relabel,ant"))
    assert row_numbers(stored(results)) == list(range(20))
    run("train.parquet#0,drop,")
    assert row_numbers(stored(results)) == list(range(1, 21))


def test_class_map_merges_and_removes_classes_in_every_split(run, results):
    mapped = run("train.parquet#2,relabel,dog", class_map={"ant": "insect", "bee": "insect", "cat": None})
    assert mapped.result("select", SelectResult).classes[:2] == ["insect", "dog"]
    labels = dict(zip(row_numbers(stored(results)), (row["label"] for row in stored(results)), strict=True))
    # Rows 0 and 20 no longer conflict, so one of them stays.
    assert labels == {row: int(row % 4 == 3) for row in range(20) if row % 4 != 2} | {2: 1}
    assert dropped(results)["train.parquet#6"] == dropped(results)["validation.parquet#2"] == "class_map"


def test_holdout_cuts_a_split_that_shares_no_picture_with_another(run, results):
    splits = run(holdout={"test": 0.4}, keep="leak,label_conflict").result("select", SelectResult).splits
    train, test = row_numbers(stored(results)), row_numbers(stored(results, "test"))
    assert sorted(train + test) == list(range(22)) and 21 in train and (0 in train) == (20 in train)
    assert splits["train"].moved_out == splits["test"].kept == len(test) >= 8
    assert (
        len(stored(results, "validation")) == 4 and "path: test/*.parquet" in (results / "clean/README.md").read_text()
    )
    with pytest.raises(SettingsError, match="has the split validation already"):
        run(holdout={"val": 0.1})


@pytest.mark.parametrize("text", ["0.1", "{test: 10}", "{a: 0.5, b: 0.5}", "{../x: 0.1}", "{train: 0.1}", "{test: 0}"])
def test_a_holdout_that_cannot_work_is_refused(text):
    assert load_settings(parse_assignments(["holdout={test: 0.2}"])).holdout == {"test": 0.2}
    with pytest.raises(SettingsError, match="holdout"):
        load_settings(parse_assignments([f"holdout={text}"]))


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
    write_shard(tmp_path / "data/train.parquet", [located("JPEG"), IMAGES[1], located("WEBP")], labels=[0] * 3)
    run = convert(tmp_path / "data", tmp_path / "results")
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
    convert(tmp_path / "data", tmp_path / "results")
    data = stored(tmp_path / "results")[0]["image"]["bytes"]
    assert b"59,20N" not in data and not Image.open(io.BytesIO(data)).text


@pytest.mark.parametrize("column", ["Content Hash", "content-hash", "contentHash"])
def test_a_hash_guards_its_edit_however_the_column_is_spelled(run, column):
    with pytest.raises(Stop, match="another picture"):
        run(f"train.parquet#3,drop,,{xxhash.xxh3_128_hexdigest(IMAGES[4])}", header=f"id,action,value,{column}")


def test_the_clean_manifest_names_the_annotations(tmp_path):
    data = write_scenes(tmp_path / "data", [Scene()], objects=[{"bbox": [Scene().box()]}])
    convert(data, tmp_path / "results", box_format="xywh")
    assert json.loads((tmp_path / "results/clean/manifest.json").read_bytes())["annotations"]["kinds"] == ["boxes"]
