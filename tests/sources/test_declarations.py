"""What a dataset declares beats a guess, what is unknown stays unknown, and leftovers are no data."""

import json
from collections import Counter

import pytest
from container_builders import write_zip
from trees import MASK, PHOTO, read, tree

from trainready import DataError
from trainready._engine.layout import INTERNAL, REPORT_FILES
from trainready._sources.model import RESULT_NAMES
from trainready._stages.catalog import STAGES

BOX = "0 0.5 0.5 0.2 0.2\n"
NAMES = "names: [cat, dog]\n"
BOTH = {"train": "ant bee", "test": "ant bee"}


def sizes(reading):
    return dict(Counter(split for split, _ in reading.places.values()))


def yolo(folder, files):
    """Three photos of one year, and two of the next."""
    labels = {"labels/2023/{a,b,c}.txt": BOX, "labels/2024/{d,e}.txt": BOX}
    return tree(folder, "images/2023/{a,b,c}.jpg", "images/2024/{d,e}.jpg", files=labels | files)


@pytest.mark.parametrize(
    "files",
    [
        {"data.yaml": "train: images/2023\nval: images/2024\n"},
        {"data.yaml": "train: [./images/2023/]\nval: ['images\\2024']\ntest:\n"},
        {"data.yaml": "train: ../images/2023\nval: ../images/2024\ntest: ../test/images\n"},
        {"data.yaml": "path: /content/datasets/pets\ntrain: images/2023\nval: images/2024\n"},
        {"data.yaml": "path: images\ntrain: '2023'\nval: 2024\n"},
        {"data.yaml": "train: C:/Users/me/pets/images/2023\nval: C:/Users/me/pets/images/2024\n"},
        {"configs/pets.yml": "path: ..\ntrain: images/2023\nval: images/2024\n"},
        {"data.yaml": "train: images\nval: images/2024\n"},
        {
            "data.yaml": "train: [old.txt, new.txt]\nval: images/2024\n",
            "old.txt": "./images/2023/a.jpg\n./images/2023/b.jpg\n",
            "new.txt": "/home/me/pets/images/2023/c.jpg\n",
        },
    ],
)
@pytest.mark.parametrize("is_given", [False, True], ids=["folder", "yaml"])
def test_a_yaml_gives_the_splits_in_every_form(tmp_path, files, is_given):
    [name] = (name for name in files if not name.endswith(".txt"))
    yolo(tmp_path, files | {name: files[name] + NAMES})
    reading = read(tmp_path / name if is_given else tmp_path)
    assert (sizes(reading), reading.classes, reading.doubts) == ({"train": 3, "validation": 2}, [], [])
    assert all(len(row["objects"]["bbox"]) == 1 for row in reading.carried())


def test_a_yaml_may_lie_outside_its_dataset(tmp_path):
    yolo(tmp_path / "pets", {})
    tree(tmp_path, files={"repo/pets.yaml": "path: ../pets\ntrain: images/2023\nval: images/2024\n" + NAMES})
    tree(tmp_path, "elsewhere/x.jpg")
    reading = read(tmp_path / "repo/pets.yaml")
    assert (sizes(reading), reading.warnings) == ({"train": 3, "validation": 2}, [])


def test_rival_yamls_are_a_doubt_unless_one_is_given(tmp_path):
    folds = {
        "fold1.yaml": "train: images/2023\nval: images/2024\n",
        "fold2.yaml": "train: images/2024\nval: images/2023\n",
    }
    yolo(tmp_path, {name: text + NAMES for name, text in folds.items()})
    assert [sizes(each)["train"] for each in read(tmp_path).settled()] == [3, 2]
    assert sizes(read(tmp_path / "fold2.yaml"))["train"] == 2


def test_a_split_that_the_yaml_leaves_out_keeps_its_folders_name(tmp_path):
    files = {"data.yaml": "train: ../train/images\nval: ../valid/images\n" + NAMES}
    tree(tmp_path, "{train,valid,test,extra}/images/a.jpg", files=files | {"{train,valid,test}/labels/a.txt": BOX})
    reading = read(tmp_path)
    assert (sizes(reading), reading.warnings) == ({"train": 1, "validation": 1, "test": 1}, [])
    assert "extra/images/a.jpg" in reading.text


def test_a_yaml_whose_validation_is_its_train_fails(tmp_path):
    reading = read(yolo(tmp_path, {"data.yaml": "train: images\nval: images\n" + NAMES}))
    assert sizes(reading) == {"train": 5}
    assert [(f.id, f.severity) for f in reading.findings if f.severity != "info"] == [("validation_is_train", "fail")]


