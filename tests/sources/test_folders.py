"""Splits, classes and masks from the folders of loose images."""

import json
import os
import shutil

import pytest
import yaml
from trees import MASK, PHOTO, read, tree

from trainready import DataError
from trainready._sources.reader import carried_columns
from trainready._stages.inspect.inspect import inspect_dataset

BOTH = {"train": "ant bee", "test": "ant bee"}


@pytest.mark.parametrize(
    ("photos", "expected"),
    [
        (["archive/{Training,Testing}/{ant,bee}/1.jpg"], BOTH),
        (["{trainset,TestImages}/{ant,bee}/images/1.jpg"], BOTH),
        (["train_data/{train,test}/{ant,bee}/1.jpg"], BOTH),
        (["training_set/training_set/{ant,bee}/1.jpg", "test_set/test_set/{ant,bee}/1.jpg"], BOTH),
        (["{train,test}_{ant,bee}/1.jpg"], BOTH),
        (["{ant,bee}/{train,test}/images/1.jpg"], BOTH),
        (["{ant,bee}/{train,test}_1.jpg"], BOTH),
        (["{ant,bee}/{1,2}.jpg", "test/{ant,bee}/3.jpg"], BOTH | {"train": "ant ant bee bee"}),
        (["images/{ant,bee}/1.jpg", "images_test/2.jpg"], {"train": "ant bee", "test": "-"}),
        (["train/{ant,bee}/1.jpg", "test/{Ant,bee}/1.jpg"], BOTH),
        (["{.22 LR,9mm}/1.jpg"], {"train": ".22 LR 9mm"}),
        (["{ant,bee,cat}/1.jpg", "test_images/2.jpg"], {"train": "ant bee cat", "test": "-"}),
        (["birds/{ant,bee}/1.jpg", "birds_test/{ant,bee}/2.jpg"], BOTH),
        (["{ant,bee}/{1,2}.jpg", "plots/{loss,roc}.png"], {"train": "ant ant bee bee"}),
        (["{charts,tables}/chart_1.jpg"], {"train": "charts tables"}),
        (["{raw,cooked}/1.jpg"], {"train": "cooked raw"}),
        (["{trainval,test}/{ant,bee}/1.jpg"], BOTH),
        (["{ant,bee}/1.jpg", "test/{ant,bee}/2.jpg"], BOTH),
        (["train_part1/ant/1.jpg", "train_part2/bee/1.jpg", "x/test/{ant,bee}/1.jpg"], BOTH),
        (["{train,test}/{ant,bee}/1.jpg", "Meta/1.png", "banner.png"], BOTH),
        (["train/{ant,bee}/1.jpg", "test/test/1.jpg"], {"train": "ant bee", "test": "-"}),
        (["train/{ant,bee}/1.jpg", "test1/unknown/1.jpg"], {"train": "ant bee", "test": "-"}),
        (["train/{ant,bee}/1.jpg", "test/bee/1.jpg"], {"train": "ant bee", "test": "bee"}),
        (["train/good/1.png", "test/{bent,good}/2.png"], {"train": "good", "test": "bent good"}),
        (["{train,test}{A,B}/1.jpg"], {"train": "A B", "test": "A B"}),
        (["{train,val,dev}/ant/1.jpg"], {"train": "ant", "validation": "ant", "dev": "ant"}),
        (["{train,test_easy,test_hard}/ant/1.jpg"], {"train": "ant", "test_easy": "ant", "test_hard": "ant"}),
        (["{train,unlabeled}/1.jpg"], {"train": "-", "unlabeled": "-"}),
        (["images/{train,val}2017/1.jpg"], {"train": "-", "validation": "-"}),
        (["test_{negative,positive}/1.jpg"], {"train": "test_negative test_positive"}),
        (["{bullet train,bus,car,freight train}/1.jpg"], {"train": "bullet train bus car freight train"}),
        (["{drawings,photos,icons}/1.jpg"], {"train": "drawings icons photos"}),
        (["{with,without}_mask/1.jpg"], {"train": "with_mask without_mask"}),
        (["a/{ant,ape}/1.jpg", "b/{bat,bee}/1.jpg"], {"train": "ant ape bat bee"}),
        (["train/{ant,bee}/clip{1,2}/0.jpg", "test/{ant,bee}/clip3/0.jpg"], BOTH | {"train": "ant ant bee bee"}),
        (["{train,test,a,b,c,d}/{ant,bee}/1.jpg"], dict.fromkeys([*BOTH, *"abcd"], "ant bee")),
        (["batch_1/{ant,bee}/1.jpg", "batch_2/{ant,bee}/1.jpg"], {"train": "ant bee ant bee"}),
        (["images_001/images/1.png", "images_002/images/2.png"], {"train": "- -"}),
        (["img_align_faces/img_align_faces/1.jpg"], {"train": "-"}),
        (["ant/1.jpg", "bee/photo", "cat/a.jpg?w=640"], {"train": "ant bee cat"}),
        (["caf\u00e9/1.jpg", "cafe\u0301/2.jpg", "tea/1.jpg"], {"train": "caf\u00e9 caf\u00e9 tea"}),
    ],
)
def test_folders_are_read_without_doubt(tmp_path, photos, expected):
    reading = read(tree(tmp_path, *photos))
    assert (reading.summary, reading.warnings) == (expected, [])


