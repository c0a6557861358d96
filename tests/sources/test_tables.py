"""Tables and lists beside loose images, and splits from a column."""

import json
import re

import pyarrow as pa
import pytest
from builders import jpegs, write_table
from trees import MASK, read, tree

from trainready import DataError
from trainready._settings.source import SourceSettings
from trainready._sources.opening import open_dataset
from trainready._sources.parts import split_into_parts
from trainready._sources.reader import carried_columns, carried_stamp, fetch, read_samples, stream_sample
from trainready._sources.rows.index import RowIndex
from trainready._sources.stored import dump, load

ROWS = [("007", "ant"), ("010", "bee"), ("120", "ant")]


def lines(template, head=""):
    return head + "".join(template.format(*row) for row in ROWS)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("labels.csv", lines("{},{}\n", "id,breed\n")),
        ("labels.csv", lines("{}.JPG;{}\r\n", "\ufeffFile;LABEL\r\n")),
        ("labels.csv", lines("{};{};\n;;\n\n", "sep=;\nMy insects;;\n;;\nFile;Label;\n")),
        (
            "labels.csv",
            lines('"{}", "{}"\n', 'Insects, by me, 2024, v2\n\n"id", "label"\n').replace(", by me, 2024, v2", ""),
        ),
        ("labels.csv", lines("{1},C:\\data\\images\\{0}.jpg\n")),
        ("labels.csv", ",id,label\n0,7,ant\n1,10,bee\n2,120,ant\n"),
        ("labels.tsv", lines("/content/drive/pictures/{}.png\t{}\n", "path\tclass\n")),
        ("images/metadata.jsonl", lines('{{"file_name": "{}.jpg", "label": "{}"}}\n')),
        ("gt.txt", lines("images/{}.jpg   {}\n", "# file class\n")),
        ("gt.json", json.dumps({f"{stem}.jpg": label for stem, label in ROWS})),
        ("gt.json", json.dumps({"ant": ["007", "120"], "bee": ["010"]})),
        ("gt.json", json.dumps({"version": 1, "data": [{"image": f"{s}.jpg", "category": c} for s, c in ROWS]})),
        ("_classes.csv", "filename, ant, bee\n007.jpg, 1, 0\n010.jpg, 0, 1\n120.jpg, 1, 0\n"),
        ("truth.csv", "image,ant,bee\n007,1.0,0.0\n010,0.0,1.0\n120,1.0,0.0\n"),
    ],
)
def test_a_table_in_any_form_gives_the_same_labels(tmp_path, name, content):
    reading = read(tree(tmp_path, "images/{007,010,120}.jpg", files={name: content}))
    assert (reading.summary, reading.warnings) == ({"train": "ant bee ant"}, [])


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (lines("{},{}\n", "id,label\n").encode("utf-16"), "line 1 is not UTF-8"),
        ("id,label\n007,ant\n010,bee, queen\n120,ant\n", "line 3 .010,bee,queen"),
        ('id,label\n007,ant\n010,"bee\n120,ant\n', "quote in line 3"),
        ("id,label\nx,ant\ny,bee\n", "none of its columns"),
    ],
)
def test_a_table_that_cannot_be_used_is_named_with_its_cause(tmp_path, content, cause):
    reading = read(tree(tmp_path, "images/{007,010,120}.jpg", files={"labels.csv": content}))
    assert (reading.classes, reading.warnings) == ([], ["layout_uncertain"]) and re.search(cause, reading.text)
    assert read(tmp_path, label_table="none").warnings == []
    with pytest.raises(DataError, match=f"labels.csv.*{cause}"):
        read(tmp_path, label_table="labels.csv")


def test_other_columns_are_carried_and_ids_keep_their_zeros(tmp_path):
    table = 'file,label,patient,age,score,note\na,0,007,31,0.5,\nb,2,012,,1,"x, y"\n'
    reading = read(tree(tmp_path, "{a,b}.jpg", files={"train.csv": table}))
    assert reading.classes == ["0", "1", "2"]
    assert reading.carried() == [
        {"patient": "007", "age": 31, "score": 0.5, "note": None},
        {"patient": "012", "age": None, "score": 1.0, "note": "x, y"},
    ]


