"""Names, columns and times propose groups, and only those that are borne out are used."""

import io
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from builders import write_shard, write_table
from convert.converting import convert, findings
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from trainready import TrainreadyError
from trainready._settings.source import SourceSettings
from trainready._sources.vocabulary import is_group_column
from trainready._stages.audit.result import AuditResult
from trainready._stages.grouping import NO_GROUP, joined
from trainready._stages.inspect.inspect import inspect_any

SCENES, VIEWS = 12, 4


def view(scene, number, taken=None):
    """Rotated and cropped, so that the search for copies can't join it to the scene's other views."""
    rng = np.random.default_rng(scene)
    blobs = rng.normal(rng.uniform(50, 200, 3), rng.uniform(10, 50), (7, 7, 3)).clip(0, 255).astype(np.uint8)
    picture = Image.fromarray(blobs).resize((96, 96), Image.Resampling.BICUBIC).rotate(37 * number)
    exif, file = Image.Exif(), io.BytesIO()
    if taken:
        exif.get_ifd(0x8769)[0x9003] = taken
    picture.crop((16, 16, 80, 80)).save(file, "JPEG", quality=90, exif=exif)
    return file.getvalue()


def audited(folder, name=None, unrelated=False, taken=None, columns=None, **settings):
    """Each scene's last view is in test. Gives the run, each image's group by scene, and the number of group leaks."""
    places = {
        "train": [(s, v) for s in range(SCENES) for v in range(VIEWS - 1)],
        "test": [(s, VIEWS - 1) for s in range(SCENES)],
    }
    for split, own in places.items():
        images = [view(100 + s * VIEWS + v if unrelated else s, v, taken and taken(s, v)) for s, v in own]
        paths = name and [name.format(s=s, v=v, odd=s % 2, half=s // 2, later=v * 3, split=split) for s, v in own]
        other = {column: [value(s, v) for s, v in own] for column, value in (columns or {}).items()}
        write_shard(folder / f"data/{split}.parquet", images, [s % 2 for s, _ in own], ["ant", "bee"], paths, other)
    run = convert(folder / "data", folder / "results", "audit", **settings)
    rows = pq.read_table(run.layout.images_table).to_pylist()
    groups = {(s, row["group"]) for (s, _), row in zip(places["train"] + places["test"], rows, strict=True)}
    return run, groups, sum("group_leak" in row["flags"] for row in rows)


EACH_SCENE = {(scene, scene) for scene in range(SCENES)}
NONE_AT_ALL = {(scene, None) for scene in range(SCENES)}
NAMES = {
    "a{s}_jpg.rf.{s}{v}ab.jpg": "before `.rf.`",
    "{half}_jpg.rf.{s}{v}ab.jpg": "before `.rf.`",
    "leaf {s}_rot{later}_flipLR.jpg": "augmentation",
    "aug_{v}_leaf{s}.jpg": "augmentation",
    "IMG_{s}_MOV-{v}_jpg.rf.{s}{v}ab.jpg": "clip",
    "walk{s}_frame{v:04}.jpg": "clip",
    "slide{s}_x{v}00_y0.jpg": "tile",
    "patient{s:03}_{v}a.jpg": "individual",
    "{split}/video_{s}/{v}.jpg": "folder of a clip",
    "{split}/x{s}q/{s}{v}z.jpg": "the folder",
    "p{s}_0_{v}00.jpg": "two numbers",
    "x{s}q_{v}.jpg": "last number",
    "IMG_20240301_10{s:02}{later:02}.jpg": "moment in the name",
}


@pytest.mark.parametrize("name", NAMES)
def test_a_name_that_the_pictures_bear_out_gives_groups_and_leaks(tmp_path, name):
    run, groups, leaks = audited(tmp_path, name)
    assert (groups, leaks) == (EACH_SCENE, SCENES)
    found = findings(run, "audit")
    assert NAMES[name] in found["grouped"]["message"] and found["group_leak"]["severity"] == "fail"


@pytest.mark.parametrize("name", list(NAMES)[::2])
def test_the_same_name_on_unrelated_pictures_is_no_group(tmp_path, name):
    assert audited(tmp_path, name, unrelated=True)[1:] == (NONE_AT_ALL, 0)


@pytest.mark.parametrize("unrelated", [False, True])
def test_a_burst_is_found_by_the_time_in_exif(tmp_path, unrelated):
    groups = audited(tmp_path, unrelated=unrelated, taken=lambda s, v: f"2024:03:01 {s:02}:00:{2 * v:02}")[1]
    assert groups == (NONE_AT_ALL if unrelated else EACH_SCENE)


def test_clips_that_are_numbered_again_in_each_split_do_not_leak(tmp_path):
    for split, first in (("train", 0), ("test", 50)):
        for clip in range(8):
            (folder := tmp_path / f"data/{split}/ant").mkdir(parents=True, exist_ok=True)
            for frame in range(3):
                (folder / f"clip{clip}_frame{frame}.jpg").write_bytes(view(first + clip, frame))
    table = pq.read_table(convert(tmp_path / "data", tmp_path / "results", "audit").layout.images_table)
    assert table["group"].to_pylist() == [row // 3 for row in range(48)]


def test_many_photos_with_one_name_do_not_become_a_group_beside_true_versions(tmp_path):
    images = [view(row // 3, row % 3) for row in range(36)] + [view(100 + row, 0) for row in range(60)]
    paths = [f"{row // 3 if row < 36 else 'image'}_jpg.rf.{row:x}.jpg" for row in range(96)]
    write_shard(tmp_path / "data/train.parquet", images, [0] * 96, paths=paths)
    table = pq.read_table(convert(tmp_path / "data", tmp_path / "results", "audit").layout.images_table)
    groups = table["group"].to_pylist()
    assert groups[:36] == [row // 3 for row in range(36)] and groups.count(None) >= 45
    assert max(map(groups.count, set(groups) - {None})) <= 4


def test_real_photos_are_not_grouped_by_the_kinds_in_their_names(shared, tmp_path):
    table = pq.read_table(shared / "data/grocery/train-00000-of-00004.parquet", columns=["image"])
    write_table(tmp_path / "data/train.parquet", {"image": table["image"]})
    assert not convert(tmp_path / "data", tmp_path / "results", "audit").result("audit", AuditResult).groupings


def test_a_column_is_used_for_its_name_or_its_pictures_but_not_where_it_restates_the_label(tmp_path):
    scene, label = (lambda s, v: f"p{s}"), (lambda s, v: s % 2)
    assert audited(tmp_path / "a", unrelated=True, columns={"PatientID": scene})[1] == EACH_SCENE
    assert audited(tmp_path / "b", columns={"tray": scene})[1] == EACH_SCENE
    columns = {"tray": scene, "subject": label, "lesion_id": lambda s, v: "unknown" if v else f"l{s}"}
    assert audited(tmp_path / "c", unrelated=True, columns=columns)[1] == NONE_AT_ALL


def test_group_states_a_column_or_a_pattern_or_none_and_a_wrong_one_is_refused(tmp_path):
    given = {
        "name": "in/x{s}q+{v}.jpg",
        "unrelated": True,
        "columns": {"tray": lambda s, v: s, "patient": lambda s, v: v},
    }
    for group in ("Tray", "{group}+?", "in/x{group}q*.jpg"):
        run, groups, _ = audited(tmp_path, **given, group=group)
        assert groups == EACH_SCENE and len(run.result("audit", AuditResult).groupings) == 1
    assert audited(tmp_path, **given, group="none")[1] == NONE_AT_ALL
    for group, words in (("try", "tray and patient"), ("{group}_*", r"no path, such as in/x0q\+0"), ("*_x", "once")):
        with pytest.raises(TrainreadyError, match=words):
            audited(tmp_path, **given, group=group)


def test_frames_of_one_video_are_no_group_but_a_warning(tmp_path):
    run, groups, _ = audited(tmp_path, "dive_mp4-{s}{v}.jpg", unrelated=True)
    assert groups == NONE_AT_ALL and findings(run, "audit")["one_clip"]["severity"] == "warn"


def test_names_of_columns_that_hold_individuals():
    assert all(map(is_group_column, ["patient", "Patient ID", "patientid", "StudyInstanceUID", "source_video"]))
    assert not any(map(is_group_column, ["patient_age", "person", "id", "video_length", "case", "valid"]))


def test_an_id_is_not_offered_as_the_label(tmp_path):
    (tmp_path / "images").mkdir()
    for row in range(24):
        (tmp_path / f"images/{row}.jpg").write_bytes(view(row, 0))
    (tmp_path / "table.csv").write_text("file,patient_id\n" + "".join(f"{row}.jpg,P{row // 4}\n" for row in range(24)))
    result = inspect_any(str(tmp_path), SourceSettings())
    assert not result.classes and not any(finding.choices for finding in result.findings)


@given(st.lists(st.tuples(st.integers(0, 29), st.integers(0, 29)), max_size=40))
def test_joining_gives_the_connected_components_in_order(pairs):
    parts = [{row} for row in range(30)]
    for pair in pairs:
        parts = [part for part in parts if part.isdisjoint(pair)] + [set().union(*(p for p in parts if p & {*pair}))]
    groups = joined(np.full(30, NO_GROUP), pairs=[np.array(pairs, int).reshape(-1, 2).T])
    found = [set(np.flatnonzero(groups == group)) for group in range(groups.max() + 1)]
    assert found == sorted((part for part in parts if len(part) > 1), key=min)


def test_the_clips_of_a_real_export_are_found_and_nothing_else(shared, tmp_path):
    run = convert(shared / "data/aquarium", tmp_path, "audit")
    rows = pq.read_table(run.layout.images_table).to_pylist()
    leaks = [row["path"] for row in rows if "group_leak" in row["flags"] and "leak" not in row["flags"]]
    assert len(leaks) >= 28 and all(re.search(r"_MOV-\d", path) for path in leaks)