@pytest.mark.parametrize(
    ("photos", "readings"),
    [
        (["{train,test}/fruit/{fig,kiwi}/1.jpg", "{train,test}/milk/1.jpg"], ["fig kiwi milk", "fruit milk", ""]),
        (["x/ant/clip{1,2}/1.jpg", "x/bee/clip{3,4}/1.jpg"], ["ant bee", "clip1 clip2 clip3 clip4", ""]),
        (["art/{ant,bee,cat}/1.jpg", "real/{ant,bee,cat}/2.jpg"], ["ant bee cat", "art real", ""]),
        (["train/{cat,dog}.{1,2}.jpg", "test1/1.jpg"], ["", "cat dog"]),
        (["{great_dane,pug}_{1,2}.jpg"], ["", "great_dane pug"]),
        (["train/p{1,2}/{0,1}/a.jpg", "test/p{3,4}/{0,1}/a.jpg"], ["0 1", "p1 p2 p3 p4", ""]),
        (["train/p{1,2}/1.jpg", "test/p{3,4}/1.jpg"], ["p1 p2 p3 p4", ""]),
        (["train/{arm,leg}/p1/{ill,well}/1.jpg", "test/{arm,leg}/p2/{ill,well}/1.jpg"], ["arm leg", "ill well", ""]),
        (["part{1,2}/1.jpg"], ["part1 part2", ""]),
    ],
)
def test_each_way_out_of_a_doubt_gives_its_classes_and_keeps_the_splits(tmp_path, photos, readings):
    reading = read(tree(tmp_path, *photos))
    assert (" ".join(reading.classes), reading.warnings) == (readings[0], ["layout_uncertain"])
    settled = reading.settled()
    assert [(" ".join(each.classes), each.warnings) for each in settled] == [(text, []) for text in readings]
    assert all(each.summary.keys() == reading.summary.keys() for each in settled)


def test_a_folder_called_test_among_classes_is_a_split_or_a_class(tmp_path):
    settled = read(tree(tmp_path, "{ant,bee,test}/1.jpg")).settled()
    assert [each.summary for each in settled] == [{"train": "ant bee", "test": "-"}, {"train": "ant bee test"}]


def test_a_layout_that_says_nothing_of_splits_does_not_merge_them(tmp_path):
    assert read(tree(tmp_path, "{train,test}/{ant,bee}/1.jpg"), layout="**/{label}/*").summary == BOTH
    assert read(tmp_path, layout="{label}/*/*").summary == {"train": "test test train train"}