def test_rows_without_files_and_files_without_rows_are_named(tmp_path):
    table = "path,label\nx/a.jpg,ant\nx/b.jpg,bee\nx/d.jpg,bee\ny/c.jpg,cat\n"
    reading = read(tree(tmp_path, "train/x/{a,b,c,d}.jpg", "test/e.jpg", files={"labels.csv": table}))
    assert reading.summary == {"train": "ant bee - bee", "test": "-"}
    assert {f.id: f.examples for f in reading.findings} == {
        "rows_without_files": ("y/c.jpg",),
        "files_without_rows": ("train/x/c.jpg",),
    }


def test_a_table_that_contradicts_the_folders_is_a_doubt_and_editing_it_renames_no_part(tmp_path):
    tree(tmp_path, "ant/{a,b}.jpg", "bee/c.jpg", files={"labels.csv": "id,label,n\na,ant,1\nb,bee,1\nc,bee,1\n"})
    reading = read(tmp_path)
    assert "ant/b.jpg" in reading.text and "labels.csv" in reading.text
    assert [each.summary["train"] for each in reading.settled()] == ["ant bee bee", "ant ant bee"]
    tree(tmp_path, files={"labels.csv": "id,label,n\na,ant,2\nb,ant,1\nc,bee,1\n"})
    [before], [after] = (split_into_parts(dataset, 1) for dataset in (reading.dataset, open_dataset(tmp_path)))
    assert before.name == after.name and carried_stamp(before) != carried_stamp(after)


def test_an_empty_column_takes_no_labels_away(tmp_path):
    tree(tmp_path, "ant/a.jpg", "bee/b.jpg", files={"notes.csv": "id,label,remark\na,,\nb,,\n"})
    assert read(tmp_path).summary == {"train": "ant bee"}


def test_the_label_table_may_lie_elsewhere(tmp_path):
    tree(
        tmp_path, "data/{a,b}.jpg", files={"data/labels.csv": "id,label\na,x\nb,x\n", "new.csv": "id,label\na,y\nb,z\n"}
    )
    assert read(tmp_path / "data", label_table=str(tmp_path / "new.csv")).summary == {"train": "y z"}


@pytest.mark.parametrize(
    ("table", "expected"),
    [
        ("id,labels\na,rust scab\nb,rust\nc,scab\n", [[0, 1], [0], [1]]),
        ("id,rust,scab\na,1,1\nb,1,0\nc,0,0\n", [[0, 1], [0], []]),
        ("id,label\na,rust\na,scab\nb,scab\nb,rust\nc,scab\n", [[0, 1], [0, 1], [1]]),
    ],
)
def test_several_labels_to_an_image_are_no_classes(tmp_path, table, expected):
    reading = read(tree(tmp_path, "{a,b,c}.jpg", files={"train.csv": table}))
    assert (reading.classes, [row["labels"] for row in reading.carried()]) == ([], expected)
    stored = load(type(reading.dataset), dump(reading.dataset))
    assert json.loads(carried_columns(stored).schema.field("labels").metadata[b"trainready"]) == {
        "classes": ["rust", "scab"]
    }


