"""What the workflow writes, as stock TensorFlow and Keras see it."""

import io
import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import tensorflow as tf
from builders import encode, jpegs, picture, write_shard
from PIL import Image
from stage_runner import run_stages

from trainready._stages.convert.result import PublishResult
from trainready._writers.tfdata import SnapshotWriter
from trainready._writers.writer import OWN_SCHEMA
from trainready.tfdata import load

ROWS = 22
LABELS = [row % 2 for row in range(ROWS)]
SOME_LABELS = [-1, 0, -1, 1, 1, 0, 1]


def tinted(row):
    """Red or blue by its label, and wide or tall."""
    size = (60, 40) if row % 3 else (40, 56)
    return Image.blend(picture(row, size), Image.new("RGB", size, "blue" if row % 2 else "red"), 0.6)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    formats = ["JPEG", "PNG", "TIFF", "GIF", "WEBP", "BMP"]
    images = [encode(tinted(row), formats[row % 6]) for row in range(ROWS)]
    folder = tmp_path_factory.mktemp("source")
    write_shard(folder / "validation.parquet", jpegs(7, start=100), SOME_LABELS, ["red", "blue"])
    return write_shard(folder / "train.parquet", images, LABELS, ["red", "blue"]).parent


@pytest.fixture(scope="module")
def results(source, tmp_path_factory):
    return run_stages(source, tmp_path_factory.mktemp("results"), "verify", num_shards=5).layout.root


def clean_rows(results):
    rows = pq.read_table(results / "clean/train").to_pylist()
    return [{"id": row["id"].encode(), "image": row["image"]["bytes"], "label": row["label"]} for row in rows]


def stored_rows(results):
    """clean/'s rows, in the order in which stock TensorFlow finds them in the shards."""
    stock = tf.data.Dataset.load(
        str(results / "tfdata/train"), reader_func=lambda shards: shards.interleave(lambda rows: rows, cycle_length=5)
    )
    rows = {row["id"]: row for row in clean_rows(results)}
    return [rows[row["id"]] for row in stock.as_numpy_iterator()]


def through_both_decoders(data):
    return np.asarray(Image.open(io.BytesIO(data)).convert("RGB"), int), tf.io.decode_image(data, channels=3).numpy()


def test_stock_tensorflow_opens_a_split_with_no_arguments(results):
    dataset = tf.data.Dataset.load(str(results / "tfdata/train"))
    assert len(dataset) == ROWS
    rows = sorted(dataset.as_numpy_iterator(), key=lambda row: int(row["id"].split(b"#")[1]))
    assert rows == clean_rows(results)


def test_our_shards_are_byte_for_byte_those_that_tensorflow_writes(results, tmp_path):
    rows = stored_rows(results)
    columns = {name: np.array([row[name] for row in rows], int if name == "label" else object) for name in rows[0]}

    def shard_of(row):
        return tf.argmax(row["id"] == columns["id"]) % 5

    tf.data.Dataset.from_tensor_slices(columns).save(str(tmp_path), shard_func=shard_of)
    ours, theirs = (sorted(root.glob("*/*.shard/*")) for root in (results / "tfdata/train", tmp_path))
    assert len(ours) == 5
    assert [path.read_bytes() for path in ours] == [path.read_bytes() for path in theirs]


def test_results_under_a_bracket_load_whole_and_in_order(results, tmp_path):
    moved = shutil.copytree(results / "tfdata", tmp_path / "run[1]/tfdata")
    assert list(load(moved / "train").as_numpy_iterator()) == stored_rows(results) != clean_rows(results)


def labels(batches):
    return [int(label) for _, batch in batches for label in batch]


def test_only_batches_of_train_are_shuffled_anew(results):
    train = load(results / "tfdata/train", batch_size=ROWS)
    first, second = (next(iter(train))["id"].numpy().tolist() for _ in range(2))
    assert first != second and sorted(first) == sorted(second)
    validation = load(results / "tfdata/validation", image_size=8, batch_size=4, with_unlabelled=True)
    assert labels(validation) == labels(validation) == SOME_LABELS


def test_a_label_of_minus_one_comes_only_when_asked_for_and_the_ranks_share_the_rest(results):
    def batches(**options):
        return load(results / "tfdata/validation", image_size=8, batch_size=1, **options)

    with pytest.warns(UserWarning, match="2 images with no label"):
        assert labels(whole := batches()) == [0, 1, 1, 0, 1] and len(whole) == 5
    for options, expected in [
        ({"rank": 0, "world_size": 2}, [0, 1, 1]),
        ({"rank": 1, "world_size": 2}, [1, 0]),
        ({"rank": 0, "world_size": 2, "equal_shares": True}, [0, 1]),
        ({"shard_offset": 0, "shard_quantity": 2}, [0, 0, 1]),
    ]:
        share = batches(with_unlabelled=False, **options)
        assert (labels(share), len(share)) == (expected, len(expected))


