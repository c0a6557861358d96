"""Which files are read, and into which splits."""

import os

import pytest
from builders import jpegs, write_dataset, write_shard, write_table

from trainready import DataError
from trainready._settings.source import SourceSettings
from trainready._sources.labels import read_labels
from trainready._sources.opening import open_dataset
from trainready._sources.reader import carried_columns

IMAGE = jpegs(1)[0]


def shards(folder, *names):
    for name in names:
        write_shard(folder / name, [IMAGE])
    return folder


def loose(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(IMAGE + os.fsencode(name))
    return folder


def splits_of(data, **settings):
    return {file.name: file.split for file in open_dataset(data, SourceSettings(**settings)).files}


def notes_of(data, **settings):
    return " ".join(note.message for note in open_dataset(data, SourceSettings(**settings)).notes)


@pytest.mark.parametrize(
    "expected",
    [
        {"data/train-00000-of-00001-ab12.parquet": "train", "data/valid-00000-of-00001-cd34.parquet": "validation"},
        {"TRAIN.PARQUET": "train", "VAL.PARQUET": "validation", "my_eval2.parquet": "test"},
        {"farodevigo.parquet": "train", "contest.parquet": "train"},
        {"train-00000-of-00001.parquet": "train", "test_hard-00000-of-00001.parquet": "test_hard"},
        {"train-00000-of-00001.parquet": "train", "extra-00000-of-00001.parquet": "extra"},
        {"default/partial-train/0000.parquet": "train", "default/unlabeled/0000.parquet": "unlabeled"},
        {"c/train-part0/0000.parquet": "train", "c/train-part1/0000.parquet": "train"},
        {"train/data-00000-of-00001.parquet": "train", "dev/data-00000-of-00001.parquet": "validation"},
        {"train.parquet/part.0.parquet": "train", "test.parquet/part.0.parquet": "test"},
        {"train/a.parquet": "train", "holdout/a.parquet": "holdout"},
        {"train.parquet": "train", "extra_1.parquet": "extra", "train_val.parquet": "train_validation"},
        {"split=val/p.parquet": "validation", "split=..%2Fup/p.parquet": "up"},
        {"2023/a.parquet": "train", "2024/a.parquet": "train"},
    ],
)
def test_splits_come_from_whole_words(tmp_path, expected):
    assert splits_of(shards(tmp_path, *expected)) == expected


def test_files_sort_naturally_within_splits(tmp_path):
    names = ["train/part.2.parquet", "train/part.10.parquet", "val/part.1.parquet", "test/part.1.parquet"]
    assert list(splits_of(shards(tmp_path, *names))) == names


def test_a_folder_a_file_and_a_glob_are_read_under_an_awkward_path(tmp_path):
    folder = write_dataset(tmp_path / "my data [v2] {final} é")
    assert len(splits_of(folder)) == 3
    assert set(splits_of(f"{folder}/train-*.parquet").values()) == {"train"}
    assert list(splits_of(folder / "validation-00000-of-00001.parquet").values()) == ["validation"]


def test_the_splits_setting_overrides_the_guess_and_names_what_is_left(tmp_path):
    shards(tmp_path, "a/1.parquet", "b/1.parquet", "train.parquet")
    splits = {"train": "a", "val": ["b/*.parquet"]}
    assert splits_of(tmp_path, splits=splits) == {"a/1.parquet": "train", "b/1.parquet": "validation"}
    assert "train.parquet" in notes_of(tmp_path, splits=splits)
    with pytest.raises(DataError, match="no file matches c"):
        splits_of(tmp_path, splits={"train": "c"})


def test_subsets_are_chosen_and_never_merged(tmp_path):
    shards(tmp_path, "cropped/train.parquet", "full/train.parquet")
    with pytest.raises(DataError, match="cropped and full"):
        open_dataset(tmp_path)
    assert splits_of(tmp_path, subset="full") == {"full/train.parquet": "train"}
    with pytest.raises(DataError, match="no 'half'"):
        splits_of(tmp_path, subset="half")


def test_a_card_declares_subsets_splits_and_class_names(tmp_path):
    for name in ("x/a.parquet", "x/b.parquet", "y/a.parquet", "stray.parquet"):
        write_table(tmp_path / name, {"image": [IMAGE], "label": [1]})
    card = """---
configs:
- {config_name: big, data_dir: y}
- config_name: small
  default: true
  data_files: [{split: train, path: x/a*}, {split: hard, path: [x/b.parquet]}]
dataset_info:
  features: [{name: label, dtype: {class_label: {names: {'0': no, '1': 007}}}}]
---
"""
    (tmp_path / "README.md").write_text(card.replace("\n", "\r\n"), encoding="utf-8-sig", newline="")
    assert splits_of(tmp_path) == {"x/a.parquet": "train", "x/b.parquet": "hard"}
    assert splits_of(tmp_path, subset="big") == {"y/a.parquet": "train"}
    assert read_labels(open_dataset(tmp_path)).classes == ["no", "007"]
    assert "stray.parquet" in notes_of(tmp_path) and "y/a.parquet" in notes_of(tmp_path)


def test_a_repository_in_the_hub_cache_is_read_through_its_links(tmp_path):
    commit = "a" * 40
    shards(tmp_path, "blobs/1f2e", f"snapshots/{'b' * 40}/train.parquet", "refs/unused")
    (tmp_path / "refs/main").write_text(commit)
    (tmp_path / f"snapshots/{commit}/data").mkdir(parents=True)
    (tmp_path / f"snapshots/{commit}/data/test.parquet").symlink_to("../../../blobs/1f2e")
    assert splits_of(tmp_path) == {"data/test.parquet": "test"}
    assert open_dataset(tmp_path).revision == commit


def test_every_unusable_file_is_named_at_once_with_its_own_cause(tmp_path):
    whole = shards(tmp_path, "good.parquet").joinpath("good.parquet").read_bytes()
    causes = {
        "lfs": b"version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n",
        "html": b"\n<!DOCTYPE html><html></html>",
        "truncated": whole[: len(whole) // 2],
        "empty": b"",
        "damaged footer": whole[:-200] + bytes(192) + whole[-8:],
        "not parquet": b"a,b\n1,2\n",
    }
    for index, content in enumerate(causes.values()):
        (tmp_path / f"{index}.parquet").write_bytes(content)
    (tmp_path / "6.parquet").symlink_to("nowhere")
    with pytest.raises(DataError) as caught:
        open_dataset(tmp_path)
    lines = str(caught.value).lower().splitlines()[1:]
    assert [[cause for cause in [*causes, "gone"] if cause in line] for line in lines] == [
        [c] for c in [*causes, "gone"]
    ]


@pytest.mark.parametrize("second", ["train-00000-of-00002.parquet", "train-00000-of-00001-ffff.parquet"])
def test_shards_of_two_downloads_are_refused(tmp_path, second):
    with pytest.raises(DataError, match="different downloads"):
        open_dataset(shards(tmp_path, "train-00000-of-00001.parquet", second))


def test_absent_partial_temporary_and_imageless_files_are_noted(tmp_path):
    shards(tmp_path, "c/partial-train/s-00000-of-00003.parquet", "c/partial-train/s-00002-of-00003.parquet")
    shards(tmp_path, "_temporary/0/part.parquet", "c/partial-train/s-00001-of-00003.parquet.incomplete")
    write_table(tmp_path / "c/partial-train/classes.parquet", {"name": ["ant"]})
    notes = notes_of(tmp_path)
    assert all(
        word in notes for word in ("s-00001-of-00003.", "partial", "_temporary", ".incomplete", "classes.parquet")
    )


def test_results_inside_the_data_and_link_loops_are_not_read(tmp_path):
    shards(tmp_path, "train.parquet", "out/clean/train/train.parquet")
    (tmp_path / "out/.trainready").mkdir()
    (tmp_path / "again").symlink_to(tmp_path)
    assert list(splits_of(tmp_path)) == list(splits_of(f"{tmp_path}/[to]*")) == ["train.parquet"]


@pytest.mark.parametrize(
    "expected",
    [
        {
            "train/ant/1.JPG": ("train", "ant"),
            "train/bee/1.png": ("train", "bee"),
            "val/bee/1.jpg": ("validation", "bee"),
        },
        {"bus/1.jpg": ("train", "bus"), "car/1.jpg": ("train", "car"), "train/1.jpg": ("train", "train")},
        {"1.jpg": ("train", None), "test_2.jpg": ("train", None)},
        {"train_1.jpg": ("train", None), "test_2.jpg": ("test", None)},
        {"images/1.jpg": ("train", None)},
        {
            "d/train/a/images/1.jpg": ("train", "a"),
            "d/train/b/images/1.jpg": ("train", "b"),
            "d/test/images/1.jpg": ("test", None),
        },
        {
            "seg_train/seg_train/a/1.jpg": ("train", "a"),
            "seg_train/seg_train/b/1.jpg": ("train", "b"),
            "extra/1.jpg": ("extra", None),
        },
        {"a/train/1.jpg": ("train", "a"), "b/train/1.jpg": ("train", "b"), "b/test/1.jpg": ("test", "b")},
        {"train/train/1.jpg": ("train", "train"), "train/bus/1.jpg": ("train", "bus")},
    ],
)
def test_folders_of_images_give_splits_and_classes(tmp_path, expected):
    loose(tmp_path, *expected, "train/ant/._1.JPG", "train/Thumbs.db", "__MACOSX/train/ant/1.jpg")
    dataset = open_dataset(tmp_path)
    labels = read_labels(dataset)
    names = [*labels.classes, None]
    assert {
        file.name: (file.split, names[label]) for file, label in zip(dataset.files, labels.ids, strict=True)
    } == expected


def test_img2dataset_files_are_read_without_taking_shards_for_classes(tmp_path):
    loose(tmp_path, "00000/1.jpg", "00000/2.jpg", "00001/3.jpg", "00000_stats.json", "00001_stats.json")
    write_table(tmp_path / "00000.parquet", {"url": ["http://a.invalid/1.jpg"] * 2, "key": ["1", "2"]})
    dataset = open_dataset(tmp_path)
    assert (len(dataset.files), read_labels(dataset).classes) == (3, [])
    assert carried_columns(dataset).schema.names == ["url"]


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ("absent", "does not exist"),
        ("*.pq", "No file matches"),
        ("s3://bucket/x", "URL"),
        (".", "Unpack"),
        ("hf://x", "OWNER"),
    ],
)
def test_data_that_is_not_there_says_what_to_do(tmp_path, monkeypatch, data, words):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images.7z").touch()
    with pytest.raises(DataError, match=words):
        open_dataset(data)


