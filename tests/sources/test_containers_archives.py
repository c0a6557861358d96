"""Zips and tars of files, read as the folders that they would unpack to."""

import os
import shutil
import subprocess
import zipfile

import pytest
from builders import encode, jpegs, picture, write_dataset
from container_builders import Read, write_files, write_tar, write_zip

from trainready import DataError
from trainready._sources.containers import archive_members, streams
from trainready._sources.rows.index import open_rows

IMAGES = jpegs(9)
TRAIN = {
    f"{name}/{number}.jpg": IMAGES[2 * i + number] for i, name in enumerate(["ant", "bee", "cat"]) for number in (0, 1)
}
TEST = {f"{name}/0.jpg": IMAGES[6 + i] for i, name in enumerate(["ant", "bee", "cat"])}


def under(folder, files):
    return {f"{folder}/{name}": data for name, data in files.items()}


WHOLE = under("train", TRAIN) | under("test", TEST)


def assert_whole(data):
    read = Read(data)
    assert read.images == {"train": IMAGES[:6], "test": IMAGES[6:]}
    assert read.labels == {"train": ["ant", "ant", "bee", "bee", "cat", "cat"], "test": ["ant", "bee", "cat"]}
    assert not read.warnings
    rows = open_rows(data, "train")
    assert [rows.read(position) for position in range(6)] == IMAGES[:6]
    assert rows.labels.tolist() == [0, 0, 1, 1, 2, 2]
    assert all(os.path.isfile(path) for path in rows.files)
    return read


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_a_zip_reads_as_its_folder_does_and_macos_system_files_are_ignored(tmp_path, method):
    litter = {"__MACOSX/train/ant/._0.jpg": b"\0\5\26\7", "train/.DS_Store": b"\0", "train/ant/Thumbs.db": b"\0"}
    read = assert_whole(write_zip(tmp_path / "archive.zip", WHOLE | litter, method))
    assert read.samples[0].id == "train/ant/0.jpg#0"


@pytest.mark.parametrize("compression", ["", "gz", "bz2", "xz"])
def test_a_tar_of_class_folders_is_no_webdataset(tmp_path, compression):
    members = reversed(under("./birds", WHOLE).items())
    write_tar(tmp_path / f"birds.tar.{compression}".rstrip("."), members, compression)
    assert_whole(tmp_path)
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    "command",
    [
        *(f"tar --format={form} -czf ../data/a.tgz ." for form in ("gnu", "pax")),
        "zip -qry ../data/a.zip .",
        "zip -qr -fz ../data/a.zip .",
    ],
)
def test_what_gnu_tar_and_info_zip_write_keeps_long_names_accents_and_links(tmp_path, command):
    if not shutil.which(command[:3]):
        pytest.skip(f"{command[:3]} is not installed")
    long = "x" * 120
    folder = write_files(tmp_path / "source", {"café/a.jpg": IMAGES[0], f"{long}/{long}.jpg": IMAGES[1]})
    os.link(folder / "café/a.jpg", folder / "café/b.jpg")
    os.symlink("../café/a.jpg", folder / long / "z.jpg")
    (tmp_path / "data").mkdir()
    subprocess.run(command.split(), cwd=folder, check=True)
    read = Read(tmp_path / "data")
    assert read.labels == {"train": ["café", "café", long, long]}
    assert read.images == {"train": [IMAGES[0], IMAGES[0], IMAGES[1], IMAGES[0]]}


@pytest.mark.parametrize("members", [TRAIN, under("train", TRAIN), under("images", TRAIN)])
def test_a_split_that_is_still_zipped_joins_the_unpacked_one(tmp_path, members):
    write_zip(tmp_path / "train.zip", members)
    assert_whole(write_files(tmp_path, under("test", TEST)))


def test_archives_inside_an_archive_are_read(tmp_path):
    train, test = write_zip(tmp_path / "train.zip", TRAIN), write_tar(tmp_path / "test.tgz", TEST, "gz")
    assert_whole(write_zip(tmp_path / "all.zip", {path.name: path.read_bytes() for path in (train, test)}))