def test_a_keras_model_learns_from_the_shards(results):
    dataset = load(results / "tfdata/train", image_size=16, batch_size=8, seed=0)
    assert len(dataset) == 3
    tf.keras.utils.set_random_seed(0)
    layers = tf.keras.layers
    model = tf.keras.Sequential(
        [layers.Input((16, 16, 3)), layers.Rescaling(1 / 255), layers.GlobalAveragePooling2D(), layers.Dense(2)]
    )
    loss = tf.keras.losses.SparseCategoricalCrossentropy(from_logits=True)
    model.compile(tf.keras.optimizers.Adam(0.2), loss)
    assert model.fit(dataset, epochs=6, shuffle=False, verbose=0).history["loss"][-1] < 0.2


def test_compressed_tensors_are_the_pixels_that_decoding_gives(source, results, tmp_path):
    settings = {"tensor_size": 24, "compression": "gzip", "formats": "tfdata", "num_shards": 2}
    run = run_stages(source, shutil.copytree(results, tmp_path / "results"), "verify", **settings)
    assert run.result("pack", PublishResult).splits["train"].rows == ROWS

    stock = tf.data.Dataset.load(str(run.layout.tfdata / "train"), compression="GZIP")
    assert stock.element_spec["image"] == tf.TensorSpec((24, 24, 3), tf.uint8)
    assert len(list(stock)) == ROWS
    stored, decoded = (
        next(load(root / "tfdata/train", image_size=24, batch_size=ROWS, shuffle=False).as_numpy_iterator())
        for root in (run.layout.root, results)
    )
    assert stored[1].tolist() == decoded[1].tolist() == [row["label"] for row in stored_rows(results)]
    assert np.abs(stored[0].astype(int) - decoded[0]).mean() < 1.5


def test_reading_back_finds_the_image_that_does_not_decode(tmp_path):
    images = [encode(picture(0)), encode(picture(1), "TIFF"), encode(picture(2, (10, 20)), "PNG")]
    writer = SnapshotWriter({"tensor_size": None, "compression": "none"}, OWN_SCHEMA, threads=2)
    writer.write(tmp_path / "shard", [pa.table({"id": list("abc"), "image": images, "label": [0] * 3})])
    assert writer.decoded_sizes(tmp_path / "shard", 3).tolist() == [[48, 64], [0, 0], [20, 10]]


@pytest.fixture(scope="module")
def real_images(shared, tmp_path_factory):
    """The converted bytes by file stem."""
    files = [*sorted(shared.glob("data/pngsuite/png/*.png")), *sorted(shared.glob("data/exif/*.jpg"))]
    folder = tmp_path_factory.mktemp("real")
    write_shard(folder / "data/train.parquet", [f.read_bytes() for f in files], paths=[f.name for f in files])
    run = run_stages(folder / "data", folder / "results", "pack", label_column="none", keep="exact_duplicate")
    stored = load(run.layout.tfdata / "train").as_numpy_iterator()
    return {files[int(row["id"].split(b"#")[1])].stem: row["image"] for row in stored}


def test_all_of_pngsuite_comes_out_right_through_pillow_and_tensorflow(shared, real_images):
    expected = np.load(shared / "data/pngsuite/expected_rgba.npz")
    assert len(expected.files) == 161
    for name in expected.files:
        colour, alpha = expected[name][..., :3], expected[name][..., 3:] / 255
        for pixels in through_both_decoders(real_images[name]):
            assert pixels.shape == colour.shape, name
            assert np.abs(pixels - (colour * alpha + 255 * (1 - alpha))).max() <= 2, name


def test_all_eight_exif_photos_come_out_upright_through_pillow_and_tensorflow(shared, real_images):
    upright = np.asarray(Image.open(shared / "data/exif/Landscape_1.jpg"), int)
    for number in range(1, 9):
        for pixels in through_both_decoders(real_images[f"Landscape_{number}"]):
            assert pixels.shape == (1200, 1800, 3)
            # They are not equal: each is marked with its own number.
            assert np.abs(pixels - upright).mean() < 5


def test_validation_is_a_fold_of_train_and_train_is_the_rest(source, results, tmp_path):
    run_stages(source, tmp_path, "verify", folds=3, num_shards=2, encoder="none")
    folds = {row["id"].encode(): row["fold"] for row in pq.read_table(tmp_path / "clean/train").to_pylist()}
    for split, is_held_out in (("train", False), ("validation", True)):
        shares = [load(tmp_path / "tfdata" / split, fold=1, rank=rank, world_size=2) for rank in range(2)]
        ids = [row["id"] for share in shares for row in share.as_numpy_iterator()]
        assert sorted(ids) == sorted(name for name, fold in folds.items() if (fold == 1) == is_held_out)
        assert sum(map(len, shares)) == len(ids)
    with pytest.raises(ValueError, match="has 3 folds"):
        load(tmp_path / "tfdata/train", fold=3)
    with pytest.raises(ValueError, match="has no folds"):
        load(results / "tfdata/train", fold=0)