@pytest.mark.parametrize("entries", ["train: a\nval: images/2024\n", "train: a\nval: b\n"])
def test_a_yaml_whose_train_is_nowhere_is_a_doubt(tmp_path, entries):
    [doubt] = read(yolo(tmp_path, {"data.yaml": entries + NAMES})).doubts
    assert "data.yaml gives a as train" in doubt.message


def test_a_yaml_whose_validation_is_nowhere_is_a_doubt_only_beside_unlisted_images(tmp_path):
    assert read(yolo(tmp_path, {"data.yaml": "train: images/2023\nval: b\n" + NAMES})).doubts
    assert not read(yolo(tmp_path, {"data.yaml": "train: images\nval: b\n" + NAMES})).doubts


def test_a_yaml_divides_class_folders_that_would_be_taken_for_subsets(tmp_path):
    assert (
        read(tree(tmp_path, "{x,y}/{ant,bee}/1.jpg", files={"data.yaml": "train: x\ntest: y\nnc: 2\n"})).summary == BOTH
    )


def card(*configs):
    return {"README.md": "---\n" + json.dumps({"configs": list(configs)}) + "\n---\n"}


def config(name, **paths):
    return {"config_name": name, "data_files": [{"split": split, "path": path} for split, path in paths.items()]}


def test_a_card_divides_loose_images(tmp_path):
    tree(tmp_path, "{north,south}/{ant,bee}/1.jpg", files=card(config("default", train="north/**", test="south/**")))
    assert read(tmp_path).summary == BOTH


def test_the_folders_that_a_card_gives_to_splits_are_no_classes(tmp_path):
    tree(tmp_path, "{north,south}/1.jpg", files=card(config("default", train="north/*.jpg", test="south/*")))
    assert read(tmp_path).summary == {"train": "-", "test": "-"}


def test_a_cards_configurations_are_subsets(tmp_path):
    configs = (config(name, train=f"{name}/a/**", test=f"{name}/b/**") for name in ("big", "small"))
    tree(tmp_path, "{big,small}/{a,b}/{ant,bee}/1.jpg", files=card(*configs))
    with pytest.raises(DataError, match="big and small"):
        read(tmp_path)
    reading = read(tmp_path, subset="small")
    assert reading.summary == BOTH and all(name.startswith("small/") for name in reading.places)


def test_a_card_that_cannot_be_parsed_is_a_doubt(tmp_path):
    [doubt] = read(tree(tmp_path, "{ant,bee}/1.jpg", files={"README.md": "---\nconfigs:\n- a: [\n---\n"})).doubts
    assert "README.md" in doubt.message and "line" in doubt.message


TRAIN, TEST = ["ant/1.jpg", "bee/1.jpg"], ["ant/2.jpg", "bee/2.jpg"]


@pytest.mark.parametrize(
    "files",
    [
        {"splits.yaml": "seed: 3\ntrain:\n- ant/1.jpg\n- bee/1.jpg\ntest: [ant/2.jpg, bee/2.jpg]\n"},
        {"x.json": json.dumps({"seed": 3, "train": TRAIN, "test": TEST, "notes": ["by day"]})},
        {"x.json": json.dumps({"splits": {"train": TRAIN, "test": TEST}})},
        {"x.json": json.dumps({"train": TRAIN + TEST[:1], "test": TEST})},
        {"x.json": json.dumps({"test": TEST})},
        {"x.json": json.dumps(dict.fromkeys(TRAIN, "train") | dict.fromkeys(TEST, "test"))},
        {"train.yaml": json.dumps(TRAIN), "test.yaml": json.dumps(TEST)},
        {"train.txt": "\n".join(TRAIN + TEST), "lists/test_v2.txt": "\n".join(TEST)},
        {"x.csv": "file,is_test\nant/1.jpg,0.0\nbee/1.jpg,0.0\nant/2.jpg,1.0\nbee/2.jpg,1.0\n"},
        {"train.csv": "file,split\n" + ",train\n".join([*TRAIN, TEST[0], ""]) + ",test\n".join([*TEST, ""])},
    ],
)
def test_lists_in_any_form_give_the_splits_and_evaluation_keeps_what_both_have(tmp_path, files):
    reading = read(tree(tmp_path, "{ant,bee}/{1,2}.jpg", files=files))
    assert {name for name, (split, _) in reading.places.items() if split == "test"} == set(TEST)
    assert (reading.summary, reading.doubts) == (BOTH, [])


