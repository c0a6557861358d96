import io
import json
import multiprocessing
import os
import pickle
import random
import subprocess
import sys
import threading
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest
import torch
from builders import CLASSES, encode, jpegs, write_shard
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from torchvision import transforms
from torchvision.transforms import v2

from trainready import DataError, SettingsError, TrainreadyError
from trainready._sources.cache import ensure_file
from trainready.torchdata import ImageLoader, _crops
from trainready.torchdata._order import batch_count, checked_weights, crop_numbers, epoch_order, rank_batches

COUNT = 23
AUGMENTED = {"random_crop": True, "flip": True}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each image's label is its position."""
    path = tmp_path_factory.mktemp("data") / "train.parquet"
    return write_shard(path, jpegs(COUNT), list(range(COUNT)), classes=map(str, range(COUNT)), row_group_size=5)


def loader(data, **options):
    return ImageLoader(data, **{"batch_size": 4, "image_size": 16, **options})


def epoch(batches):
    images, labels = zip(*batches, strict=True)
    return torch.cat(images), torch.cat(labels)


def same(first, second):
    return all(torch.equal(a, b) for a, b in zip(epoch(first), epoch(second), strict=True))


def test_batches_are_contiguous_uint8_nchw_with_int64_labels(data):
    batches = list(loader(data, shuffle=False))
    assert [images.shape for images, _ in batches] == [(4, 3, 16, 16)] * 5 + [(3, 3, 16, 16)]
    assert all(x.dtype == torch.uint8 and x.is_contiguous() and y.dtype == torch.int64 for x, y in batches)
    assert epoch(batches)[1].tolist() == list(range(COUNT))
    assert (len(loader(data)), len(loader(data, drop_last=True)), len(list(loader(data, drop_last=True)))) == (6, 5, 5)


@pytest.mark.parametrize("size", [(97, 61), (61, 97), (300, 300), (32, 32), (32, 45), (11, 14), (900, 40), (1, 500)])
def test_pixels_match_pillows_antialiased_resize(tmp_path, size):
    noise = np.random.default_rng(0).integers(0, 256, (size[1], size[0], 3), dtype=np.uint8)
    image = encode(Image.fromarray(noise), "PNG")
    [(ours, _)] = ImageLoader(write_shard(tmp_path / "train.parquet", [image]), image_size=32)
    reference = transforms.Compose([transforms.Resize(32), transforms.CenterCrop(32), transforms.PILToTensor()])
    assert (ours[0].int() - reference(Image.open(io.BytesIO(image)))).abs().float().mean() < 0.5


def test_order_and_augmentation_do_not_depend_on_workers_prefetch_or_batch_size(data):
    expected = list(loader(data, num_workers=0, **AUGMENTED))
    for options in ({"num_workers": 1}, {"num_workers": 3, "prefetch_factor": 5}, {"num_workers": 7, "batch_size": 9}):
        assert same(loader(data, **AUGMENTED, **options), expected)


def test_each_epoch_and_seed_has_its_own_order_and_augmentation(data):
    shuffled = loader(data)
    orders = [epoch(each)[1].tolist() for each in (shuffled, shuffled, loader(data, seed=1))]
    assert len(set(map(tuple, orders))) == 3
    assert all(sorted(order) == list(range(COUNT)) for order in orders)
    shuffled.set_epoch(1)
    assert epoch(shuffled)[1].tolist() == orders[1]
    augmented = loader(data, shuffle=False, **AUGMENTED)
    assert not same(list(augmented), list(augmented))


def test_a_pass_that_is_left_early_is_followed_by_a_new_epoch(data):
    left, whole = loader(data), loader(data)
    next(iter(left))
    list(whole)
    assert same(left, whole)


def test_flips_mirror_about_half_of_the_images(data):
    plain, flipped = (epoch(loader(data, shuffle=False, flip=flip))[0] for flip in (False, True))
    mirrored = [torch.equal(a.flip(2), b) for a, b in zip(plain, flipped, strict=True)]
    assert all(was or torch.equal(a, b) for was, a, b in zip(mirrored, plain, flipped, strict=True))
    assert 5 < sum(mirrored) < 18


