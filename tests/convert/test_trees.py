"""Class folders, and what every format with a file for each image must do."""

import json
import shutil

import pytest
from builders import encode, jpegs, picture, write_shard
from convert.converting import convert, findings, stored
from hypothesis import given
from hypothesis import strategies as st

from trainready import TrainreadyError
from trainready._cli.main import main
from trainready._writers.file_names import distinct, safe_name
from trainready._writers.tree import TreeWriter


def contents(folder):
    return {str(path.relative_to(folder)): path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def write_pets(data, classes=("cat", "dog", "emu")):
    """Validation lacks the first class."""
    names = [f"p{row}.jpg" for row in range(9)]
    write_shard(data / "train.parquet", jpegs(6), [0, 1, 2] * 2, list(classes), names[:6])
    write_shard(data / "validation.parquet", jpegs(3, 6), [1, 2, 2], list(classes), names[6:])
    return data


@pytest.mark.parametrize("classes", [("cat", "dog", "emu"), ("emu", "cat", "dog")])
def test_image_folder_gives_each_image_the_id_that_clean_gives_it_in_every_split(tmp_path, classes):
    from torchvision.datasets import ImageFolder

    results = tmp_path / "results"
    run = convert(write_pets(tmp_path / "data", classes), results, formats=["parquet", "folders"])
    is_reordered = "folders_class_order" in findings(run, "publish_folders")
    assert is_reordered == (classes[0] != "cat")
    labels = json.loads((results / "folders/manifest.json").read_text())["labels"]
    for split in ("train", "validation"):
        loaded = ImageFolder(
            results / "folders" / split,
            loader=lambda path: (path.rpartition("/")[2], (results / path).read_bytes()),
            target_transform=labels.__getitem__ if is_reordered else None,
            allow_empty=True,
        )
        assert loaded.classes == ["cat", "dog", "emu"]
        assert dict(iter(loaded)) == {
            (r["image"]["path"], r["image"]["bytes"]): r["label"] for r in stored(results, split)
        }


def test_hostile_names_stay_in_the_folder_and_no_image_overwrites_another(tmp_path):
    classes = ["../../escape", "/etc", "Cat", "cat", "..", "a" * 300, "a" * 301, "con", "ok"]
    paths = ["../../../x.jpg"] * 8 + ["A.jpg", "a.jpg", "b/a.jpg", "a.png", "own.jpg", ".hidden.jpg", "c.jfif", None]
    images = jpegs(len(paths))
    images[11] = encode(picture(11), "PNG")
    write_shard(tmp_path / "data/train.parquet", images, [*range(8), *[8] * 8], classes, paths)
    write_shard(tmp_path / "data/validation.parquet", jpegs(2, 20), [8, -1], classes)
    run = convert(tmp_path / "data", tmp_path / "results", formats="folders")

    root = tmp_path / "results/folders"
    folders = json.loads((root / "manifest.json").read_text())["folders"]
    assert sorted(path.name for path in (root / "train").iterdir()) == sorted(folders)
    assert len({name.lower() for name in folders}) == len(classes) and folders[-1] == "ok"
    assert [(root / "train" / name / "x.jpg").read_bytes() for name in folders[:8]] == images[:8]
    held = {path.name: path.read_bytes() for path in (root / "train/ok").iterdir()}
    assert sorted(held.values()) == sorted(images[8:16]) and len({name.lower() for name in held}) == 8
    assert [held[name] for name in ("a.png", "own.jpg", "_hidden.jpg", "c.jfif.jpg", "train_15.jpg")] == images[11:16]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["data", "results"]
    counts = {id: finding["count"] for id, finding in findings(run, "publish_folders").items()}
    assert [counts[f"folders_{key}"] for key in ("unlabelled", "renamed", "class_renamed")] == [1, 3, 8]
    listed = {
        entry["id"]: entry["path"] for entry in map(json.loads, (root / "manifest.files").read_text().splitlines())
    }
    assert [(root / listed[f"train.parquet#{row}"]).read_bytes() for row in range(16)] == images[:16]


@given(st.lists(st.text(st.sampled_from("aA./\\ é\u0301e\0"), max_size=4), max_size=12))
def test_any_names_become_distinct_names_of_one_folder(texts):
    names = distinct([safe_name(text) for text in texts], texts)
    assert len({name.casefold() for name in names}) == len(texts)
    assert not any({"/", "\\", "\0"} & set(name) or name[0] == "." or name[-1] in ". " for name in names)


def test_an_image_rewritten_in_place_harms_nothing_else_and_the_next_run_restores_it(tmp_path, capsys):
    for row, data in enumerate(jpegs(4)):
        (path := tmp_path / f"data/{'ab'[row % 2]}/{row}.jpg").parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(data)
    results, source = tmp_path / "results", contents(tmp_path / "data")
    convert(tmp_path / "data", results, formats=["parquet", "folders"])
    first, image = contents(results / "folders"), results / "folders/train/a/0.jpg"
    assert image.stat().st_nlink == 1 and not list(results.glob("stages/write_folders/cache/*/"))

    image.write_bytes(jpegs(1, 9)[0])
    assert contents(tmp_path / "data") == source and main(["verify", str(results / "clean")]) == 0
    assert main(["verify", str(results)]) == 1 and str(image) in capsys.readouterr().out
    convert(tmp_path / "data", results, formats=["parquet", "folders"])
    assert contents(results / "folders") == first


@pytest.mark.parametrize("stage", ["check_folders", "publish_folders"])
def test_a_later_job_can_run_again_after_the_images_have_been_published(tmp_path, stage):
    results, jobs = tmp_path / "results", []
    convert(write_pets(tmp_path / "data"), results, formats="folders")
    first = contents(results / "folders")
    shutil.rmtree(results / "stages" / stage)
    convert(tmp_path / "data", results, formats="folders", before_job=lambda stage, part: jobs.append(stage))
    assert jobs[0] == stage and contents(results / "folders") == first


def test_a_trainers_files_break_nothing_and_its_cache_of_labels_goes_with_the_labels(tmp_path):
    results, jobs = tmp_path / "results", []
    convert(write_pets(tmp_path / "data"), results, formats="folders")
    cache = results / "folders/train.cache"
    own = [results / "folders/runs/exp/batch0.jpg", results / "folders/train/dog/p1.npy"]
    for path in (cache, *own):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(b"theirs")
    assert main(["verify", str(results)]) == 0
    convert(tmp_path / "data", results, formats="folders", before_job=lambda stage, part: jobs.append(stage))
    assert not jobs

    convert(write_pets(tmp_path / "data", ("ape", "dog", "emu")), results, formats="folders")
    assert sorted(path.name for path in (results / "folders/validation").iterdir()) == ["ape", "dog", "emu"]
    assert not cache.exists() and main(["verify", str(results)]) == 0
    convert(tmp_path / "data", results, formats="parquet")
    assert sorted((results / "folders").rglob("*.*")) == own and main(["verify", str(results)]) == 0


def test_verify_names_what_would_change_an_image_folders_samples_or_ids(tmp_path, capsys):
    convert(write_pets(tmp_path / "data"), tmp_path / "results", formats="folders")
    moved = shutil.move(tmp_path / "results/folders", tmp_path / "moved")
    assert main(["verify", str(moved)]) == 0 and "intact, 9 rows" in capsys.readouterr().out
    (moved / "validation/cat").rmdir()
    (moved / "train/.ipynb_checkpoints").mkdir()
    (moved / "train/cat/p0.jpg").rename(moved / "train/dog/p0.jpg")
    assert main(["verify", str(moved)]) == 1
    said = capsys.readouterr().out
    faults = "validation/cat is missing", "checkpoints is no class", "dog/p0.jpg is not in the", "cat/p0.jpg is missing"
    assert all(fault in said for fault in faults)
    (moved / "manifest.files").write_text("")
    assert main(["verify", str(moved)]) == 1 and "manifest.files is empty" in capsys.readouterr().out


def test_an_image_that_differs_from_the_source_is_not_published(tmp_path, monkeypatch):
    write = TreeWriter.write

    def swapping(self, path, tables):
        write(self, path, (table.set_column(2, "image", table["image"][::-1]) for table in tables))

    monkeypatch.setattr(TreeWriter, "write", swapping)
    with pytest.raises(TrainreadyError, match=r"differs from the source in the image of train\.parquet#0"):
        convert(write_pets(tmp_path / "data"), tmp_path / "results", formats="folders")
    assert not (tmp_path / "results/folders").exists()


@pytest.mark.slow
def test_many_jobs_write_the_folder_that_one_job_does(tmp_path, small_files):
    for part in range(20):
        names = [f"{row}.jpg" for row in range(3)]
        write_shard(tmp_path / f"data/train-{part:05d}-of-00020.parquet", jpegs(3, 3 * part), paths=names)
    settings = {"formats": "folders", "holdout": {"validation": 0.2}}
    convert(tmp_path / "data", tmp_path / "one", **settings)
    run = convert(tmp_path / "data", tmp_path / "many", part_mb=0.005, **settings)
    assert len(run.plan.jobs["write_folders"]) > 1
    assert contents(tmp_path / "many/folders") == contents(tmp_path / "one/folders")
    assert len(list(tmp_path.glob("many/folders/*/*/*.jpg"))) == 60


@pytest.mark.parametrize(
    ("format", "words"), [("folders", "needs a class"), ("yolo", "needs boxes"), ("coco", "needs boxes")]
)
def test_a_format_that_cannot_hold_the_dataset_is_refused(tmp_path, format, words):
    (tmp_path / "data").mkdir()
    for row, data in enumerate(jpegs(2)):
        (tmp_path / f"data/{row}.jpg").write_bytes(data)
    with pytest.raises(TrainreadyError, match=words):
        convert(tmp_path / "data", tmp_path / "results", formats=format)