DOWNLOADS = {
    "birds, joined through numbered files": (
        ["CUB/images/001.Auk/auk_{1,2}.jpg", "CUB/images/002.Jay/jay_{1,2}.jpg"],
        {
            "CUB/images.txt": "1 001.Auk/auk_1.jpg\n2 001.Auk/auk_2.jpg\n3 002.Jay/jay_1.jpg\n4 002.Jay/jay_2.jpg\n",
            "CUB/image_class_labels.txt": "1 1\n2 1\n3 2\n4 2\n",
            "CUB/train_test_split.txt": "1 0\n2 1\n3 1\n4 0\n",
            "CUB/classes.txt": "1 001.Auk\n2 002.Jay\n",
        },
        {"train": "001.Auk 002.Jay", "test": "001.Auk 002.Jay"},
        ["layout_uncertain"],
    ),
    "small images, with boxes in each class": (
        [
            "train/n01/images/n01_{0,1}.JPEG",
            "train/n02/images/n02_0.JPEG",
            "val/images/val_{0,1}.JPEG",
            "test/images/test_0.JPEG",
        ],
        {
            "train/n01/n01_boxes.txt": "n01_0.JPEG\t0\t0\t63\t63\nn01_1.JPEG\t1\t5\t60\t63\n",
            "val/val_annotations.txt": "val_0.JPEG\tn02\t0\t0\t47\t47\nval_1.JPEG\tn01\t0\t9\t47\t40\n",
            "wnids.txt": "n02\nn01\n",
            "words.txt": "n00\tentity\nn01\tgoldfish, Carassius\nn02\tnewt\n",
        },
        {"train": "n01 n01 n02", "validation": "n02 n01", "test": "-"},
        ["unread_files"],
    ),
    "dishes, with each list twice": (
        ["food/images/{apple_pie,waffles}/{1,2}.jpg"],
        {
            "food/meta/train.txt": "apple_pie/1\nwaffles/2\n",
            "food/meta/test.txt": "apple_pie/2\nwaffles/1\n",
            "food/meta/train.json": json.dumps({"apple_pie": ["apple_pie/1"], "waffles": ["waffles/2"]}),
            "food/meta/test.json": json.dumps({"apple_pie": ["apple_pie/2"], "waffles": ["waffles/1"]}),
            "food/meta/classes.txt": "apple_pie\nwaffles\n",
            "food/meta/labels.txt": "Apple pie\nWaffles\n",
            "food/license_agreement.txt": "Do as you please.",
        },
        {"train": "apple_pie waffles", "test": "apple_pie waffles"},
        [],
    ),
    "pets, with three unnamed columns": (
        ["images/{Bengal,pug}_{1,2}.jpg"],
        {
            "annotations/list.txt": "#Image ID SPECIES BREED\n"
            "Bengal_1 1 1 1\nBengal_2 1 1 1\npug_1 2 2 1\npug_2 2 2 1\n",
            "annotations/trainval.txt": "Bengal_1 1 1 1\npug_1 2 2 1\n",
            "annotations/test.txt": "Bengal_2 1 1 1\npug_2 2 2 1\n",
            "annotations/trimaps/{Bengal,pug}_{1,2}.png": MASK,
        },
        {"train": "1 2", "test": "1 2"},
        ["layout_uncertain"],
    ),
    "lesions, in two parts": (
        ["HAM_images_part_1/ISIC_{01,02}.jpg", "HAM_images_part_2/ISIC_03.jpg"],
        {
            "HAM_metadata.csv": "lesion_id,image_id,dx,dx_type,age\nH_1,ISIC_01,nv,histo,80.0\n"
            "H_1,ISIC_02,nv,histo,80.0\nH_2,ISIC_03,mel,exam,\n"
        },
        {"train": "nv nv mel"},
        [],
    ),
    "signs, with icons": (
        ["Train/{0,2,10}/a.png", "Test/{00,01}.png", "Meta/{0,2}.png"],
        {
            "Train.csv": "Width,ClassId,Path\n27,0,Train/0/a.png\n28,2,Train/2/a.png\n29,10,Train/10/a.png\n",
            "Test.csv": "Width,ClassId,Path\n53,10,Test/00.png\n42,0,Test/01.png\n",
            "Meta.csv": "Path,ClassId,ShapeId\nMeta/0.png,0,1\nMeta/2.png,2,1\n",
        },
        {"train": "0 2 10", "test": "10 0"},
        [],
    ),
    "signs, with a table in each class": (
        ["GTSRB/Training/{00000,00001}/00000_00000.ppm", "GTSRB/Final_Test/Images/00000.ppm"],
        {
            "GTSRB/Training/00000/GT-00000.csv": "Filename;Width;ClassId\n00000_00000.ppm;29;0\n",
            "GTSRB/Training/00001/GT-00001.csv": "Filename;Width;ClassId\n00000_00000.ppm;30;1\n",
            "GT-final_test.csv": "Filename;Width;ClassId\n00000.ppm;53;1\n",
        },
        {"train": "0 1", "test": "1"},
        [],
    ),
    "faces, with a count above the header": (
        ["img_align_celeba/00000{1,2,3}.jpg"],
        {
            "list_attr_celeba.txt": "3\nBald Male Smiling Young \n"
            "000001.jpg -1  1  1 -1\n000002.jpg -1 -1  1  1\n000003.jpg  1  1 -1  1\n",
            "list_eval_partition.txt": "000001.jpg 0\n000002.jpg 1\n000003.jpg 2\n",
        },
        {"train": "-", "validation": "-", "test": "-"},
        ["layout_uncertain"],
    ),
    "a competition, with ids named in JSON": (
        ["train_images/{11,12}.jpg", "test_images/13.jpg"],
        {
            "train.csv": "image_id,label\n11.jpg,1\n12.jpg,0\n",
            "sample_submission.csv": "image_id,label\n13.jpg,0\n",
            "label_num_to_disease_map.json": '{"0": "Mosaic", "1": "Blight"}',
        },
        {"train": "Blight Mosaic", "test": "-"},
        [],
    ),
    "a competition, with the same numbers in each split": (
        ["{train,test}/{0,1,2}.jpg"],
        {"trainLabels.csv": "id,label\n0,2\n1,0\n2,1\n", "sampleSubmission.csv": "id,label\n0,0\n1,0\n2,0\n"},
        {"train": "2 0 1", "test": "- - -"},
        [],
    ),
    "a competition, in one pool": (
        ["images/{a,b,c}.jpg"],
        {"train.csv": "id,label\na,x\nb,y\n", "sample_submission.csv": "id,label\nc,x\n"},
        {"train": "x y", "test": "-"},
        [],
    ),
    "lists with labels and a list of classes": (
        ["pool/{a b,c d,e f}.jpg"],
        {"train.txt": "a b.jpg 1\nc d.jpg 0\n", "val.txt": "e f.jpg 1\n", "classes.txt": "wasp\nbee\n"},
        {"train": "bee wasp", "validation": "bee"},
        [],
    ),
    "a flag for validation": (
        ["train/{a,b}.jpg"],
        {"labels.csv": "name,label,is_valid\na.jpg,x,False\nb.jpg,y,True\n"},
        {"train": "x", "validation": "y"},
        [],
    ),
    "splits as keys of JSON": (
        ["{ant,bee}/{1,2}.jpg"],
        {
            "split.json": json.dumps(
                {
                    "train": [["ant/1.jpg", 0, "ant"], ["bee/1.jpg", 1, "bee"]],
                    "test": [["ant/2.jpg", 0, "ant"], ["bee/2.jpg", 1, "bee"]],
                }
            )
        },
        {"train": "ant bee", "test": "ant bee"},
        [],
    ),
    "labels in the order of the files, which are not read": (
        ["train/{n01,n02}/a.JPEG", "val/val_{1,2,3}.JPEG"],
        {"devkit/data/validation_ground_truth.txt": "2\n1\n2\n", "devkit/data/meta.mat": "x"},
        {"train": "n01 n02", "validation": "- - -"},
        ["layout_uncertain"],
    ),
    "lists that number their rows": (
        ["train/n01/{a,b}.JPEG", "train/n02/c.JPEG", "val/d.JPEG"],
        {"train_cls.txt": "n01/a 1\nn01/b 2\nn02/c 3\n", "val.txt": "d 1\n"},
        {"train": "n01 n01 n02", "validation": "-"},
        [],
    ),
    "names of classes with spaces": (
        ["images/003430{1,2,3}.jpg"],
        {"variant_train.txt": "0034301 707-320\n0034302 Boeing 717\n", "variant_test.txt": "0034303 707-320\n"},
        {"train": "707-320 Boeing 717", "test": "707-320"},
        [],
    ),
    "a row for each box": (
        ["train/{a,b}.jpg"],
        {"train/_annotations.csv": "filename,class,xmin,ymin\na.jpg,cat,1,2\na.jpg,dog,2,3\nb.jpg,cat,1,2\n"},
        {"train": "- -"},
        [],
    ),
    "a sample solution, which is no data": (
        ["train/{a,b}.jpg", "test/{c,d}.jpg"],
        {"train.csv": "id,label\na,cat\nb,dog\n", "sample_solution.csv": "id,label\nc,cat\nd,cat\n"},
        {"train": "cat dog", "test": "- -"},
        [],
    ),
    "a test table of placeholders": (
        ["train/{a,b}.jpg", "test/{c,d,e,f}{0,1,2,3,4}.jpg"],
        {
            "train.csv": "id,label\na,0\nb,1\n",
            "test.csv": "id,label\n" + "".join(f"{c}{n},0\n" for c in "cdef" for n in range(5)),
        },
        {"train": "0 1", "test": " ".join("-" * 20)},
        ["layout_uncertain"],
    ),
    "a model's predictions beside class folders": (
        ["cat/a.jpg", "dog/b.jpg"],
        {"predictions.csv": "file,label\na.jpg,dog\nb.jpg,dog\n"},
        {"train": "cat dog"},
        [],
    ),
    "names in one table and ids in another": (
        ["train/{a,b}.jpg", "test/{c,d}.jpg"],
        {"train.csv": "id,label\na,cat\nb,dog\n", "test.csv": "id,label\nc,0\nd,1\n"},
        {"train": "cat dog", "test": "- -"},
        ["odd_labels"],
    ),
    "two tables that call their labels otherwise, which are not one-hot": (
        ["train/{a,b}.jpg", "test/{c,d}.jpg"],
        {"train.csv": "id,diagnosis\na,0\nb,1\n", "test.csv": "id,level\nc,0\nd,1\n"},
        {"train": "0 1", "test": "- -"},
        ["layout_uncertain"],
    ),
    "whales, whose label is called id": (
        ["train/{a,b,c,d}.jpg"],
        {"train.csv": "Image,Id\na.jpg,w_1\nb.jpg,w_2\nc.jpg,w_1\nd.jpg,w_2\n"},
        {"train": "w_1 w_2 w_1 w_2"},
        [],
    ),
    "a column of splits in short words": (
        ["images/{a,b}.jpg"],
        {"meta.csv": "id,label,set\na,x,tr\nb,y,te\n"},
        {"train": "x", "test": "y"},
        [],
    ),
    "labels in a manifest, beside one that is bookkeeping": (
        ["images/{a,b}.jpg"],
        {
            "manifest.json": json.dumps([{"file": "a.jpg", "label": "x"}, {"file": "b.jpg", "label": "y"}]),
            "images/manifest.json": '{"version": 1}',
        },
        {"train": "x y"},
        [],
    ),
    "a Hub imagefolder, whose card names the ids": (
        ["data/{train,test}/{a,b}.jpg"],
        {
            "data/{train,test}/metadata.csv": "file_name,label\na.jpg,1\nb.jpg,0\n",
            "README.md": "---\ndataset_info:\n  features:\n  - name: label\n    dtype:\n      class_label:\n"
            "        names: [wasp, bee]\n---\n",
        },
        {"train": "bee wasp", "test": "bee wasp"},
        [],
    ),
    "places, with classes at two depths": (
        ["data_256/a/abbey/1.jpg", "data_256/b/bakery/{shop,yard}/1.jpg", "val_256/val_{1,2}.jpg"],
        {
            "places_train.txt": "/a/abbey/1.jpg 0\n/b/bakery/shop/1.jpg 1\n/b/bakery/yard/1.jpg 2\n",
            "places_val.txt": "val_1.jpg 1\nval_2.jpg 0\n",
            "categories_places.txt": "/a/abbey 0\n/b/bakery/shop 1\n/b/bakery/yard 2\n",
        },
        {"train": "/a/abbey /b/bakery/shop /b/bakery/yard", "validation": "/b/bakery/shop /a/abbey"},
        [],
    ),
    "captions": (
        ["Images/{a,b}.jpg"],
        {"captions.txt": 'image,caption\na.jpg,"A dog, running"\na.jpg,A dog\nb.jpg,A cat\n'},
        {"train": "- -"},
        [],
    ),
}


