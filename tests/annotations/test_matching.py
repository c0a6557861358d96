"""Which photo an annotation file belongs to, and which files belong together."""

import pytest
from annotations.annotation_files import BOX, PHOTO, YOLO_BOX, Opened, cats, coco, photo, photos, voc

from trainready._sources.annotations import matching
from trainready._sources.annotations.matching import Mention, PhotoIndex


def test_the_boxes_of_a_missing_photo_do_not_go_to_its_namesake(tmp_path):
    objects = cats(["b/1"], category_id=2) | cats(["a/1", "a/2"])
    read = Opened(tmp_path, photos("a", "12") | {"boxes.json": coco(objects)})
    assert read.classes == {"a/1.png": ["cat"], "a/2.png": ["cat"]}
    assert "annotations_without_image" in read.warnings and "b/1.png" in read.warnings


def test_where_splits_number_their_photos_alike_a_splits_file_takes_none_from_another(tmp_path):
    files = photos("train", "12") | photos("val", "123") | {"instances_train.json": coco(cats("123"))}
    read = Opened(tmp_path, files)
    assert [name for name, cell in read.objects.items() if cell] == ["train/1.png", "train/2.png"]
    assert read.splits["val/3.png"] == "validation" and "3.png" in read.warnings


def test_a_name_may_differ_in_letter_case_or_in_how_its_accents_are_composed(tmp_path):
    names = {"IMG": "img", "Ba\u0308r": "B\xe4r"}
    labels = {f"labels/{name}.txt": f"0 {YOLO_BOX}" for name in names.values()}
    for number, files in enumerate([labels, {"boxes.json": coco(cats(names.values()))}]):
        read = Opened(tmp_path / str(number), photos("images", names) | files)
        assert [read.boxes(name) for name in read.objects] == [[BOX]] * 2 and not read.warnings


def test_a_photo_goes_to_the_file_that_spells_it_exactly():
    mentions = [Mention(None, f"labels/{name}.txt") for name in ("AB", "ab", "CD")]
    found = PhotoIndex(["images/ab.jpg", "images/cd.jpg", "images/Cd.jpg"]).match(mentions)
    assert {mention.file: match.photo for mention, match in found.items()} == {"labels/ab.txt": 0}


def test_a_coco_files_name_gives_the_split_wherever_its_images_lie(tmp_path):
    files = photos("train2017", "abc") | photos("val2017", "de")
    read = Opened(tmp_path, files | {"x_train.json": coco(cats("ab")), "x_val.json": coco(cats("cde"))})
    assert sorted(name[-5] for name, split in read.splits.items() if split == "validation") == list("cde")
    assert all(read.objects.values()) and not read.doubts


def test_a_voc_files_own_name_outranks_the_name_inside_another(tmp_path):
    files = {"1.png": PHOTO, "2.png": PHOTO, "0.xml": voc("dog", "1.png"), "1.xml": voc(), "x.xml": voc("bee", "2.png")}
    assert Opened(tmp_path, files).classes == {"1.png": ["cat"], "2.png": ["bee"]}


@pytest.mark.parametrize("clips", [3, 30])
@pytest.mark.parametrize(
    ("image", "mention"),
    [
        ("images/c{}/{}.jpg", (None, "labels/c{0}/{1}.txt")),
        ("c{}/images/{}.jpg", (None, "c{0}/labels/{1}.txt")),
        ("c{}/{}.jpg", (None, "c{0}/{1}.jpg.txt")),
        ("frames/c{}/{}.jpg", ("D:\\work\\c{0}\\{1}.jpg", "all.json")),
        ("frames/c{}/{}.jpg", ("{1}.jpg", "annotations/instances_c{0}.json")),
    ],
)
def test_frames_that_are_numbered_alike_find_their_own_clip(clips, image, mention):
    index = PhotoIndex([image.format(clip, frame) for clip in range(clips) for frame in range(4)])
    for clip in range(clips):
        mentions = [Mention(*(part and part.format(clip, frame) for part in mention)) for frame in range(4)]
        assert [match.photo for match in index.match(mentions).values()] == [4 * clip + n for n in range(4)]


