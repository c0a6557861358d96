import collections
import json
import os
import resource
import shutil

import numpy as np
import pytest
import tensorflow as tf
from hypothesis import given, settings
from hypothesis import strategies as st

from trainready import tfdata
from trainready.tfdata import load, save

Point = collections.namedtuple("Point", ["x", "y"])


def values(dataset):
    return [int(value) for value in dataset.as_numpy_iterator()]


def contents(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def shard(folder, index):
    (path,) = folder.glob(f"*/{index:08d}.shard/*.snapshot")
    return path


def in_turn(shards, count):
    return shards.interleave(lambda shard: shard, cycle_length=count)


@pytest.fixture
def numbers(tmp_path):
    """0 to 22 in five shards."""
    save(tf.data.Dataset.range(23), tmp_path / "numbers", num_shards=5)
    return tmp_path / "numbers"


@settings(max_examples=20)
@given(rows=st.integers(0, 60), shards=st.integers(1, 2 * os.cpu_count() + 9), world=st.integers(1, 7), data=st.data())
@pytest.mark.slow
def test_any_selection_keeps_its_order_and_workers_cover_it_exactly(tmp_path_factory, rows, shards, world, data):
    path = tmp_path_factory.mktemp("property") / "saved"
    offset = data.draw(st.integers(0, shards - 1))
    quantity = data.draw(st.integers(1, shards - offset))
    save(tf.data.Dataset.range(rows), path, num_shards=shards)

    chosen = {"shard_offset": offset, "shard_quantity": quantity}
    selected = [row for row in range(rows) if offset <= row % shards < offset + quantity]
    for selection, expected in (({}, list(range(rows))), (chosen, selected)):
        whole = load(path, **selection)
        assert (values(whole), len(whole)) == (expected, len(expected))
        for rank in range(world):
            share = load(path, **selection, rank=rank, world_size=world)
            assert (values(share), len(share)) == (expected[rank::world], len(expected[rank::world]))
    rank = data.draw(st.integers(0, world - 1))
    equal = load(path, **chosen, rank=rank, world_size=world, equal_shares=True)
    assert (values(equal), len(equal)) == (selected[rank::world][: len(selected) // world], len(selected) // world)


@pytest.mark.parametrize("compression", [None, "GZIP"])
def test_nested_ragged_and_sparse_elements_come_back_through_either_loader(tmp_path, compression):
    def element(i):
        ragged = tf.RaggedTensor.from_row_lengths(tf.range(i + 1), [i, 1])
        sparse = tf.SparseTensor([[i]], [tf.cast(i, tf.float16)], [9])
        return {"r": ragged, "s": sparse, "p": Point(i > 2, tf.as_string(i)), "none": None}, (tf.range(i), i)

    def plain(row):
        named, (counting, i) = row
        point, dense = named["p"], tf.sparse.to_dense(named["s"]).numpy().tolist()
        return named["r"].to_list(), dense, bool(point.x), point.y.numpy(), counting.numpy().tolist(), int(i)

    dataset = tf.data.Dataset.range(7).map(element)
    save(dataset, tmp_path / "saved", num_shards=3, compression=compression)
    stock = tf.data.Dataset.load(str(tmp_path / "saved"), compression=compression, reader_func=lambda s: in_turn(s, 3))
    expected = list(map(plain, dataset))
    assert list(map(plain, load(tmp_path / "saved"))) == expected
    assert list(map(plain, stock)) == expected


@pytest.mark.parametrize("structure", [lambda i: (i,), lambda i: Point(i, -i), lambda i: {"only": i}])
def test_an_element_keeps_its_structure(tmp_path, structure):
    dataset = tf.data.Dataset.range(3).map(structure)
    save(dataset, tmp_path / "saved")
    assert list(load(tmp_path / "saved").as_numpy_iterator()) == list(dataset.as_numpy_iterator())


@pytest.mark.parametrize("compression", [None, "GZIP"])
@pytest.mark.parametrize("rows", [0, 2])
def test_fewer_rows_than_shards_open_in_stock_tensorflow(tmp_path, rows, compression):
    save(tf.data.Dataset.range(rows), tmp_path / "saved", num_shards=5, compression=compression)
    assert sorted(values(tf.data.Dataset.load(str(tmp_path / "saved"), compression=compression))) == list(range(rows))
    assert values(load(tmp_path / "saved")) == list(range(rows))


def test_large_rows_keep_their_order_though_threads_read_them(tmp_path):
    save(tf.data.Dataset.range(200).map(lambda i: tf.fill([1 + i % 7 * 2000], i)), tmp_path / "saved", num_shards=9)
    assert values(load(tmp_path / "saved").map(lambda row: row[0])) == list(range(200))


def test_saving_twice_gives_the_same_bytes(tmp_path):
    dataset = tf.data.Dataset.range(40).map(lambda i: {name: tf.as_string(i) for name in "abcdefg"})
    for name in ("first", "second"):
        save(dataset, tmp_path / name, compression="gzip")
    assert contents(tmp_path / "first") == contents(tmp_path / "second")


def test_save_overwrites_only_when_asked_even_the_dataset_that_it_reads(numbers):
    with pytest.raises(tfdata.DatasetExistsError, match="overwrite=True"):
        save(tf.data.Dataset.range(2), numbers)
    save(load(numbers).map(lambda i: -i), numbers, num_shards=2, overwrite=True)
    assert values(load(numbers)) == [-i for i in range(23)]
    assert len(list(numbers.glob("*/*.shard"))) == 2
    assert list(numbers.parent.iterdir()) == [numbers]


def test_save_never_deletes_a_file_that_it_did_not_write(numbers, tmp_path):
    (numbers / "notes.txt").write_text("mine")
    with pytest.raises(FileExistsError, match=r"notes\.txt"):
        save(tf.data.Dataset.range(2), numbers, overwrite=True)
    with pytest.raises(FileExistsError, match="not a saved dataset"):
        save(tf.data.Dataset.range(2), tmp_path, overwrite=True)
    assert (numbers / "notes.txt").read_text() == "mine"


def test_a_save_that_fails_leaves_the_old_dataset_and_nothing_else(numbers):
    before = contents(numbers.parent)
    failing = tf.data.Dataset.range(900).map(lambda i: tf.debugging.check_numerics(1 / tf.cast(800 - i, float), "x"))
    with pytest.raises(tf.errors.InvalidArgumentError):
        save(failing, numbers, overwrite=True)
    assert contents(numbers.parent) == before


@pytest.mark.parametrize(
    ("dataset", "options", "words"),
    [
        (lambda: tf.data.Dataset.range(3).repeat(), {}, "never ends"),
        (lambda: tf.data.Dataset.range(3).window(2), {}, "elements are datasets"),
        (lambda: tf.data.Dataset.range(3), {"num_shards": 0}, "num_shards is 0"),
        (lambda: tf.data.Dataset.range(3), {"compression": "zip"}, "GZIP"),
    ],
)
def test_save_refuses_what_it_cannot_store(tmp_path, dataset, options, words):
    with pytest.raises(ValueError, match=words):
        save(dataset(), tmp_path / "saved", **options)
    assert not list(tmp_path.iterdir())


def test_a_selection_opens_only_its_own_files(numbers):
    for index in (0, 3, 4):
        shard(numbers, index).unlink()
    assert values(load(numbers, shard_offset=1, shard_quantity=2)) == [1, 2, 6, 7, 11, 12, 16, 17, 21, 22]
    assert values(load(numbers, shard_offset=2)) == [2, 7, 12, 17, 22]
    assert values(load(numbers, rank=1, world_size=5, equal_shares=True)) == [1, 6, 11, 16]


def test_more_shards_than_the_soft_limit_of_open_files_work(tmp_path):
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    try:
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))
        save(tf.data.Dataset.range(400), tmp_path / "saved", num_shards=200)
        resource.setrlimit(resource.RLIMIT_NOFILE, (128, hard))
        assert values(load(tmp_path / "saved")) == list(range(400))
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"shard_offset": -1}, "shard_offset is -1, and can't be negative"),
        ({"shard_offset": 5}, "shard_offset 5 is out of range.*5 shards"),
        ({"shard_offset": 1.5}, "not a whole number"),
        ({"shard_quantity": 0}, "shard_quantity is 0, and can't be zero"),
        ({"shard_quantity": -2}, "shard_quantity is -2, and can't be negative"),
        ({"shard_offset": 3, "shard_quantity": 3}, "shard_quantity 3 is out of range.*leaves 2"),
        ({"rank": 2, "world_size": 2}, "rank 2 is out of range"),
        ({"rank": 0, "world_size": 0}, "world_size is 0"),
        ({"rank": 0}, "go together"),
    ],
)
def test_a_selection_that_does_not_exist_is_refused(numbers, options, words):
    with pytest.raises(tfdata.ShardSelectionError, match=words):
        load(numbers, **options)