@pytest.mark.parametrize("name", DOWNLOADS)
def test_downloads_laid_out_as_public_ones_are_read(tmp_path, name):
    photos, files, expected, warnings = DOWNLOADS[name]
    reading = read(tree(tmp_path, *photos, files=files))
    assert (reading.summary, reading.warnings) == (expected, warnings), reading.text
    for doubt in reading.doubts:
        settled = reading.settled(doubt)
        assert settled[0].summary == expected and all(len(each.doubts) < len(reading.doubts) for each in settled)
        assert len({str(each.places) for each in settled}) == len(settled)


def test_rival_lists_are_named_and_splits_chooses_among_them(tmp_path):
    lists = {
        "labels/{train1,test2}.txt": "ant/1.jpg\nbee/1.jpg\n",
        "labels/{test1,train2}.txt": "ant/2.jpg\nbee/2.jpg\n",
    }
    reading = read(tree(tmp_path, "images/{ant,bee}/{1,2}.jpg", files=lists))
    assert reading.places["images/ant/1.jpg"] == ("train", "ant") and reading.warnings == ["layout_uncertain"]
    assert [each.places["images/ant/1.jpg"][0] for each in reading.settled()] == ["train", "test"]
    reading = read(tmp_path, splits={"train": "labels/train2.txt", "test": "labels/test2.txt"})
    assert reading.places["images/ant/1.jpg"] == ("test", "ant") and reading.warnings == []