@pytest.mark.parametrize("shape", [(120, 160), (10, 400)])
def test_random_crops_are_distributed_as_torchvisions(monkeypatch, shape):
    monkeypatch.setattr(_crops, "_resize", lambda pixels, *_: (*pixels[0, 0], *pixels.shape[:2]))
    places = np.stack(np.indices(shape), axis=2)
    numbers = crop_numbers(0, 0, np.arange(2000), _crops.DRAWS)
    ours = [_crops.random_resized_crop(places, 8, (0.08, 1), each) for each in numbers]
    torch.manual_seed(0)
    theirs = [transforms.RandomResizedCrop.get_params(torch.empty(shape), (0.08, 1), (3 / 4, 4 / 3)) for _ in numbers]
    for statistic in (np.mean, np.std):
        assert statistic(ours, axis=0) == pytest.approx(statistic(theirs, axis=0), abs=3)


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 8), st.booleans())
def test_ranks_share_an_epoch_in_equally_many_batches(images, batch_size, world_size, drop_last):
    order = epoch_order(images, 0, 0, True)
    shares = [rank_batches(order, batch_size, rank, world_size, drop_last, False) for rank in range(world_size)]
    assert set(map(len, shares)) == {batch_count(images, batch_size, 0, world_size, drop_last, False)}
    seen = [visit for share in shares for batch in share for visit in batch]
    if drop_last:
        assert len(set(seen)) == len(seen) == images - images % (batch_size * world_size)
    else:
        assert set(seen) == set(range(images))
        assert len(seen) == images or 0 < images % (batch_size * world_size) < world_size


@given(st.integers(1, 60), st.integers(1, 9), st.integers(1, 8))
def test_exact_gives_every_image_once_and_ranks_equally_many_batches_where_they_can(images, batch_size, world_size):
    order = epoch_order(images, 0, 0, True)
    shares = [rank_batches(order, batch_size, rank, world_size, False, True) for rank in range(world_size)]
    assert sorted(visit for share in shares for batch in share for visit in batch) == list(range(images))
    assert all(0 < len(batch) <= batch_size for share in shares for batch in share)
    counts = [batch_count(images, batch_size, rank, world_size, False, True) for rank in range(world_size)]
    assert list(map(len, shares)) == counts
    assert len(set(counts)) == 1 or batch_size == 1 or images < world_size


def test_exact_counts_an_odd_split_once_over_two_ranks(data):
    def labels(**options):
        ranks = [loader(data, batch_size=11, rank=rank, world_size=2, **options) for rank in range(2)]
        return sorted(label for each in ranks for label in epoch(each)[1].tolist())

    assert (len(labels()), labels(exact=True)) == (COUNT + 1, list(range(COUNT)))


def test_ids_name_the_images_of_their_batch(data):
    for _, labels, ids in loader(data, with_ids=True, skip=[1], weights=range(COUNT - 1)):
        assert ids == [f"train.parquet#{label}" for label in labels.tolist()]


def test_ids_of_converted_data_are_those_of_the_source():
    clean = Path(__file__).parents[1] / "released/format-1/clean"
    stored = pq.read_table(clean / "train/train-00000-of-00001.parquet")["id"].to_pylist()
    assert next(iter(ImageLoader(clean, shuffle=False, with_ids=True, skip=[0])))[2] == stored[1:]
    assert stored[0].startswith("train.parquet#")


def test_balanced_classes_come_equally_often_and_unlabelled_images_keep_their_share():
    labels = np.repeat([0, 1, 3, -1], [800, 90, 10, 100])
    order = epoch_order(len(labels), 0, 0, True, checked_weights("balanced", labels))
    assert np.unique(labels[order % len(labels)], return_counts=True)[1] == pytest.approx([100, 300, 300, 300], abs=25)