def test_a_tar_for_each_class_names_the_classes_and_numbered_volumes_do_not(tmp_path):
    inner = {f"n0{i}440764.tar": write_tar(tmp_path / "one", {f"{i}.JPEG": IMAGES[i]}).read_bytes() for i in (1, 2)}
    assert Read(write_tar(tmp_path / "img_train.tar", inner)).labels == {"train": ["n01440764", "n02440764"]}
    for i in (1, 2):
        write_zip(tmp_path / f"volumes/images_00{i}.zip", {f"{i}.jpg": IMAGES[i]})
    assert Read(tmp_path / "volumes").labels == {"train": [None, None]}


def test_volumes_that_reuse_file_names_lose_no_image(tmp_path):
    for i in (1, 2):
        write_zip(tmp_path / f"part_{i}.zip", {"ant/0.jpg": IMAGES[i], "bee/0.jpg": IMAGES[i + 2]})
    read = Read(
        tmp_path,
    )
    assert sorted(read.images["train"]) == sorted(IMAGES[1:5])
    assert sorted(read.labels["train"]) == ["ant", "ant", "bee", "bee"]


@pytest.mark.parametrize("folder", [".", "archive", "renamed"])
def test_an_archive_beside_its_unpacked_copy_is_read_once(tmp_path, folder):
    write_zip(tmp_path / "archive.zip", WHOLE)
    assert_whole(write_files(tmp_path, under(folder, WHOLE)))
    (tmp_path / folder / "train/cat/1.jpg").unlink()
    assert "unread_files: archive.zip is not read, and its unpacked copy lacks 1 file" in Read(tmp_path).warnings


def test_a_zipped_split_that_equals_another_is_a_leak_and_no_unpacked_copy(tmp_path):
    write_zip(tmp_path / "train.zip", TRAIN)
    assert Read(write_files(tmp_path, under("test", TRAIN))).counts == {"train": 6, "test": 6}


def test_parquet_that_holds_images_outranks_an_archive_beside_it(tmp_path):
    write_zip(write_dataset(tmp_path, 4, 2) / "originals.zip", WHOLE)
    assert Read(tmp_path).dataset.kind == "parquet"


def test_a_member_that_fails_its_checksum_is_one_corrupt_image(tmp_path):
    path = write_zip(tmp_path / "a.zip", WHOLE, zipfile.ZIP_STORED)
    path.write_bytes(path.read_bytes().replace(IMAGES[1], IMAGES[1][:-9] + bytes(9)))
    [lost] = (sample for sample in Read(path).samples if sample.status)
    assert (lost.file, lost.status) == ("train/ant/1.jpg", "corrupt")
    assert "a.zip" in lost.reason


def test_members_with_paths_that_lead_outside_stay_inside(tmp_path):
    path = write_tar(tmp_path / "data/a.tar", {"../../ant/0.jpg": IMAGES[0], "/bee/0.jpg": IMAGES[1]})
    assert [sample.file for sample in Read(path).samples] == ["ant/0.jpg", "bee/0.jpg"]


def test_a_member_that_a_later_one_overwrites_is_named(tmp_path):
    path = write_tar(tmp_path / "a.tar", [*WHOLE.items(), ("test/ant/0.jpg", IMAGES[0])])
    assert "unread_files: test/ant/0.jpg of a.tar is an earlier member" in Read(path).warnings


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        (b"<!DOCTYPE html>", "web page"),
        (b"PK\3\4" + bytes(300), "cut short"),
    ],
)
def test_a_download_that_is_no_archive_says_what_it_is(tmp_path, content, words):
    write_files(tmp_path, {"train.zip": content} | under("test", TEST))
    with pytest.raises(DataError, match=f"train.zip .*{words}"):
        Read(tmp_path)
    assert "unread_files: train.zip" in Read(tmp_path, skip_damaged=True).warnings


def test_a_cut_tar_is_refused_unless_damage_is_skipped(tmp_path):
    path = write_tar(tmp_path / "a.tar", WHOLE)
    path.write_bytes(path.read_bytes()[: path.read_bytes().index(IMAGES[4]) + 100])
    with pytest.raises(DataError, match=r"a\.tar is damaged: it is cut short.*skip_damaged"):
        Read(path)
    read = Read(path, skip_damaged=True)
    assert read.images == {"train": [*IMAGES[:4], None]}
    assert read.samples[-1].status == "corrupt"
    assert "unread_files: a.tar is damaged" in read.warnings


