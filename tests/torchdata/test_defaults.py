"""What the loaders do when they are told only the data and the split."""

import json
import re
import subprocess
import sys

import pytest
import torch
from builders import encode, jpegs, picture, write_shard

from trainready import Stop
from trainready._sources.opening import open_dataset
from trainready.torchdata import ImageLoader, ParquetImageDataset

COUNT = 21
SOME = [-1 if row % 4 == 1 else row for row in range(COUNT)]
LABELLED = [label for label in SOME if label >= 0]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """Each image's label is its position, where it has one."""
    folder, images, classes = tmp_path_factory.mktemp("data"), jpegs(COUNT), list(map(str, range(COUNT)))
    for name, labels in {"train": range(COUNT), "validation": range(COUNT), "test": [-1] * COUNT}.items():
        write_shard(folder / f"whole/{name}.parquet", images, list(labels), classes)
        write_shard(folder / f"some/{name}.parquet", images, SOME, classes)
    return folder


def loader(data, split="train", **options):
    return ImageLoader(data, split, **{"batch_size": 5, "image_size": 8, "num_workers": 0, **options})


def labels(batches):
    return [label for _, batch in batches for label in batch.tolist()]


def test_only_train_is_shuffled(data):
    train, validation = loader(data / "whole"), loader(data / "whole", "val")
    assert labels(validation) == labels(validation) == validation.targets.tolist() == list(range(COUNT))
    assert sorted(first := labels(train)) == list(range(COUNT)) != first != labels(train)
    assert labels(loader(data / "whole/validation.parquet", "validation")) == list(range(COUNT))


@pytest.mark.parametrize("world_size", [2, 4, 30])
def test_the_ranks_give_each_validation_image_once(data, world_size):
    shares = [labels(loader(data / "whole", "validation", rank=r, world_size=world_size)) for r in range(world_size)]
    assert shares == [list(range(rank, COUNT, world_size)) for rank in range(world_size)]


def test_with_no_seed_the_order_follows_the_global_one(data):
    def order(global_seed, **options):
        torch.manual_seed(global_seed)
        return labels(loader(data / "whole", **options))

    assert order(1) == order(1) == order(9, seed=1) != order(2)
    first = {"rank": 0, "world_size": 3}
    assert order(1, **first) == order(1, **first) != order(2, **first)
    assert sorted(label for rank in range(3) for label in order(rank, rank=rank, world_size=3)) == list(range(COUNT))


def test_a_rank_with_a_seed_of_its_own_resumes(data):
    options = {"batch_size": 2, "rank": 1, "world_size": 2}
    torch.manual_seed(1)
    begun = loader(data / "whole", **options)
    next(batches := iter(begun))
    torch.manual_seed(2)
    resumed = loader(data / "whole", **options)
    resumed.load_state_dict(json.loads(json.dumps(begun.state_dict())))
    assert labels([*resumed, *resumed]) == labels([*batches, *begun])


RANK = """
import json, sys, torch
from trainready.torchdata import ImageLoader

data, store, rank = sys.argv[1:]
torch.distributed.init_process_group("gloo", f"file://{store}", rank=int(rank), world_size=2)
torch.manual_seed(7 + int(rank))
loader = ImageLoader(data, batch_size=21, image_size=8, num_workers=0)
print(json.dumps([loader.state_dict(), next(iter(loader))[1].tolist()]))
torch.distributed.barrier()
"""


def test_distributed_ranks_take_the_global_seed_of_rank_0(data, tmp_path):
    command = [sys.executable, "-c", RANK, data / "whole", tmp_path / "store"]
    ranks = [subprocess.Popen([*command, str(rank)], stdout=subprocess.PIPE, text=True) for rank in range(2)]
    (state, first), (other, second) = (json.loads(rank.communicate()[0].splitlines()[-1]) for rank in ranks)
    whole = labels(loader(data / "whole", seed=7))
    assert (state, first, second) == (other, whole[::2], whole[1::2])