def test_matching_compares_a_file_with_a_few_photos_however_many_share_its_name(monkeypatch):
    compared, nearness = [], matching._nearness
    monkeypatch.setattr(matching, "_nearness", lambda *pair: compared.append(pair) or nearness(*pair))
    clips = [f"camera{number % 20}/day{number // 20}" for number in range(400)]
    index = PhotoIndex([f"images/{clip}/1.jpg" for clip in clips])
    found = [index.match([Mention(None, f"labels/{clip}/1.txt")]).popitem()[1].photo for clip in clips]
    assert found == list(range(400)) and len(compared) <= 10 * 400


def test_the_labels_of_a_missing_clip_go_to_no_other(tmp_path):
    files = photos("a/images", "12") | photos("b/images", "123") | {"classes.txt": "cat\ndog"}
    files |= {f"{clip}/labels/{n}.txt": f"0 {YOLO_BOX}" for clip in "ab" for n in "12"}
    read = Opened(tmp_path, files | {f"gone/labels/{n}.txt": f"1 {YOLO_BOX}" for n in "123"})
    assert sorted(read.classes.values()) == [[], *[["cat"]] * 4] and not read.doubts


def test_coordinates_in_another_format_are_no_captions(tmp_path):
    read = Opened(tmp_path, photos("a", "123") | {f"a/{n}.txt": "37,11,46,11,46,13,37,13,EXIT" for n in "123"})
    assert not any("text" in row for row in read.rows.values()) and read.warnings


def test_an_image_in_two_coco_files_has_the_objects_of_both_once(tmp_path):
    dog = {"category_id": 1, "bbox": [1, 2, 10, 10]}
    second = coco({"c.png": [{"category_id": 2}, dog], "d.png": [dog], "e.png": []}, ["dog", "cat"])
    read = Opened(tmp_path, photos("i", "abcdef") | {"first.json": coco(cats("abc")), "second.json": second})
    assert list(read.classes.values()) == [["cat"], ["cat"], ["cat", "dog"], ["dog"], [], None]


def test_a_file_for_each_class_adds_up(tmp_path):
    dogs = coco(cats("ab", bbox=[1, 2, 10, 10]), ["dog"])
    read = Opened(tmp_path, photos("i", "ab") | {"cats.json": coco(cats("ab"), ["cat"]), "dogs.json": dogs})
    assert list(read.classes.values()) == [["cat", "dog"]] * 2 and not read.warnings


@pytest.mark.parametrize("change", [{"bbox": [28, 24, 48, 16]}, {"category_id": 2}], ids=["moved", "relabelled"])
def test_two_versions_of_a_coco_file_are_a_doubt_and_each_choice_reads_one(tmp_path, change):
    files = photos("i", "abc") | {"v1 [old].json": coco(cats("abc")), "v2.json": coco(cats("abc", **change))}
    chosen = [(read.boxes("i/a.png"), read.classes["i/a.png"]) for read in Opened(tmp_path, files).after_each_choice()]
    changed = [change.get("bbox", BOX)], ["dog" if "category_id" in change else "cat"]
    assert sorted(chosen) == sorted([([BOX], ["cat"]), changed])


def three_exports(yolo_box):
    files = photos("images", "abc") | {"coco.json": coco(cats("abc")), "classes.txt": "cat"}
    return files | {f"voc/{n}.xml": voc() for n in "abc"} | {f"labels/{n}.txt": f"0 {yolo_box}" for n in "abc"}


def test_the_same_boxes_in_three_formats_are_read_once_with_no_doubt(tmp_path):
    read = Opened(tmp_path, three_exports(YOLO_BOX))
    assert read.boxes("images/b.png") == [BOX] and not read.warnings


def test_exports_that_differ_are_a_doubt(tmp_path):
    chosen = Opened(tmp_path, three_exports("0.5 0.5 0.25 0.25")).after_each_choice()
    assert {tuple(read.boxes("images/b.png")[0]) for read in chosen} == {tuple(BOX), (36, 24, 24, 16)}