@pytest.mark.parametrize("pool", ["images", "train"])
def test_an_image_in_no_list_is_not_train(tmp_path, pool):
    tree(tmp_path, pool + "/{ant,bee}/{1,2}.jpg", files={"train.txt": "\n".join(TRAIN)})
    assert read(tmp_path).summary == {"train": "ant bee", "unlisted": "ant bee"}


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("test.txt", "\n".join(TEST).encode("utf-16"), "line 1 is not UTF-8"),
        ("splits.json", '{"train": ["ant/1.jpg"],\n"test": ["ant/2.jpg",]}', "line 2"),
        ("splits.yaml", "train: [ant/1.jpg]\ntest: [a\nb: c", "line 3"),
        ("metadata.jsonl", '{"file": "ant/1.jpg"}\n{"file": ant}\n', "line 2"),
        ("data.csv", "file,part,note\nant/1.jpg,a,café\n".encode("latin-1"), "line 2 is not UTF-8"),
        ("test_list.mat", "x", ".mat files are not read"),
        ("patients.csv", "patient,set\np1,train\np2,test\n", "none of its columns names the images"),
    ],
)
def test_a_file_of_splits_or_labels_that_cannot_be_used_is_a_doubt(tmp_path, name, content, cause):
    [doubt] = read(tree(tmp_path, "{ant,bee}/{1,2}.jpg", files={name: content})).doubts
    assert name in doubt.message and cause in doubt.message and "CSV" not in doubt.remedy
    assert not read(tmp_path, exclude=[name]).doubts


def labelled(folder, cells, **files):
    rows = "".join(f"p{n}.jpg,{cell}\n" for n, cell in enumerate(cells))
    return tree(folder, *(f"p{n}.jpg" for n in range(len(cells))), files={"labels.csv": f"file,label\n{rows}", **files})


@pytest.mark.parametrize(
    ("cells", "classes", "unlabelled"),
    [
        (["ant", "NA", "bee", "#N/A", "nan", "None"], ["None", "ant", "bee"], 3),
        ([*range(12), "?", "?", "?"], [str(n) for n in range(12)], 3),
        ([*range(12), "3 or 5"], [str(n) for n in range(12)], 1),
        ([*(f"{n}.0" for n in range(12)), "-"], [str(n) for n in range(12)], 1),
        ([*range(12), *["blank"] * 3], [*(str(n) for n in range(12)), "blank"], 0),
        ([1, -1, 1, -1], ["-1", "1"], 0),
        (["fire", "truck", "fire truck", "car"], ["car", "fire", "fire truck", "truck"], 0),
    ],
)
def test_odd_cells_are_no_classes_and_renumber_none(tmp_path, cells, classes, unlabelled):
    reading = read(labelled(tmp_path, cells))
    assert (reading.classes, reading.summary["train"].split().count("-"), reading.doubts) == (classes, unlabelled, [])


def test_na_is_a_class_for_the_asking_and_as_a_folder(tmp_path):
    assert read(labelled(tmp_path / "a", ["EU", "NA"]), missing_label="none").classes == ["EU", "NA"]
    assert read(tree(tmp_path / "b", "{EU,NA}/1.jpg")).classes == ["EU", "NA"]


def test_a_list_of_classes_belongs_to_the_table_beside_it(tmp_path):
    files = {"{train,test}/labels.csv": "file,label\na.jpg,0\nb.jpg,1\n"}
    files |= {"train/classes.txt": "ant\nbee\n", "test/classes.txt": "bee\nant\n"}
    reading = read(tree(tmp_path, "{train,test}/{a,b}.jpg", files=files))
    assert (reading.summary, reading.warnings) == ({"train": "ant bee", "test": "bee ant"}, [])


def test_ids_that_mostly_follow_the_folders_are_a_doubt(tmp_path):
    rows = "".join(f"{name}{n}.jpg,{int(name == 'b' or n == 0)}\n" for name in "ab" for n in range(4))
    tree(tmp_path, "ant/a{0,1,2,3}.jpg", "bee/b{0,1,2,3}.jpg", files={"info.csv": f"file,label\n{rows}"})
    assert [each.classes for each in read(tmp_path).settled()] == [["0", "1"], ["ant", "bee"]]


@pytest.mark.parametrize("key", ["{}", "{}.jpg", "train/{}.jpg", "{}.0"])
@pytest.mark.parametrize("header", ["id,label\n", ""])
def test_ids_without_their_files_leading_zeros_match(tmp_path, key, header):
    rows = "".join(f"{key.format(n)},{name}\n" for n, name in ((99, "ant"), (100, "bee"), (101, "ant")))
    reading = read(tree(tmp_path, "train/{099,100,101}.jpg", files={"labels.csv": header + rows}))
    assert (reading.summary, reading.warnings) == ({"train": "ant bee ant"}, [])