def test_a_missing_dataset_names_those_nearby(numbers):
    with pytest.raises(tfdata.DatasetNotFoundError, match="does not exist"):
        load(numbers / "nothing")
    with pytest.raises(FileNotFoundError, match="inside it: numbers"):
        load(numbers.parent)


def test_a_missing_spec_can_be_given_but_has_to_fit(numbers):
    (numbers / "dataset_spec.pb").unlink()
    with pytest.raises(tfdata.SpecNotFoundError, match="pass element_spec"):
        load(numbers)
    assert values(load(numbers, tf.TensorSpec((), tf.int64))) == list(range(23))
    with pytest.raises(ValueError, match=r"holds \['int64'\]"):
        load(numbers, (tf.TensorSpec((), tf.int64),) * 2)


@pytest.mark.parametrize(
    ("change", "error"),
    [({"format_version": 2}, tfdata.FormatVersionError), ({"rows": 22}, tfdata.DamagedDatasetError)],
)
def test_a_manifest_of_another_version_or_with_other_content_is_refused(numbers, change, error):
    manifest = numbers / "manifest.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_text()) | change))
    with pytest.raises(error, match=r"manifest\.json"):
        load(numbers)


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda path: shutil.rmtree(path.parent), "is missing"),
        (lambda path: os.truncate(path, 0), "is empty"),
        (lambda path: os.truncate(path, path.stat().st_size // 5 * 4), "is cut short"),
    ],
)
def test_a_lost_or_short_shard_is_refused_by_name(numbers, damage, words):
    damage(shard(numbers, 1))
    with pytest.raises(tfdata.DamagedDatasetError, match=rf"00000001\.shard/00000000\.snapshot {words}"):
        load(numbers)