def test_layout_overrides_every_guess_and_names_what_it_leaves_out(tmp_path):
    reading = read(tree(tmp_path, "{val,train}/x/{masks,test}/1.jpg", "stray.jpg"), layout="{split}/*/{label}/*")
    assert reading.summary == {"train": "masks test", "validation": "masks test"}
    assert "stray.jpg" in reading.text


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"layout": "{split}/{class}/*"}, "class} means nothing"),
        ({"layout": "x/y/{label}/*"}, "no image matches.*ant/1.jpg"),
        ({"layout": "{label}/*", "label_column": "a"}, "only one"),
        ({"label_column": "species"}, "label_column: .*no column 'species'"),
        ({"split_column": "fold"}, "split_column: .*no column 'fold'"),
        ({"image_column": "x"}, "image_column"),
        ({"image_root": "/"}, "image_root"),
        ({"exclude": "*.mat"}, "exclude: no file matches"),
        ({"read_as": {"labels": "inner_folders"}}, "no reading 'inner_folders' of the labels. There is folders"),
        ({"subset": "x"}, "no subsets"),
        ({"label_table": "labels.csv"}, "there is no labels.csv"),
        ({"missing_label": "unknown"}, "no image has the label 'unknown'"),
    ],
)
def test_a_setting_that_does_not_apply_is_an_error(tmp_path, settings, message):
    with pytest.raises(DataError, match=message):
        read(tree(tmp_path, "{ant,bee}/1.jpg"), **settings)


@pytest.mark.parametrize(
    ("photos", "subset", "expected"),
    [
        (["raw/{color,grayscale,segmented}/{ant,bee}/1.jpg"], "color", {"train": "ant bee"}),
        (["{bottle,cable}/{train,test}/{ant,bee}/1.jpg"], "cable", BOTH),
        (["{train,test}/{ant,bee}/1.jpg", "v1/{train,test}/ant/2.jpg"], ".", BOTH),
        (["{ant,bee}/1.jpg", "again/{ant,bee}/{1,2}.jpg"], "again", {"train": "ant ant bee bee"}),
    ],
)
def test_versions_of_one_set_are_subsets(tmp_path, photos, subset, expected):
    with pytest.raises(DataError, match="must not be merged"):
        read(tree(tmp_path, *photos))
    reading = read(tmp_path, subset=subset)
    assert (reading.summary, reading.warnings) == (expected, [])


@pytest.mark.parametrize(("original", "copy"), [("", "scans"), ("", "a/b"), ("train", "Train"), ("test", "test (1)")])
def test_a_second_copy_is_left_out_and_named(tmp_path, original, copy):
    shutil.copytree(tree(tmp_path / "first", "{train,test}/{ant,bee}/1.jpg"), tmp_path / "data")
    shutil.copytree(tmp_path / "first" / original, tmp_path / "data" / copy)
    reading = read(tmp_path / "data")
    assert reading.summary == BOTH and copy in reading.text


def test_copies_in_another_split_or_class_are_left_for_the_audit(tmp_path):
    assert read(tree(tmp_path, files={"{train,test}/images/{ant,bee}/1.jpg": PHOTO})).summary == BOTH


@pytest.mark.parametrize(
    ("photos", "masks", "classes"),
    [
        ("{train,val}/images/{1,2}.jpg", "{train,val}/masks/{1,2}.png", []),
        ("images/{train,val}/{1,2}.jpg", "annotations/{train,val}/{1,2}.png", []),
        ("{train,val}/{1,2}.jpg", "{train,val}_labels/{1,2}_L.png", []),
        ("train/{1,2}_sat.jpg", "train/{1,2}_mask.png", []),
        ("{ant,bee}/1.jpg", "{ant,bee}/1_mask.png", ["ant", "bee"]),
        ("{ant,bee}/images/1.jpg", "{ant,bee}/masks/1.png", []),
        ("train/{ant,bee}/1.png", "ground_truth/{ant,bee}/1_mask.png", []),
        ("p{1,2}/1.png", "p{1,2}/1_mask.png", []),
        ("leftImg8bit/train/{a,b}_leftImg8bit.png", "gtFine/train/{a,b}_gtFine_labelIds.png", []),
        ("images/image_{1,2}.jpg", "trimaps/mask_{1,2}.png", []),
    ],
)
def test_masks_go_with_their_photos(tmp_path, photos, masks, classes):
    reading = read(tree(tmp_path, photos, files={masks: MASK}))
    assert (reading.classes, reading.warnings) == (classes, [])
    rows = reading.carried()
    assert [row["mask"]["bytes"] for row in rows] == [MASK, MASK]
    assert rows[0]["mask"]["path"] < rows[1]["mask"]["path"]