def test_a_name_that_is_not_utf8_is_named(tmp_path):
    with pytest.raises(DataError, match=r"caf\\xe9.jpg"):
        open_dataset(loose(tmp_path, os.fsdecode(b"caf\xe9.jpg")))


@pytest.mark.parametrize(("first", "second"), [("validation", "dev"), ("test", "eval")])
def test_two_words_for_one_kind_of_split_stay_two_splits(tmp_path, first, second):
    assert splits_of(shards(tmp_path / "named", f"{first}.parquet", f"{second}.parquet")) == {
        f"{first}.parquet": first,
        f"{second}.parquet": second,
    }
    expected = {"a.parquet": second, "b.parquet": first}
    folder = shards(tmp_path / "declared", *expected)
    assert splits_of(folder, splits={split: name for name, split in expected.items()}) == expected
    files = ", ".join(f"{{split: {split}, path: {name}}}" for name, split in expected.items())
    (folder / "README.md").write_text(f"---\nconfigs: [{{config_name: default, data_files: [{files}]}}]\n---")
    assert splits_of(folder) == expected


@pytest.mark.parametrize(
    "header",
    [
        "\n".join(["a0: &a0 [x, x]", *(f"a{n + 1}: &a{n + 1} [{f'*a{n}, ' * 9}]" for n in range(9))]),
        "configs: &a [*a]",
        "configs: " + "[" * 500 + "]" * 500,
    ],
    ids=["aliases", "a loop", "depth"],
)
def test_a_card_that_expands_without_end_is_refused(tmp_path, header):
    (shards(tmp_path, "train.parquet") / "README.md").write_text(f"---\n{header}\n---")
    with pytest.raises(DataError, match=r"README\.md is not read"):
        open_dataset(tmp_path)