def test_two_folders_of_labels_for_the_same_photos_are_a_doubt(tmp_path):
    files = photos("images/train", "ab") | photos("images/val", "c") | {"classes.txt": "cat\ndog"}
    for folder, number in (("labels", 0), ("labels_fixed", 1)):
        files |= {f"{folder}/{name}.txt": f"{number} {YOLO_BOX}" for name in ("train/a", "train/b", "val/c")}
    chosen = [list(read.classes.values()) for read in Opened(tmp_path, files).after_each_choice()]
    assert sorted(chosen) == [[["cat"]] * 3, [["dog"]] * 3]


@pytest.mark.parametrize(("orientation", "stored"), [(1, [0, 0, 48, 16]), (3, [48, 48, 48, 16]), (6, [0, 32, 24, 32])])
def test_formats_on_different_photos_are_joined_in_pixels_by_class_name(tmp_path, orientation, stored):
    files = photos("train", "ab") | {"train/boxes.json": coco(cats("ab")), "val/c.png": photo(orientation)}
    read = Opened(tmp_path, files | {"val/c.txt": "0 0 0 0.5 0 0.5 0.25", "val/classes.txt": "dog\nbee"})
    assert read.declared["classes"] == ["cat", "dog", "bee"] and read.classes["val/c.png"] == ["dog"]
    assert (read.boxes("train/a.png"), read.boxes("val/c.png")) == ([BOX], [stored])
    (outline,) = read.objects["val/c.png"]["segmentation"][0]
    assert [min(outline[::2]), min(outline[1::2])] == stored[:2]


def test_a_models_predictions_are_no_annotations_and_no_doubt(tmp_path):
    files = photos("images", "ab") | {f"labels/{n}.txt": f"0 {YOLO_BOX}" for n in "ab"}
    files |= {f"{folder}/{n}.txt": "0 0.1 0.1 0.1 0.1 0.9" for n in "ab" for folder in ("predict/labels", "preds")}
    read = Opened(tmp_path, files | {"out.json": '[{"image_id": 0, "bbox": [1, 1, 2, 2], "score": 0.5}]'})
    assert read.boxes("images/a.png") == [BOX] and not read.warnings


def test_folds_are_a_doubt_and_each_choice_reads_one(tmp_path):
    files = photos("images", "abcdef")
    for fold, held_out in enumerate(("ab", "cd", "ef")):
        rest = [name for name in "abcdef" if name not in held_out]
        files |= {f"fold{fold}_train.json": coco(cats(rest)), f"fold{fold}_val.json": coco(cats(held_out))}
    chosen = Opened(tmp_path, files).after_each_choice()
    held_out = ["".join(name[-5] for name, split in each.splits.items() if split != "train") for each in chosen]
    assert sorted(held_out) == ["ab", "cd", "ef"]


def test_of_two_exports_that_agree_the_one_that_names_the_splits_is_read(tmp_path):
    files = photos("images", "abc") | {f"labels/{n}.txt": "0 0.25 0.375 0.75 0.375 0.75 0.625" for n in "abc"}
    read = Opened(tmp_path, files | {"train.json": coco(cats("ab")), "val.json": coco(cats("c"))})
    assert read.splits["images/c.png"] == "validation" and not read.warnings


def test_the_file_of_a_split_that_was_not_downloaded_is_named_and_adds_no_class(tmp_path):
    files = {"instances_val.json": coco(cats("ab")), "instances_train.json": coco(cats("xy"), ["bee"])}
    read = Opened(tmp_path, photos("val", "ab") | files)
    assert read.declared["classes"] == ["cat", "dog"] and not read.doubts and "x.png" in read.warnings


def test_a_label_file_that_fits_two_photos_leaves_them_unknown_and_no_other(tmp_path):
    files = photos("images/a", "12") | photos("images/b", "13") | {f"labels/{n}.txt": f"0 {YOLO_BOX}" for n in "123"}
    assert list(Opened(tmp_path / "tie", files).classes.values()) == [None, ["0"], None, ["0"]]
    files = photos("train/images", "12") | photos("val/images", "1")
    files |= {f"{name}.txt": f"0 {YOLO_BOX}" for name in ("train/labels/1", "val/labels/1", "val/labels/2")}
    assert Opened(tmp_path / "orphan", files).classes["train/images/2.png"] == []