@given(st.lists(st.integers(0, 9), min_size=1, max_size=40).filter(any), st.integers(0, 9))
def test_an_image_comes_as_often_as_its_weight_says_up_to_rounding(weights, seed):
    count = len(weights)
    order = epoch_order(count, seed, 0, True, checked_weights(torch.tensor(weights), np.zeros(count)))
    assert len(set(order)) == len(order) == count
    assert np.abs(np.bincount(order % count, minlength=count) - np.array(weights) * count / sum(weights)).max() < 1


def test_each_repeat_of_an_image_gets_a_crop_of_its_own(data):
    images, labels = epoch(loader(data, weights=np.arange(COUNT) == 7, **AUGMENTED))
    assert labels.tolist() == [7] * COUNT
    assert len(images.unique(dim=0)) > COUNT - 3


@pytest.mark.parametrize(
    "augment", [lambda images: images.flip(3), transforms.RandomHorizontalFlip(1), v2.RandomHorizontalFlip(1)]
)
def test_augment_takes_a_function_or_a_torchvision_transform(data, augment):
    assert same(loader(data, augment=augment), [(images.flip(3), labels) for images, labels in loader(data)])


def test_augment_comes_before_normalising_and_can_mix_labels(data):
    statistics = {"mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}
    inverted = epoch(loader(data, augment=v2.RandomInvert(1), **statistics))[0]
    torch.testing.assert_close(inverted, v2.Normalize(**statistics)(1 - epoch(loader(data))[0] / 255))
    labels = epoch(loader(data, augment=v2.MixUp(num_classes=COUNT), **statistics))[1]
    torch.testing.assert_close(labels.sum(1), torch.ones(COUNT))


def noisy(images):
    return images + torch.rand(1) + np.random.rand() + random.random()


def test_augment_draws_anew_for_each_batch_epoch_and_rank_and_leaves_the_global_generators_alone(data):
    def seeded_noise(seed, between=list):
        torch.manual_seed(seed), np.random.seed(seed), random.seed(seed)
        return between(), noisy(0).item()

    def noise():
        ranks = [loader(data, augment=lambda x: noisy(0 * x), seed=0, rank=rank, world_size=2) for rank in range(2)]
        return [images.max().item() for each in ranks * 2 for images, _ in each]

    drawn, after = seeded_noise(1, noise)
    assert len(set(drawn)) == len(drawn) == 12
    assert (seeded_noise(2, noise)[0], seeded_noise(1)[1]) == (drawn, after)


@pytest.mark.parametrize("rank", [0, 1])
@pytest.mark.parametrize("options", [{"exact": True, "batch_size": 11}, {"weights": range(COUNT)}])
def test_every_rank_resumes_from_the_state_of_rank_0_with_any_option(data, rank, options):
    def made(rank, **others):
        return loader(data, rank=rank, world_size=2, augment=noisy, with_ids=True, **AUGMENTED, **options, **others)

    first, resumed, whole = made(0, seed=5), made(rank), made(rank, seed=5)
    next(iter(first))
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    for ours, expected in zip([*resumed, *resumed], [*whole, *whole][1:], strict=True):
        assert torch.equal(ours[0], expected[0]) and ours[2] == expected[2]


@pytest.mark.parametrize(("options", "words"), [({"exact": True}, "exact"), ({"weights": range(COUNT)}, "weights")])
def test_a_state_from_mid_epoch_needs_the_same_sampling(data, options, words):
    for saving, loading in (loader(data), loader(data, **options)), (loader(data, **options), loader(data)):
        next(iter(saving))
        with pytest.raises(SettingsError, match=words):
            loading.load_state_dict(saving.state_dict())


@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.parametrize("workers", [0, 2])
def test_a_forked_child_goes_on_with_an_open_pass(data, workers):
    options = {"image_size": 128, "num_workers": workers, "mean": [0.5], "std": [0.5]}
    expected, batches = list(loader(data, **options))[1:], iter(loader(data, **options))
    next(batches)
    child = multiprocessing.get_context("fork").Process(target=lambda: os._exit(not same(batches, expected)))
    child.start()
    child.join(30)
    child.kill()
    assert child.exitcode == 0
    assert same(batches, expected)


def test_ranks_get_disjoint_images_with_the_augmentation_of_one_process(data):
    images, labels = epoch(loader(data, seed=3, **AUGMENTED))
    for rank in range(3):
        assert same(loader(data, seed=3, rank=rank, world_size=3, **AUGMENTED), [(images[rank::3], labels[rank::3])])


@pytest.mark.parametrize("taken", [0, 2, 6])
def test_a_saved_state_resumes_in_mid_epoch_and_goes_on(data, taken):
    first = loader(data, seed=5, **AUGMENTED)
    list(first)
    batches = iter(first)
    for _ in range(taken):
        next(batches)
    resumed = loader(data, num_workers=0, **AUGMENTED)
    resumed.load_state_dict(json.loads(json.dumps(first.state_dict())))
    resumed.set_epoch(1)
    assert same([*resumed, *resumed], [*batches, *first])


def test_a_state_from_another_batch_size_is_refused_only_in_mid_epoch(data):
    first, other = loader(data), loader(data, batch_size=5)
    batches = iter(first)
    next(batches)
    with pytest.raises(SettingsError, match="batch_size 4"):
        other.load_state_dict(first.state_dict())
    list(batches)
    other.load_state_dict(first.state_dict())
    assert other.epoch == 1


def test_normalising_gives_torchvisions_floats(data):
    mean, std = (0.5, 0.4, 0.3), (0.2, 0.3, 0.4)
    expected = transforms.Normalize(mean, std)(epoch(loader(data))[0] / 255)
    torch.testing.assert_close(epoch(loader(data, mean=mean, std=std))[0], expected)


def test_the_cache_gives_the_same_batches_and_is_built_once(data, tmp_path):
    cached = loader(data, cache=tmp_path, flip=True)
    built = cached.cache_file.stat()
    assert same(cached, loader(data, flip=True))
    assert same(pickle.loads(pickle.dumps(loader(data, cache=tmp_path))), loader(data))
    assert (cached.cache_file.stat().st_ino, cached.cache_file.stat().st_mtime_ns) == (built.st_ino, built.st_mtime_ns)
    assert np.array_equal(np.load(cached.cache_file), epoch(loader(data, shuffle=False))[0])
    assert same(*(loader(data, cache=tmp_path, num_workers=workers, **AUGMENTED) for workers in (0, 3)))


def test_the_cache_is_rebuilt_for_other_data_another_size_or_a_cut_file(tmp_path):
    path, cache = write_shard(tmp_path / "data" / "train.parquet", jpegs(6)), tmp_path / "cache"
    cache.mkdir()
    (cache / "train-notes.npy").write_text("mine")
    stale = loader(path, cache=cache).cache_file
    write_shard(path, jpegs(6, start=6))
    assert same(loader(path, cache=cache), loader(path))
    assert not stale.exists()
    assert same(loader(path, cache=cache, image_size=20), loader(path, image_size=20))
    os.truncate(loader(path, cache=cache).cache_file, 1000)
    assert same(loader(path, cache=cache), loader(path))
    assert (cache / "train-notes.npy").read_text() == "mine"


def test_loaders_that_skip_different_images_keep_each_others_cache(data, tmp_path):
    files = {loader(data, cache=tmp_path, skip=skip).cache_file for skip in ([], [1], [2], [])}
    assert len(files) == 3 and all(file.exists() for file in files)


@pytest.mark.parametrize("host", ["this node", "another node"])
def test_a_builder_that_the_lock_does_not_stop_leaves_an_unfinished_cache_alone(tmp_path, monkeypatch, host):
    def build(write):
        ensure_file(tmp_path / "train.1.npy", 0, Path.exists, write, "")

    def overtaken(stream):
        monkeypatch.setattr("socket.gethostname", lambda: host)
        monkeypatch.setattr("psutil.pid_exists", lambda _: host == "this node")
        build(lambda second: second.write(b"second"))
        stream.write(b"first")

    monkeypatch.setattr("fcntl.flock", lambda *_: None)
    monkeypatch.setattr("socket.gethostname", lambda: "this node")
    build(overtaken)
    assert (tmp_path / "train.1.npy").read_bytes() == b"first"


@pytest.mark.filterwarnings("ignore:.*fork")
def test_the_unfinished_cache_of_a_killed_or_long_silent_builder_is_deleted(tmp_path):
    build = partial(ensure_file, tmp_path / "train.1.npy", 0, Path.exists, way_out="")
    killed = multiprocessing.get_context("fork").Process(target=build, args=[lambda _: os._exit(9)])
    killed.start()
    killed.join()
    (silent := tmp_path / ".train.1.npy.elsewhere.partial").touch()
    os.utime(silent, (0, 0))
    assert len(list(tmp_path.glob("*.partial"))) == 2
    build(lambda _: None)
    assert not list(tmp_path.glob("*.partial"))


def test_four_loaders_over_many_files_stay_within_256_descriptors(tmp_path):
    for number in range(80):
        write_shard(tmp_path / f"train-{number}.parquet", jpegs(1), compression="none", use_dictionary=False)
    before, loaders = len(os.listdir("/dev/fd")), [loader(tmp_path) for _ in range(4)]
    assert [len(epoch(each)[1]) for each in loaders] == [80] * 4
    assert len(os.listdir("/dev/fd")) - before < 100


def test_an_unreadable_row_is_named_and_leaves_no_cache(tmp_path):
    path = write_shard(tmp_path / "data" / "train.parquet", [*jpegs(5), jpegs(1)[0][:-300]])
    with pytest.raises(DataError, match=r"train\.parquet#5 .*results/clean"):
        list(loader(path))
    with pytest.raises(DataError, match="#5"):
        loader(path, cache=tmp_path / "cache")
    assert [file.suffix for file in (tmp_path / "cache").iterdir()] == [".lock"]
    assert loader(path, skip=[5], cache=tmp_path / "cache").classes == CLASSES


def test_a_cache_too_large_for_the_disk_is_refused_before_decoding(data, tmp_path):
    with pytest.raises(TrainreadyError, match=r"it needs .*TiB"):
        loader(data, cache=tmp_path, image_size=10**7)


def test_leaving_a_pass_ends_its_threads(data):
    before = set(threading.enumerate())
    batches = iter(loader(data))
    next(batches)
    started = set(threading.enumerate()) - before
    del batches
    for thread in started:
        thread.join(30)
    assert started
    assert not any(thread.is_alive() for thread in started)


def test_a_script_that_ends_in_mid_pass_exits_quietly(data):
    script = f"import trainready.torchdata as t; batches = iter(t.ImageLoader({str(data)!r}, batch_size=2))"
    done = subprocess.run([sys.executable, "-c", f"{script}; next(batches)"], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(
    ("options", "word"),
    [
        ({"batch_size": 0}, "batch_size"),
        ({"num_workers": -1}, "num_workers"),
        ({"rank": 2, "world_size": 2}, "rank"),
        ({"world_size": 2}, "rank"),
        ({"mean": (0.5, 0.5, 0.5)}, "std"),
        ({"crop_scale": (1, 0.5)}, "crop_scale"),
        ({"exact": True, "drop_last": True}, "drop_last"),
        ({"exact": True, "weights": "balanced"}, "weights"),
        ({"weights": "inverse"}, '"balanced"'),
        ({"weights": [1, 2]}, "23 images"),
        ({"weights": [0] * COUNT}, "above 0"),
        ({"weights": [float("nan")] * COUNT}, "finite"),
        ({"augment": [noisy]}, "Compose"),
    ],
)
def test_wrong_values_are_named(data, options, word):
    with pytest.raises(SettingsError, match=word):
        loader(data, **options)


@pytest.mark.gpu
@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
def test_batches_on_a_gpu_equal_those_on_the_cpu(data):
    on_gpu = list(loader(data, device="cuda", **AUGMENTED))
    assert all(images.is_cuda and labels.is_cuda for images, labels in on_gpu)
    assert same([(images.cpu(), labels.cpu()) for images, labels in on_gpu], loader(data, **AUGMENTED))