def test_a_plain_save_over_ours_is_not_answered_with_the_old_rows(numbers):
    tf.data.Dataset.range(3).save(str(numbers))
    with pytest.raises(tfdata.DamagedDatasetError, match=r"snapshot\.metadata has"):
        load(numbers)


def test_tensorflows_own_sharding_gives_workers_disjoint_rows(numbers):
    from tensorflow.python.distribute.input_ops import auto_shard_dataset

    shares = [values(auto_shard_dataset(load(numbers, shuffle=True), 2, worker)) for worker in range(2)]
    assert sorted(shares[0] + shares[1]) == list(range(23))


def test_with_no_seed_the_order_follows_the_global_one_and_ranks_still_agree(numbers):
    def order(global_seed, **options):
        tf.random.set_seed(global_seed)
        return values(load(numbers, shuffle=True, **options))

    try:
        assert order(0) == order(0) != order(2) == order(2)
        assert order(1, seed=5) == order(2, seed=5)
        assert sorted(order(1, rank=0, world_size=2) + order(2, rank=1, world_size=2)) == list(range(23))
    finally:
        tf.random.set_seed(None)


def test_workers_with_different_global_seeds_cover_every_row(numbers, monkeypatch):
    from tensorflow.python.distribute.input_ops import auto_shard_dataset

    monkeypatch.setenv("TF_CONFIG", "{}")
    shares = []
    try:
        for worker in range(2):
            tf.random.set_seed(100 + worker)
            shares += values(auto_shard_dataset(load(numbers, shuffle=True), 2, worker))
    finally:
        tf.random.set_seed(None)
    assert sorted(shares) == list(range(23))


@pytest.mark.parametrize("seed", [0, 7, -1, 2**40])
def test_a_seed_gives_the_epochs_that_tensorflows_own_shuffle_gives(numbers, seed):
    ours, theirs = load(numbers, shuffle=True, seed=seed), load(numbers).shuffle(23, seed)
    assert [len(ours), values(ours), values(ours)] == [23, values(theirs), values(theirs)]
    assert values(ours.repeat(2)) == values(theirs.repeat(2))


def test_a_flipped_bit_stops_the_epoch(numbers):
    data = bytearray(shard(numbers, 1).read_bytes())
    data[-6] ^= 1
    shard(numbers, 1).write_bytes(data)
    with pytest.raises(tf.errors.DataLossError):
        values(load(numbers))


def test_auto_sharding_is_by_data_unless_the_share_is_already_a_workers(numbers):
    policies = tf.data.experimental.AutoShardPolicy
    assert load(numbers).options().experimental_distribute.auto_shard_policy == policies.DATA
    assert load(numbers, rank=0, world_size=2).options().experimental_distribute.auto_shard_policy == policies.OFF


def test_a_distribution_strategy_takes_the_dataset(numbers):
    batches = tf.distribute.MirroredStrategy(["CPU:0"]).experimental_distribute_dataset(load(numbers, batch_size=4))
    assert np.concatenate(list(batches)).tolist() == list(range(23))
    shuffled = load(numbers, batch_size=4, shuffle=True)
    batches = tf.distribute.MirroredStrategy(["CPU:0"]).experimental_distribute_dataset(shuffled)
    assert sorted(np.concatenate(list(batches))) == list(range(23))


def test_shuffling_is_new_each_epoch_repeatable_and_within_the_share(numbers):
    def epochs(**options):
        dataset = load(numbers, shuffle=True, **options)
        return [values(dataset), values(dataset)]

    first, second = epochs(seed=1)
    assert first != second and sorted(first) == sorted(second) == list(range(23))
    assert epochs(seed=1) == [first, second] != epochs(seed=2)
    assert [sorted(epoch) for epoch in epochs(rank=1, world_size=2)] == [list(range(1, 23, 2))] * 2


def test_image_size_is_refused_for_rows_that_are_not_images(numbers):
    with pytest.raises(ValueError, match="image_size needs"):
        load(numbers, image_size=8)
