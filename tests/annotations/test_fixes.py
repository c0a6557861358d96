"""What the repaired copy holds of a source's annotations, and what it says of that."""

import csv
import json

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from annotations.scenes import pictures, pixels
from builders import encode, write_table
from convert.converting import convert, stored
from PIL import Image

from trainready import SettingsError
from trainready._stages.annotations.result import annotations_in_copy, annotations_of
from trainready.torchdata import ParquetImageDataset

GOOD = [4.0, 4, 20, 10]
OBJECTS = [
    {"bbox": [GOOD, [80, 50, 30, 30], [9, 9, 0, 0], GOOD], "category": [0, 1, 0, 0]},
    {"bbox": [GOOD, [60, 40, -9, 9]], "category": [0, 1]},
    None,
    {"bbox": [], "category": []},
    *[{"bbox": [GOOD, [50, 30, 9, 9]], "category": [1, 2]}] * 6,
]


def photos(count, seed=0):
    noise = np.random.default_rng(seed).integers(0, 256, (count, 8, 12, 3), np.uint8)
    return pictures([encode(Image.fromarray(each).resize((96, 64)), "PNG") for each in noise])


def lines(path):
    with open(path, encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def by_id(results, split="train"):
    return {int(row["id"].rpartition("#")[2]): row for row in stored(results, split)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("boxes") / "data"
    label = {"feature": {"names": ["cat", "dog", "eel"], "_type": "ClassLabel"}, "_type": "List"}
    box = {"feature": {"dtype": "float64", "_type": "Value"}, "length": 4, "_type": "List"}
    features = {"objects": {"bbox": {"feature": box, "_type": "List"}, "category": label}}
    for seed, (split, objects) in enumerate({"train": OBJECTS, "test": OBJECTS[:3]}.items()):
        scores = [each and [place / 10 for place in range(len(each["bbox"]))] for each in objects]
        columns = {"image": photos(len(objects), seed), "objects": objects, "scores": scores}
        table = pa.table(columns | {"mean_colour": [[1, 2, 3, 4]] * len(objects)})
        folder.mkdir(exist_ok=True)
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        pq.write_table(table.replace_schema_metadata(metadata), folder / f"{split}.parquet")
    return folder


def test_boxes_are_fixed_in_every_split_and_only_train_loses_images(data, tmp_path):
    run = convert(data, tmp_path, box_format="xywh")
    train, test = by_id(tmp_path), by_id(tmp_path, "test")
    assert sorted(train) == [0, *range(3, 10)] and train[3]["objects"] == {"bbox": [], "category": []}
    assert train[0]["objects"] == test[0]["objects"] == {"bbox": [GOOD, [80, 50, 16, 14]], "category": [0, 1]}
    assert (train[0]["scores"], train[0]["mean_colour"]) == ([0, 0.1], [1, 2, 3, 4])
    assert (test[1]["objects"], test[2]["objects"]) == ({"bbox": [GOOD], "category": [0]}, None)
    assert [line["reason"] for line in lines(tmp_path / "dropped.csv")] == ["broken_annotation", "unannotated"]
    clipped = "[80, 50, 30, 30]", "[80, 50, 16, 14]"
    assert [list(line.values()) for line in lines(tmp_path / "fixed_annotations.csv")[:4]] == [
        ["train.parquet#0", "train", "1", "clipped", "box partly outside the image", "dog", "dog", *clipped],
        ["train.parquet#0", "train", "2", "removed", "box with no area", "cat", "", "[9, 9, 0, 0]", ""],
        ["train.parquet#0", "train", "3", "removed", "box drawn twice", "cat", "", "[4, 4, 20, 10]", ""],
        ["train.parquet#1", "", "1", "removed", "box inverted", "dog", "", "[60, 40, -9, 9]", ""],
    ]
    copy = annotations_in_copy(run)
    assert copy.boxes_by_class == {"train": [1, 7, 6], "test": [2, 1, 0]}
    left = {finding.id: finding.examples for finding in copy.remaining}
    assert left == {
        "broken_annotation": ("test.parquet#1",),
        "unannotated": ("test.parquet#2",),
        "box_classes_rare": ("cat",),
    }

    # A loader on the source serves what one on the copy does, and neither serves an unknown as background.
    for split, count in (("train", 8), ("test", 2)):
        served = [
            ParquetImageDataset(each, split, annotations=True, box_format="xywh") for each in (data, tmp_path / "clean")
        ]
        source, clean = (sorted(target["boxes"].tolist() for _, target in each) for each in served)
        assert source == clean and len(source) == count


def test_class_map_and_edits_reach_the_copy_and_save_images_for_train(data, tmp_path):
    edits = [
        "id,action,value,box",
        "train.parquet#1,move_box,51 40 9 9,1",
        "train.parquet#2,add_box,new:fox,10 10 30 20",
        "train.parquet#4,relabel_box,fox,4 4 20 10",
        "train.parquet#5,remove_box,,0",
    ]
    (tmp_path / "edits.csv").write_text("\n".join(edits))
    options = {"box_format": "xywh", "class_map": {"cat": "pet", "dog": "pet", "eel": None}, "resize": 32}
    results = convert(data, tmp_path / "results", edits=str(tmp_path / "edits.csv"), **options).layout.root
    train = {row: each["objects"] for row, each in by_id(results).items()}
    assert train[1] == {"bbox": [[2, 2, 10, 5], [25.5, 20, 4.5, 4.5]], "category": [0, 0]}
    assert train[2] == {"bbox": [[5, 5, 15, 10]], "category": [1]}
    assert [train[row]["category"] for row in (4, 5, 6)] == [[1], [], [0]]
    opened = datasets.load_dataset(str(results / "clean"), cache_dir=str(tmp_path / "cache"))["train"]
    assert opened.features["objects"]["category"].feature.names == ["pet", "fox"]
    changes = {line["change"] for line in lines(results / "fixed_annotations.csv") if line["reason"].endswith("edit")}
    assert changes == {"moved", "added", "relabelled", "removed"}

    # The file that an earlier run wrote must not stand in for one with another edit.
    (tmp_path / "edits.csv").write_text("\n".join(edits).replace("51 40 9 9", "52 40 9 9"))
    convert(data, results, edits=str(tmp_path / "edits.csv"), **options)
    assert by_id(results)[1]["objects"]["bbox"][1][0] == 26
    with pytest.raises(SettingsError, match="no class is called 'cow'"):
        convert(data, results, box_format="xywh", class_map={"cow": None})


def test_class_map_merges_and_removes_tags(tmp_path):
    tags = [["sea", "sky"], ["lake", "sea"], ["sky"], None]
    write_table(tmp_path / "data/train.parquet", {"image": photos(4), "tags": tags})
    class_map = {"sea": "water", "lake": "water", "sky": None}
    results = convert(tmp_path / "data", tmp_path / "results", class_map=class_map).layout.root
    assert [row["tags"] for row in stored(results)] == [["water"], ["water"], [], None]
    for folder, options in ((results / "clean", {}), (tmp_path / "data", {"class_map": class_map})):
        served = ParquetImageDataset(folder, annotations=True, **options)
        assert [target["tags"].tolist() for _, target in served] == [[0], [0], [], []]


def test_masks_get_one_form_and_their_photos_size(tmp_path):
    masks = np.zeros((6, 64, 96, 3), np.uint8)
    masks[:, :20], masks[::2, 40:, :, 1] = 255, 255
    encoded = [encode(Image.fromarray(each), "PNG") for each in (*masks[:3], masks[3, ::2, ::2, 0], masks[4, :, :50])]
    write_table(tmp_path / "data/train.parquet", {"image": photos(6), "mask": pictures([*encoded, None])})
    run = convert(tmp_path / "data", tmp_path / "results")
    assert annotations_of(run).splits["train"].masks_by_value == {0: 5, 0x00FF00: 3, 0xFFFFFF: 5}
    rows = by_id(run.layout.root)
    assert sorted(rows) == [0, 1, 2, 3] and np.array_equal(pixels(rows[3]["mask"]["bytes"]), masks[3])
    [change] = lines(run.layout.root / "fixed_annotations.csv")
    assert (change["change"], change["before"], change["after"]) == ("rescaled", "48 by 32 px", "96 by 64 px")
    for folder in (tmp_path / "data", run.layout.clean):
        corners = [int(target["mask"][0, 0]) for _, target in ParquetImageDataset(folder, annotations=True)]
        assert corners == [0xFFFFFF] * 4


def test_blood_cells_keeps_the_good_boxes_of_the_images_that_have_a_point_for_a_box(shared, tmp_path):
    results = convert(shared / "data/blood-cells", tmp_path).layout.root
    rows = {row["id"][-11:-6]: row for split in ("train", "validation", "test") for row in stored(results, split)}
    for name in ("00338", "00343"):
        given = next((shared / "data/blood-cells").rglob(f"*{name}.xml")).read_text().count("<object>")
        assert len(rows[name]["objects"]["bbox"]) == given - 1
    reasons = [line["reason"] for line in lines(results / "fixed_annotations.csv")]
    assert (reasons.count("box drawn twice"), reasons.count("box with no area")) == (7, 2)