def test_a_zip_of_an_unread_method_says_to_unpack_it(tmp_path):
    with pytest.raises(DataError, match=r"compressed with lzma.*Unpack"):
        Read(write_zip(tmp_path / "a.zip", WHOLE, zipfile.ZIP_LZMA))


@pytest.mark.parametrize("write", [write_zip, lambda path, members: write_tar(path.with_suffix(".tgz"), members, "gz")])
def test_an_archive_that_expands_past_the_limit_is_refused(tmp_path, monkeypatch, write):
    monkeypatch.setattr(streams, "FREE_EXPANSION", 0)
    with pytest.raises(DataError, match="over 200 times its size"):
        Read(write(tmp_path / "a.zip", {"ant/0.bmp": bytes(4 << 20)}))


def test_an_archive_that_changes_after_opening_is_not_read(tmp_path):
    rows = open_rows(write_zip(tmp_path / "a.zip", WHOLE), "train")
    write_zip(tmp_path / "a.zip", TRAIN)
    with pytest.raises(DataError, match=r"a\.zip has changed"):
        rows.read(0)


@pytest.mark.parametrize("is_large", [False, True])
@pytest.mark.parametrize(
    "write",
    [
        lambda path, members: write_zip(path / "a.zip", members),
        lambda path, members: write_tar(path / "a.tar", members),
    ],
)
def test_tables_and_masks_inside_an_archive_are_read_and_other_members_are_named(
    tmp_path, monkeypatch, write, is_large
):
    if is_large:
        monkeypatch.setattr(archive_members, "_LARGEST_HELD", 0)
    masks = [encode(picture(seed).convert("L").point(lambda value: 255 * (value > 128)), "PNG") for seed in range(4)]
    members = {f"images/{i}.jpg": IMAGES[i] for i in range(4)} | {f"masks/{i}.png": masks[i] for i in range(4)}
    members |= {"labels.csv": b"image,label\n0.jpg,ant\n1.jpg,bee\n2.jpg,ant\n3.jpg,bee\n", "more.h5": b"\x89HDF"}
    read = Read(write(tmp_path, members))
    assert (read.images, read.labels) == ({"train": IMAGES[:4]}, {"train": ["ant", "bee"] * 2})
    assert [row["mask"]["bytes"] for row in read.other] == masks
    assert "unread_files" in read.warnings and "more.h5" in read.warnings


def test_a_table_beside_tars_of_bare_images_labels_them(tmp_path):
    for i in range(2):
        write_tar(tmp_path / f"00{i}.tar", {f"{i}{name}.jpg": IMAGES[2 * i + j] for j, name in enumerate("ab")})
    write_files(tmp_path, {"metadata.csv": b"file_name,label\n0a.jpg,ant\n0b.jpg,bee\n1a.jpg,bee\n1b.jpg,ant\n"})
    assert Read(tmp_path).labels == {"train": ["ant", "bee", "bee", "ant"]}


def test_an_archive_of_other_images_beside_a_dataset_is_not_merged_in_silence(tmp_path):
    write_files(tmp_path, {f"{name}/{n}.jpg": IMAGES[n] for name in ("ant", "bee") for n in range(6)})
    write_zip(tmp_path / "rejected.zip", {"x.jpg": IMAGES[8]})
    assert "the images in rejected.zip belong" in Read(tmp_path).warnings
    assert "rejected.zip" not in Read(tmp_path, layout="{label}/*").warnings


@pytest.mark.parametrize("name", ["train/dog/", "train/dog/.gitkeep"])
def test_an_empty_class_folder_in_an_archive_is_named(tmp_path, name):
    assert "empty_class_folder" in Read(write_zip(tmp_path / "a.zip", WHOLE | {name: b""})).warnings


def test_a_zip_whose_names_are_not_utf8_is_refused_and_gives_no_garbled_class(tmp_path):
    path = write_zip(tmp_path / "data.zip", {"XXXX/0.jpg": IMAGES[0], "bee/0.jpg": IMAGES[1]})
    path.write_bytes(path.read_bytes().replace(b"XXXX/", "蚂蚁/".encode("gbk")))
    with pytest.raises(DataError, match=r"data\.zip has a name that is not UTF-8.*Unpack"):
        Read(path)
