"""Pictures that share only their background are no copies, and true copies among them still are."""

from contextlib import closing
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
from audit.photos import ALTERATIONS, photo, photos
from builders import encode
from PIL import Image, ImageDraw, ImageFilter
from stage_runner import run_stages

from trainready._flags import FLAGS
from trainready._pixels.rendering import Rendering
from trainready._stages.audit.backgrounds import BOX, NO_BOXES, Backgrounds
from trainready._stages.audit.duplicates import find_copies
from trainready._stages.audit.measures import examine
from trainready._stages.audit.pool import WorkerPool
from trainready._stages.audit.sketches import SKETCH, Sketches
from trainready._stages.semantic.scenes import SceneSearch
from trainready._stages.semantic.space import Space

CHESS = Path(__file__).resolve().parents[3] / "shared/data/chess"
SIZE = (480, 360)
SCENE = photo(0, SIZE)


def sketches_of(images):
    columns = examine([(data, None) for data in images], 10**8)
    records, store = np.zeros(len(images), SKETCH), Sketches(len(images))
    records["grey"], records["tint"] = columns["sketch"], columns["tint"]
    store.append(records)
    return store, columns["pixel_hash"].view("V16")[:, 0]


def reader(images, decoded):
    def read(rows):
        decoded.extend(rows.tolist())
        yield [(row, images[row], Rendering()) for row in rows.tolist()]

    return read


def groups(images, boxes=NO_BOXES, looks=True, decoded=None):
    read = reader(images, [] if decoded is None else decoded) if looks else None
    threshold = FLAGS["near_duplicate"].threshold.default
    with WorkerPool(2) as pool:
        return find_copies(
            *sketches_of(images), np.ones(len(images), bool), threshold, pool, read, boxes
        ).group.tolist()


def frame(thing, left=200, top=150):
    """The scene with a small thing in it. All things have the same size and tone, so sketches can't tell them apart."""
    cells = np.random.default_rng(thing).permutation(16).reshape(4, 4) % 2 * 200 + 20
    image = SCENE.copy()
    image.paste(Image.fromarray(cells.astype(np.uint8)).resize((20, 20), Image.Resampling.NEAREST), (left, top))
    return image


def box(row, category, left=200, top=150):
    return row, category, np.array([left, top, left + 20, top + 20]) / np.tile(SIZE, 2)


def cut_out(seed):
    """A textured disc on black."""
    texture = np.random.default_rng(seed).normal(170, 60, (256, 256)).clip(0, 255).astype(np.uint8)
    outline = Image.new("L", (256, 256))
    ImageDraw.Draw(outline).ellipse((70, 60, 170, 150), 255)
    inside = Image.fromarray(texture).filter(ImageFilter.GaussianBlur(1.5))
    return Image.composite(inside, Image.new("L", (256, 256)), outline).convert("RGB")


@pytest.mark.parametrize("alteration", ["recompressed", "half size", "brighter", "mirrored", "rotated left"])
def test_a_fixed_cameras_frames_with_other_things_in_one_place_are_no_copies(alteration):
    images = [*(encode(frame(thing)) for thing in range(5)), ALTERATIONS[alteration](frame(0))]
    assert groups(images, looks=False) == [0] * 6
    assert groups(images) == [0, -1, -1, -1, -1, 0]


@pytest.mark.parametrize("alteration", ["recompressed", "mirrored", "centre crop"])
def test_cut_outs_with_one_outline_are_copies_only_if_their_insides_agree(alteration):
    images = [*(encode(cut_out(seed)) for seed in range(3)), ALTERATIONS[alteration](cut_out(1)), *photos(20)]
    assert groups(images, looks=False)[:4] == [0] * 4
    assert groups(images) == [-1, 0, -1, 0, *[-1] * 20]


def test_boxes_show_where_two_frames_of_a_rare_scene_differ():
    images = [encode(frame(0)), encode(frame(1)), *photos(20, start=1)]
    assert groups(images)[:2] == [0, 0]
    assert groups(images, np.array([box(0, 0), box(1, 1)], BOX))[:2] == [-1, -1]
    assert groups(images, np.array([box(1, 0)], BOX))[:2] == [-1, -1]


@pytest.mark.parametrize("alteration", ["recompressed", "half size", "mirrored"])
def test_a_copy_that_was_annotated_twice_and_differently_is_still_a_copy(alteration):
    images = [encode(frame(0)), ALTERATIONS[alteration](frame(0)), *photos(20, start=1)]
    assert groups(images, np.array([box(0, 0), box(0, 1, 20, 20), box(1, 2), box(1, 1, 470, 350)], BOX))[:2] == [0, 0]


def test_ordinary_copies_are_not_decoded_again_nor_a_mirrored_one_whose_boxes_land():
    images, decoded = [encode(frame(0), quality=90), ALTERATIONS["mirrored"](frame(0)), *photos(20, start=1)], []
    assert groups(images, np.array([box(0, 0), box(1, 0, left=260)], BOX), decoded=decoded)[:2] == [0, 0]
    assert decoded == []


def test_the_audit_calls_only_the_true_copy_among_a_fixed_cameras_frames_a_leak(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {f"train/{thing}.jpg": encode(frame(thing)) for thing in range(3)}
    files["test/new.png"] = encode(frame(3), "PNG")
    files["test/old.jpg"] = encode(frame(1).resize((960, 720)).rotate(90, expand=True), exif=exif)
    for name, data in files.items():
        (tmp_path / "data" / name).parent.mkdir(exist_ok=True, parents=True)
        (tmp_path / "data" / name).write_bytes(data)
    rows = pq.read_table(run_stages(tmp_path / "data", tmp_path / "results", "audit").layout.images_table).to_pylist()
    assert [row["file"] for row in rows if row["duplicate_group"] is not None] == ["train/1.jpg", "test/old.jpg"]


def test_embeddings_that_are_close_do_not_make_a_fixed_cameras_frames_likely_copies():
    images = [encode(frame(0)), encode(frame(1)), encode(frame(2)), encode(frame(2), quality=40)]
    images += [encode(frame(thing)) for thing in range(3, 10)] + photos(50, start=1)
    vectors, rows = np.random.default_rng(0).normal(size=(len(images), 64)), np.arange(len(images))
    vectors[[1, 3]] = vectors[[0, 2]] + 0.01
    space, store = Space(len(rows), lambda: [(rows, vectors)]), sketches_of(images)[0]
    with WorkerPool(2) as pool, closing(Backgrounds(store, rows, reader(images, []), NO_BOXES, pool)) as backgrounds:
        unseen, seen = (SceneSearch(space, store, rows, pool, each).pairs() for each in (None, backgrounds))
    assert (0, 1) in zip(unseen.first, unseen.second, strict=True)
    assert list(zip(seen.first, seen.second, strict=True)) == [(2, 3)]


@pytest.mark.skipif(not CHESS.is_dir(), reason="needs the shared data chess")
def test_few_photos_of_one_chess_board_are_leaks_even_without_their_boxes():
    files = sorted(CHESS.rglob("*.jpg"))
    found = np.array(groups([file.read_bytes() for file in files]))
    splits = np.array([file.parent.name for file in files])
    leaks = [
        at for at in np.flatnonzero((found >= 0) & (splits != "train")) if len(set(splits[found == found[at]])) > 1
    ]
    assert len(files) == 289 and 1 <= len(leaks) <= 5