def test_an_image_in_two_lists_or_in_none_is_named(tmp_path):
    reading = read(tree(tmp_path, "{a,b,c}.jpg", files={"train.txt": "a\nb\n", "test.txt": "a\n"}))
    assert [split for split, _ in reading.places.values()] == ["train", "test", "unlisted"]
    assert {f.id: f.examples for f in reading.findings} == {
        "listed_twice": ("a.jpg",),
        "files_without_rows": ("c.jpg",),
    }


def test_a_column_divides_parquet_files_for_every_reader_of_them(tmp_path):
    images, splits = jpegs(6), ["test", "train", "train", "train", "val", "test"]
    columns = {"image": images, "label": list("abcdef"), "split": splits, "n": range(6)}
    reading = read(
        write_table(tmp_path / "all.parquet", columns, row_group_size=2, compression="none", use_dictionary=False)
    )
    dataset = reading.dataset
    assert reading.summary == {"train": "b c d", "validation": "e", "test": "a f"}
    assert reading.carried("test") == [{"n": 0}, {"n": 5}]
    assert [s.row for part in split_into_parts(dataset, 0.001) for s in read_samples(part)] == [1, 2, 3, 4, 0, 5]
    assert [sample.row for sample in stream_sample(dataset, "test", 9)] == [0, 5]
    assert fetch(dataset, ["all.parquet#5"])["all.parquet#5"].data == images[5]
    rows = RowIndex(dataset, "test", cache=tmp_path / "cache")
    assert ([rows.read(0), rows.read(1)], rows.labels.tolist()) == ([images[0], images[5]], [0, 5])
    assert open_dataset(tmp_path / "all.parquet", SourceSettings(split_column="none")).splits == ["train"]