LEFTOVERS = {
    "a run": {
        "runs/detect/train/{args.yaml,results.csv,weights/best.pt}": "epochs: 3\nval: true\n",
        "runs/detect/train/{train_batch0.jpg,val_batch0_pred.jpg,confusion_matrix.png}": PHOTO,
        "runs/detect/predict/1.jpg": PHOTO,
        "runs/detect/predict/labels/1.txt": "0 0.5 0.5 0.2 0.2 0.93\n",
    },
    "a run of its own name": {"exp7/args.yaml": "epochs: 3\n", "exp7/{results.png,labels.jpg,F1_curve.png}": PHOTO},
    "plots": {"{loss_curve.png,confusion_matrix.png,plots/a.png}": PHOTO},
    "logs and a model": {"{training_log.csv,history.json,model.h5,best.pt,events.out.tfevents.1}": "epoch,loss\n1,2\n"},
    "raw photos": {"raw/{1,2,3,4,5,6,7,8}.jpg": PHOTO},
    "raw photos by class": {"originals/{ant,bee}/{1,2,3}.jpg": PHOTO},
    "predictions": {"test_predictions.csv": "file,label\ntest/ant/1.jpg,bee\n", "predictions/1.jpg": PHOTO},
    "scores": {"results.csv": "file,label,confidence\ntest/ant/1.jpg,bee,0.6\n"},
    "thumbnails": {".thumbs/1.jpg": PHOTO, "train/ant/.ipynb_checkpoints/1-checkpoint.jpg": PHOTO},
}


@pytest.mark.parametrize("name", LEFTOVERS)
def test_leftovers_are_no_data_and_no_warning(tmp_path, name):
    reading = read(tree(tmp_path, "{train,test}/{ant,bee}/1.jpg", files=LEFTOVERS[name]))
    assert (reading.summary, reading.warnings) == (BOTH, []) and reading.findings


@pytest.mark.parametrize("name", LEFTOVERS)
def test_leftovers_beside_detection_data_change_nothing(tmp_path, name):
    reading = read(yolo(tmp_path, {"data.yaml": "train: images/2023\nval: images/2024\n" + NAMES} | LEFTOVERS[name]))
    assert (sizes(reading), reading.classes, reading.warnings) == ({"train": 3, "validation": 2}, [], [])


def test_a_folder_with_no_annotations_beside_annotated_splits_is_left_out(tmp_path):
    tree(tmp_path, "{train,val}/images/a.jpg", "phone/b.jpg", files={"{train,val}/labels/a.txt": BOX})
    assert sizes(read(tmp_path)) == {"train": 1, "validation": 1}


def test_raw_photos_beside_masks_are_left_out(tmp_path):
    reading = read(tree(tmp_path, "{images,raw}/{1,2}.jpg", files={"masks/{1,2}.png": MASK}))
    assert (list(reading.places), reading.warnings) == (["images/1.jpg", "images/2.jpg"], [])


def test_folders_of_annotated_photos_are_classes_only_where_the_objects_say_so(tmp_path):
    def classes(first, second):
        labels = {f"labels/{first}/a.txt": BOX, f"labels/{second}/b.txt": BOX.replace("0 ", "1 ", 1)}
        photos = (f"images/{first}/a.jpg", f"images/{second}/b.jpg")
        return read(tree(tmp_path / first, *photos, files=labels | {"classes.txt": "cat\ndog\n"})).classes

    assert (classes("day", "night"), classes("cat", "dog")) == ([], ["cat", "dog"])


@pytest.mark.parametrize("is_zipped", [False, True])
def test_a_hidden_folder_of_images_is_named(tmp_path, is_zipped):
    files = dict.fromkeys(["Java/1.jpg", "Rust/2.jpg", ".NET/3.jpg", ".git/4.jpg"], PHOTO)
    reading = read(write_zip(tmp_path / "a.zip", files) if is_zipped else tree(tmp_path, files=files))
    assert [(f.id, f.examples) for f in reading.findings] == [("unread_files", (".NET/3.jpg",))]


def test_only_what_the_workflow_wrote_is_skipped_in_a_results_folder(tmp_path):
    ours = {"notes/{.trainready/plan.json,summary.json,flagged.csv}": "x", "notes/folders/train/ant/1.jpg": PHOTO}
    tree(tmp_path, "{a,b}.jpg", files=ours | {"notes/labels.csv": "file,label\na.jpg,ant\nb.jpg,bee\n"})
    reading = read(tmp_path)
    assert (reading.summary, reading.findings) == ({"train": "ant bee"}, [])
    assert {*REPORT_FILES, *INTERNAL, *(name for stage in STAGES.values() for name in stage.publishes)} <= RESULT_NAMES


def test_folders_nested_past_the_limit_are_refused(tmp_path):
    assert read(tree(tmp_path / "a", "d/" * 64 + "1.jpg")).summary == {"train": "-"}
    for data in (
        tree(tmp_path / "b", "d/" * 65 + "1.jpg"),
        write_zip(tmp_path / "c.zip", {"d/" * 1100 + "1.jpg": PHOTO}),
    ):
        with pytest.raises(DataError, match="more than 64 folders deep"):
            read(data)