def test_a_second_set_of_masks_gets_a_column_of_its_own(tmp_path):
    tree(tmp_path, "JPEGImages/{1,2}.jpg", files={"Segmentation{Class,Object}/1.png": MASK})
    first, second = read(tmp_path).carried()
    assert (first["mask"]["path"], first["instance_mask"]["path"]) == (
        "SegmentationClass/1.png",
        "SegmentationObject/1.png",
    )
    assert second == {"mask": None, "instance_mask": None}


def test_masks_that_no_name_marks_are_found_by_content_and_doubted(tmp_path):
    reading = read(tree(tmp_path, "x/{1,2}.jpg", files={"y/{1,2}.png": MASK}))
    assert (list(reading.places), reading.warnings) == (["x/1.jpg", "x/2.jpg"], ["layout_uncertain"])
    assert [(len(each.places), each.classes) for each in reading.settled()] == [(2, []), (4, ["x", "y"])]


def test_a_class_that_has_nothing_to_mask_shows_that_the_folders_are_classes(tmp_path):
    tree(tmp_path, "train/good/1.png", "test/{bent,good}/2.png", files={"ground_truth/bent/2_mask.png": MASK})
    assert read(tmp_path).summary == {"train": "good", "test": "bent good"}


def test_folders_beside_masks_are_classes_for_the_asking(tmp_path):
    reading = read(tree(tmp_path, "{ant,bee}/images/1.jpg", files={"{ant,bee}/masks/1.png": MASK}))
    [offer] = (finding for finding in reading.findings if finding.choices)
    assert [each.classes for each in reading.settled(offer)] == [[], ["ant", "bee"]]


@pytest.mark.parametrize("masks", [["train_masks/1.png", "val_gt/2.png"], ["{masks,labels}/{1,2}.png"]])
def test_one_set_of_masks_in_two_folders_is_one_column(tmp_path, masks):
    reading = read(tree(tmp_path, "train/1.jpg", "val/2.jpg", files=dict.fromkeys(masks, MASK)))
    rows = reading.carried() + reading.carried("validation")
    assert [{name: cell["bytes"] for name, cell in row.items()} for row in rows] == [{"mask": MASK}] * 2


def test_drawings_are_no_masks_though_a_class_is_called_alpha(tmp_path):
    assert read(tree(tmp_path, files={"{alpha,beta}/{1,2}.png": MASK})).classes == ["alpha", "beta"]


def test_classes_that_differ_only_in_letter_case_are_named(tmp_path):
    tree(tmp_path, "{a,b,c}.jpg", files={"labels.csv": "id,label\na,Ant\nb,ant\nc,bee\n"})
    reading = read(tmp_path)
    assert "'Ant' and 'ant'" in reading.text
    assert [each.classes for each in reading.settled()] == [["Ant", "bee"], ["Ant", "ant", "bee"]]


def test_numbered_and_empty_class_folders_are_named(tmp_path):
    (tree(tmp_path, "train/{1,2,10}/a.jpg") / "train/7").mkdir()
    reading = read(tmp_path)
    assert reading.classes == ["1", "10", "2"] and "10 gets id 1" in reading.text and "train/7" in reading.text