def flag_table(head, marks):
    rows = (f"{row}.jpg,{'ab'[row % 2]},{mark}\n" for row, mark in enumerate(marks))
    return {"labels.csv": f"file,label,{head}\n{''.join(rows)}"}


@pytest.mark.parametrize(
    ("head", "marks", "train"),
    [("is_valid", "00011", 3), ("is_valid", "11111", 5), ("train", "11100", 3), ("is_train", "10000", 1)],
)
def test_a_flag_column_gives_splits_where_it_can_mean_nothing_else(tmp_path, head, marks, train):
    reading = read(tree(tmp_path, "{0,1,2,3,4}.jpg", files=flag_table(head, marks)))
    assert len(reading.summary["train"].split()) == train and not reading.doubts


@pytest.mark.parametrize(("head", "marks"), [("is_valid", "01111"), ("train", "00100")])
def test_a_flag_that_leaves_little_to_train_on_is_no_sure_split(tmp_path, head, marks):
    flat = read(tree(tmp_path / "flat", "{0,1,2,3,4}.jpg", files=flag_table(head, marks)))
    assert sorted(len(each.summary["train"].split()) for each in flat.settled()) == [1, 5]
    divided = read(tree(tmp_path / "divided", "train/{0,1,2}.jpg", "test/{3,4}.jpg", files=flag_table(head, marks)))
    assert divided.summary == {"train": "a b a", "test": "b a"} and not divided.doubts