def test_a_label_of_minus_one_comes_only_when_asked_for(data):
    with pytest.warns(UserWarning, match="5 images with no label"):
        train, validation = loader(data / "some", weights="balanced"), loader(data / "some", "validation")
    with pytest.warns(UserWarning, match="5 images with no label"):
        dataset = ParquetImageDataset(data / "some", skip=[0])
    assert sorted(labels(train)) == labels(validation) == validation.targets.tolist() == LABELLED
    assert [label for _, label in dataset] == dataset.targets.tolist() == LABELLED[1:]
    assert labels(loader(data / "some", "validation", with_unlabelled=True)) == SOME
    assert labels(loader(data / "whole", "test")) == [-1] * COUNT


def test_leaving_out_the_unlabelled_keeps_images_ids_and_labels_together(data, tmp_path):
    options = {"batch_size": COUNT, "with_ids": True}
    every, _, _ = next(iter(loader(data / "some", "validation", with_unlabelled=True, **options)))
    images, kept, kept_ids = next(iter(loader(data / "some", with_unlabelled=False, cache=tmp_path, **options)))
    assert torch.equal(images, every[kept]) and kept_ids == [f"train.parquet#{row}" for row in kept.tolist()]


@pytest.mark.filterwarnings("ignore:.*no label")
def test_an_epoch_that_was_begun_under_the_earlier_defaults_ends_under_them(data):
    earlier = loader(data / "some", "validation", shuffle=True, seed=0, exact=False, with_unlabelled=True)
    next(batches := iter(earlier))
    state = {"format_version": 1, "epoch": 0, "batch": 1, "seed": 0, "shuffle": True}
    resumed = loader(data / "some", "validation")
    resumed.load_state_dict(state | {"images": COUNT, "batch_size": 5, "world_size": 1})
    assert resumed.state_dict() == earlier.state_dict()
    assert (labels(resumed), labels(resumed)) == (labels(batches), LABELLED)


def test_a_list_of_datasets_is_joined(tmp_path):
    for name in "ab":
        write_shard(tmp_path / name / "test.parquet", jpegs(2))
    assert labels(loader([tmp_path / "a", tmp_path / "b"], "test")) == [0, 1, 0, 1]


def test_class_map_renames_merges_and_removes(tmp_path):
    write_shard(tmp_path / "test.parquet", jpegs(4))
    options = {"class_map": {"ant": "bug", "bee": None, "dog": "bug"}}
    mapped, dataset = loader(tmp_path, "test", **options), ParquetImageDataset(tmp_path, "test", **options)
    assert (
        (mapped.classes, labels(mapped)) == (dataset.classes, dataset.targets.tolist()) == (["bug", "cat"], [0, 1, 0])
    )


@pytest.mark.parametrize("make", [ImageLoader, ParquetImageDataset])
def test_a_doubt_stops_the_loader_and_its_choices_are_keywords(tmp_path, make):
    write_shard(tmp_path / "train.parquet", [encode(picture(0), "TIFF", save_all=True, append_images=[picture(1)])])
    with pytest.raises(Stop, match="has further pages") as caught:
        make(tmp_path)
    assert len(make(tmp_path, **eval(f"dict({str(caught.value).splitlines()[-1]})"))) == 1


@pytest.mark.parametrize("make", [ImageLoader, ParquetImageDataset])
def test_a_doubt_in_reading_stops_the_loader_in_the_workflows_words(tmp_path, make):
    for name, content in {"images/a.jpg": jpegs(1)[0], "labels/a.txt": b"0 .5 .5 .2 .2"}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_bytes(content)
    (tmp_path / "data.yaml").write_text("train: images\nnames: [ant\n")
    [doubt] = [note for note in open_dataset(tmp_path).notes if note.stops]
    with pytest.raises(Stop, match=re.escape(doubt.message)):
        make(tmp_path)
