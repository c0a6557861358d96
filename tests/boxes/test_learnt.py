"""Boxes and masks judged by patch features. benchmarks/box_accuracy.py has the accuracy on real data."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from boxes.shapes import CLASSES, SIDE, drawn, with_faults
from builders import IMAGE_TYPE, encode, write_table
from PIL import Image
from stage_runner import run_stages

from trainready._report.evidence import Evidence
from trainready._report.sections.boxes import boxes_section
from trainready._stages.boxes.annotated import Annotated, Boxes, overlaps
from trainready._stages.boxes.features import Features
from trainready._stages.boxes.grids import GridCache
from trainready._stages.boxes.heads import Heads, Pool, Samples, Training, assign_folds
from trainready._stages.boxes.learning import learn_opinion
from trainready._stages.boxes.patches import input_side, patch_grids
from trainready._stages.boxes.placement import find_misplaced
from trainready._stages.boxes.result import BoxesResult
from trainready._stages.boxes.suspicions import find_suspicions
from trainready._stages.semantic import weights
from trainready._stages.semantic.encoder import Encoder, from_folder

ROWS = np.arange(60)
OTHER_MASK = 3


def as_boxes(objects_of, rows=ROWS):
    table = np.array([[row, *each] for row in rows for each in objects_of(row)])
    corners = np.hstack([table[:, 2:4], table[:, 2:4] + table[:, 4:]]) / SIDE
    return Boxes(table[:, 0].astype(int), corners, table[:, 1].astype(int), np.ones(len(table)))


def test_the_stages_find_a_fault_of_each_kind(tmp_path):
    def mask(seed):
        pixels = np.zeros((SIDE, SIDE), np.uint8)
        for label, x, y, width, height in drawn(seed + 100 * (seed == OTHER_MASK))[1]:
            pixels[y : y + height, x : x + width] = label + 1
        return pixels

    def cells(pictures):
        return pa.array(
            [{"bytes": encode(Image.fromarray(each), "PNG"), "path": None} for each in pictures], IMAGE_TYPE
        )

    objects = [
        {"bbox": [each[1:] for each in with_faults(row)], "category": [CLASSES[each[0]] for each in with_faults(row)]}
        for row in ROWS
    ]
    columns = {"image": cells(drawn(row)[0] for row in ROWS), "mask": cells(map(mask, ROWS)), "objects": objects}
    write_table(tmp_path / "data/train.parquet", pa.table(columns))
    (tmp_path / "own.py").write_text("import torch\ndef build(): return torch.nn.Conv2d(3, 16, 8, 8)\n")
    settings = {"encoder": f"{tmp_path}/own.py:build", "encoder_size": SIDE, "box_format": "xywh"}
    run = run_stages(tmp_path / "data", tmp_path / "results", "boxes", threads=1, **settings)

    table = pq.read_table(run.layout.root / "semantic/boxes.parquet").to_pylist()
    for row, kind in enumerate(("missing_box", "wrong_class", "loose_box")):
        worst, (label, x, y, width, height) = next(each for each in table if each["kind"] == kind), drawn(row)[1][0]
        assert (worst["id"], worst["suggested_class"], worst["flagged"]) == (
            f"train.parquet#{row}",
            CLASSES[label],
            True,
        )
        proposed = np.cumsum(np.reshape(worst["bbox"], (2, 2)), axis=0).reshape(1, 4)
        assert overlaps(proposed, np.array([[x, y, x + width, y + height]])) > 0.6
    assert sum(each["flagged"] for each in table) <= 6
    masks = pq.read_table(run.layout.root / "semantic/masks.parquet").to_pylist()
    assert [each["id"] for each in masks if each["flagged"]] == [f"train.parquet#{OTHER_MASK}"]
    assert (run.layout.root / "semantic/images.parquet").is_file()
    assert not [each for each in run.result("boxes", BoxesResult).findings if each.id.endswith("off_objects")]
    section = boxes_section(Evidence(run), type("Summary", (), {"findings": []}))
    assert len(section.blocks) == 5 and "1 wrong class" in section.sentence


@pytest.fixture(scope="module")
def records():
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, 16, 8, 8)
    return patch_grids(Encoder("own", model, model, SIDE, is_users=True), np.stack([drawn(row)[0] for row in ROWS]))


@pytest.mark.parametrize(
    ("fault", "reading"),
    [
        (lambda row: drawn(row + 100)[1], None),
        (lambda row: [[c, y, x, h, w] for c, x, y, w, h in drawn(row)[1]], "x and y are swapped"),
        (lambda row: [[c, x + w / 2, y + h / 2, w, h] for c, x, y, w, h in drawn(row)[1]], "corner is the centre"),
        (lambda row: [[c, x, y, x + w, y + h] for c, x, y, w, h in drawn(row)[1]], "is the far corner"),
    ],
)
def test_boxes_on_no_objects_are_reported_with_the_reading_that_would_fit(records, fault, reading):
    fit, sizes = Features(records, ROWS, torch.device("cpu")).fit, np.full((len(ROWS), 2), SIDE)
    assert find_misplaced(ROWS, as_boxes(with_faults), sizes, fit) is None
    found = find_misplaced(ROWS, as_boxes(fault), sizes, fit)
    assert found.better_if.endswith(reading) if reading else found.better_if is None


def test_no_network_sees_the_group_that_it_judges():
    groups = np.repeat(np.arange(10), 4)
    folds = torch.tensor(assign_folds(groups))
    assert all(len(folds[groups == group].unique()) == 1 for group in range(10))
    assert folds.bincount().tolist() == [8] * 5
    # Each group has a class and a feature of its own, so only a network that had seen it could name its class.
    samples = Samples(torch.eye(10)[groups], torch.tensor(groups), torch.ones(40), folds)
    heads = Heads(samples, 10, torch.nn.functional.cross_entropy, Training((), 40, 32, 0.3, 0, 0))
    assert not (heads(samples.inputs, folds).argmax(1) == samples.targets).any()
    assert (heads(samples.inputs, (folds + 1) % 5).argmax(1) == samples.targets).all()


def test_a_pool_is_bounded_and_keeps_the_weights_in_proportion():
    weights = torch.tensor([1.0] * 990 + [100.0] * 10)
    pool = Pool(2000, 20 * float(weights.sum()))
    for _ in range(20):
        pool.add(Samples(torch.zeros(1000, 2), weights > 1, weights, torch.zeros(1000)))
    held = pool.take()
    assert len(held.inputs) <= 2000
    assert held.weights[held.targets].sum() / held.weights.sum() == pytest.approx(0.5, abs=0.03)


@pytest.mark.parametrize(("name", "shape"), [("auto", (28, 28, 384)), ("resnet18.a1_in1k", (7, 7, 512))])
def test_a_real_encoders_grid_shows_where_an_object_lies(name, shape):
    weights.download(name)
    encoder = from_folder(name, weights.local_folder(name), input_side(name, None))
    encoder.place("cpu")
    square = np.full((1, encoder.side, encoder.side, 3), 128, np.uint8)
    square[0, : encoder.side // 2, 4 * encoder.side // 7 :] = np.resize(
        drawn(0)[0], (encoder.side // 2, 3 * encoder.side // 7, 3)
    )
    [patches] = patch_grids(encoder, square)["patches"].astype(float)
    assert patches.shape == shape
    low, high = shape[0] // 5, 4 * shape[0] // 5
    gaps = np.linalg.norm(patches - patches[high, low], axis=2)
    assert gaps[low, high] > max(gaps[low, low], gaps[high, high])


def test_an_encoder_of_whole_images_gives_no_grid():
    model = torch.nn.Flatten()
    assert patch_grids(Encoder("own", model, model, 8, is_users=True), np.zeros((1, 8, 8, 3), np.uint8)) is None


def test_the_cache_finds_grids_by_hash_and_passes_over_a_piece_that_was_cut(tmp_path, records):
    hashes = np.unique(np.frombuffer(np.random.default_rng(0).bytes(16 * 6), "V16"))
    GridCache(tmp_path, hashes[:3]).add(np.arange(3)[::-1], records[:3][::-1])
    cut = GridCache(tmp_path, hashes[3:])
    cut.add(np.arange(3), records[3:6])
    cut.files()[0].write_bytes(cut.files()[0].read_bytes()[:-1])
    cache = GridCache(tmp_path, hashes[1:])
    cache.read()
    assert cache.absent.tolist() == [2, 3, 4]
    assert (np.load(cache.files()[0])[cache.pointers["place"][:2]] == records[1:3]).all()


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_a_gpu_finds_the_same_faults(records):
    torch.manual_seed(0)
    model = torch.nn.Conv2d(3, 16, 8, 8)
    encoder = Encoder("own", model, model, SIDE, is_users=True)
    encoder.place("cuda")
    on_gpu = patch_grids(encoder, np.stack([drawn(row)[0] for row in ROWS]))
    assert np.abs(on_gpu["patches"].astype(int) - records["patches"]).max() <= 2
    boxes, features = as_boxes(with_faults), Features(on_gpu, ROWS, torch.device("cuda"))
    assert find_misplaced(ROWS, boxes, np.full((len(ROWS), 2), SIDE), features.fit) is None
    annotated = Annotated(boxes, np.zeros(len(boxes), int), boxes[:0], ROWS, np.arange(2), list(CLASSES))
    opinion = learn_opinion(features, annotated, ROWS, assign_folds(ROWS), ROWS >= 0)
    ranked, _ = find_suspicions(opinion, boxes, np.arange(len(boxes)), boxes[:0])
    assert [each.proposed.rows[0] for each in ranked.values()] == [0, 1, 2]