def test_what_may_hold_images_or_labels_is_named_and_system_files_are_not(tmp_path):
    litter = {"{README.md,LICENSE,README.roboflow.txt,load.py,.DS_Store}": "x"}
    assert read(tree(tmp_path, "{ant,bee}/1.jpg", files=litter)).findings == []
    reading = read(tree(tmp_path, files={"{lists.mat,license_plates.xlsx,ant/2.dcm}": "x", "rest.7z": bytes(99_999)}))
    assert sorted((f.id, f.severity, *f.examples) for f in reading.findings) == [
        ("unread_files", "fail", "rest.7z"),
        ("unread_files", "warn", "ant/2.dcm"),
        ("unread_files", "warn", "license_plates.xlsx", "lists.mat"),
    ]


def test_exclude_leaves_files_out_on_purpose(tmp_path):
    files = {"x/lists.mat": "x", "labels.csv": "id,label\na,ant\nb,bee\nc,cat\n"}
    reading = read(tree(tmp_path, "new/{a,b}.jpg", "old/c.jpg", files=files), exclude=["*.mat", "old/"])
    assert (reading.summary, reading.warnings) == ({"train": "ant bee"}, []) and "old/c.jpg" in reading.text


def test_a_link_to_itself_a_pipe_and_a_name_that_is_not_utf8_stop_nothing(tmp_path):
    tree(tmp_path, "{ant,bee}/1.jpg")
    for name in ("loop", "ant/loop.jpg"):
        (tmp_path / name).symlink_to(os.path.basename(name))
    os.mkfifo(tmp_path / "ant/pipe.png")
    (tmp_path / os.fsdecode(b"caf\xe9.txt")).touch()
    result = inspect_dataset(read(tmp_path).dataset)
    assert result.splits[0].rows == 3
    assert all(name in result.model_dump_json() for name in ("ant/pipe.png", r"caf\\xe9.txt", "loop"))


def test_one_image_shows_how_the_data_was_read(tmp_path):
    tree(tmp_path, "train/{a,b}.jpg", files={"labels.csv": "id,breed\na,pug\nb,collie\n"})
    said = inspect_dataset(read(tmp_path).dataset).how_read
    assert said == "train/a.jpg is in train (its folder), with the label pug (column breed of labels.csv)."


def test_a_labelmap_names_the_classes_of_the_masks(tmp_path):
    files = {"masks/1.png": MASK, "_classes.csv": "Pixel Value, Class\n0, background\n1, road\n"}
    reading = read(tree(tmp_path, "images/1.jpg", files=files))
    declared = json.loads(carried_columns(reading.dataset).schema.field("mask").metadata[b"trainready"])
    assert ([each["name"] for each in declared["mask_classes"]], reading.warnings) == (["background", "road"], [])


def test_a_class_that_is_named_like_a_plot_is_read_and_a_folder_of_plots_is_not(tmp_path):
    classes = "{train,test}/joy/joy_{1,2}.jpg", "{train,test}/confusion/confusion_{1,2}.jpg"
    reading = read(tree(tmp_path, *classes, "train/plots/{loss,accuracy}.jpg"))
    assert reading.summary == dict.fromkeys(("train", "test"), "confusion confusion joy joy")


def test_a_mask_whose_photo_is_missing_does_not_go_to_another_splits_photo_of_that_name(tmp_path):
    masks = {"train/masks/{1,2}.png": MASK, "test/masks/{1,3}.png": MASK + b"x"}
    reading = read(tree(tmp_path, "train/images/{1,2}.jpg", "test/images/3.jpg", files=masks))
    assert [row["mask"]["bytes"] for row in reading.carried()] == [MASK, MASK]
    assert "test/masks/1.png" in reading.text


def test_a_card_and_a_yolo_yaml_are_each_parsed_once(tmp_path, monkeypatch):
    parsed, load = [], yaml.load
    monkeypatch.setattr(yaml, "load", lambda text, loader: parsed.append(text) or load(text, loader))
    files = {
        "README.md": "---\npretty_name: Parsed once\n---\n",
        "data.yaml": "train: images/train\nval: images/val\nnames: [parsed, once]\n",
        "labels/{train,val}/1.txt": "0 0.5 0.5 0.5 0.5\n",
    }
    read(tree(tmp_path, "images/{train,val}/1.jpg", files=files))
    assert len(parsed) == 2