def test_a_one_hot_class_called_train_stays_a_class(tmp_path):
    table = "file,bus,car,train\n1.jpg,1,0,0\n2.jpg,0,1,0\n3.jpg,0,0,1\n4.jpg,1,0,0\n"
    reading = read(tree(tmp_path, "train/{1,2,3}.jpg", "valid/4.jpg", files={"labels.csv": table}))
    assert reading.summary == {"train": "bus car train", "validation": "bus"}


def test_a_common_one_hot_class_called_train_is_no_sure_split(tmp_path):
    table = "file,bus,car,train\n1.jpg,1,0,0\n2.jpg,0,1,0\n3.jpg,0,0,1\n4.jpg,0,0,1\n"
    reading = read(tree(tmp_path / "flat", "{1,2,3,4}.jpg", files={"labels.csv": table}))
    assert {"train": "bus car train train"} in [each.summary for each in reading.settled()]
    table = "file,label,test,train\n1.jpg,a,1,0\n2.jpg,b,1,0\n3.jpg,a,0,1\n4.jpg,b,0,1\n"
    reading = read(tree(tmp_path / "splits", "{1,2,3,4}.jpg", files={"labels.csv": table}))
    assert reading.summary == {"train": "a b", "test": "a b"} and not reading.doubts


def test_an_image_in_the_validation_and_the_test_list_is_reported(tmp_path):
    lists = {"train.txt": "1.jpg\n2.jpg\n", "val.txt": "3.jpg\n4.jpg\n", "test.txt": "4.jpg\n5.jpg\n"}
    reading = read(tree(tmp_path, "{1,2,3,4,5}.jpg", files=lists))
    assert reading.places["4.jpg"][0] == "validation" and "validation and test share 1 image: 4.jpg" in reading.text


def test_a_split_column_that_contradicts_the_files_is_doubted(tmp_path):
    for split in ("train", "test"):
        write_table(tmp_path / f"{split}.parquet", {"image": jpegs(2), "split": [split, "val"]})
    assert [each.summary for each in read(tmp_path).settled()] == [
        {"train": "- -", "test": "- -"},
        {"train": "-", "validation": "- -", "test": "-"},
    ]


@pytest.mark.parametrize(
    ("column", "stops", "classes"),
    [
        ({"species": ["ant", "bee"] * 10}, False, [2, 0]),
        ({"artist": ["Goya", "Klee"] * 10}, True, [0, 2]),
        ({"label": [-1, 1] * 10}, False, [2, 2]),
        ({"label": [-1, 0, 1, 1] * 5}, True, [2, 3]),
        ({"label": [f"a photo of {n} ants" for n in range(20)]}, True, [20, 0]),
        ({"class": ["a", "b"] * 10, "category": ["x", "y", "z", "z"] * 5}, True, [2, 3]),
    ],
)
def test_labels_that_can_be_read_in_two_ways_offer_both(tmp_path, column, stops, classes):
    reading = read(write_table(tmp_path / "a.parquet", {"image": jpegs(1) * 20, **column}))
    [finding] = (finding for finding in reading.findings if finding.choices)
    settled = reading.settled(finding)
    assert finding.stops == stops and settled[0].places == reading.places != settled[1].places
    assert [(len(each.classes), each.warnings) for each in settled] == [(count, []) for count in classes]


def test_any_value_can_mean_no_label(tmp_path):
    write_table(tmp_path / "a.parquet", {"image": jpegs(3), "label": pa.array([0, 255, 1], pa.uint8())})
    assert read(tmp_path, missing_label=255).summary == {"train": "0 - 1"}


def test_images_and_tables_that_parquet_leaves_out_are_named(tmp_path):
    tree(tmp_path, "train/{a,b}.jpg", "test/c.jpg", files={"extra.csv": "a,b\n"})
    write_table(tmp_path / "train.parquet", {"path": ["train/a.jpg", "train/b.jpg"], "label": ["x", "y"]})
    assert [(f.id, *f.examples) for f in read(tmp_path).findings] == [
        ("unread_files", "test/c.jpg"),
        ("unread_files", "extra.csv"),
    ]
    assert read(tmp_path, label_table="train.parquet").summary == {"train": "x y", "test": "-"}
