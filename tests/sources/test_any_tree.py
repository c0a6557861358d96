"""Whatever a folder holds, it is refused with a message, or every file in it is accounted for."""

import json
import tempfile
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st
from trees import MASK, read, tree

from trainready import DataError
from trainready._sources.stored import dump

FOLDERS = ["train", "test", "val", "images", "masks", "ant", "bee", "a", "0", "part_1", "train_ant", "meta", "é"]
CELLS = ["", "0", "1", "-1", "007", "0.5", "ant", "bee", "ant bee", "train", "test", "1.jpg", "ant/1", "x.jpg", "NA"]
HEADS = ["id", "file", "label", "class", "split", "breed", "is_valid", "ant", "", "mask", "labels"]
TABLES = ["labels.csv", "train.csv", "test.txt", "val.txt", "train/a.jsonl", "classes.txt", "x.json", "submission.csv"]

folders = st.lists(st.sampled_from(FOLDERS), max_size=3).map(lambda names: "".join(f"{name}/" for name in names))
photos = st.builds(str.__add__, folders, st.sampled_from(["0.jpg", "1.jpg", "007.png", "x.jpg", "ant.1.jpg", "photo"]))
masks = st.builds(str.__add__, folders, st.sampled_from(["1.png", "1_mask.png"]))


@st.composite
def downloads(draw):
    names = draw(st.lists(photos, min_size=1, max_size=8, unique=True))
    files = dict.fromkeys(draw(st.lists(masks, max_size=2)), MASK)
    keys = st.sampled_from([form for name in names for form in (name, Path(name).name, Path(name).stem)] + ["gone"])
    for table in draw(st.lists(st.sampled_from(TABLES), max_size=3)):
        head = draw(st.lists(st.sampled_from(HEADS), min_size=1, max_size=4))
        cells = st.lists(st.sampled_from(CELLS), min_size=len(head) - 1, max_size=len(head) - 1)
        rows = [[draw(keys), *draw(cells)] for _ in range(draw(st.integers(0, 6)))]
        records = [
            {h: int(c) if c in ("0", "1") else c or None for h, c in zip(head, row, strict=True)} for row in rows
        ]
        if table.endswith((".json", ".jsonl")):
            files[table] = json.dumps(records) if table.endswith(".json") else "\n".join(map(json.dumps, records))
        else:
            lines = [head] * draw(st.booleans()) + rows
            files[table] = "\n".join(map(("," if table.endswith(".csv") else " ").join, lines))
    return names, files


@settings(max_examples=60)
@given(downloads())
def test_every_image_is_read_carried_or_counted_in_a_finding(download):
    names, files = download
    with tempfile.TemporaryDirectory() as folder:
        try:
            reading = read(tree(Path(folder), *names, files=files))
        except DataError:
            return
        dump(reading.dataset)
    left_out = [
        f for f in reading.findings if f.id in ("unread_files", "files_ignored", "masks_found", "layout_uncertain")
    ]
    images = {*names, *(name for name in files if files[name] == MASK)}
    assert images <= {*reading.places, *(name for finding in left_out for name in finding.examples)}
