"""The loaders take a fold."""

import pytest
from builders import jpegs, write_shard
from convert.converting import convert, stored

from trainready import TrainreadyError
from trainready.torchdata import ImageLoader, ParquetImageDataset


def test_validation_is_the_fold_and_train_is_the_rest(tmp_path):
    write_shard(tmp_path / "data/train.parquet", jpegs(18), other={"patient": [row // 2 for row in range(18)]})
    write_shard(tmp_path / "data/test.parquet", jpegs(3, 18))
    convert(tmp_path / "data", tmp_path / "results", folds=3)
    clean, rows = tmp_path / "results/clean", stored(tmp_path / "results")
    assert {row["fold"] for row in stored(tmp_path / "results", "test")} == {-1}
    for fold in range(3):
        train, held = (
            [name for *_, ids in ImageLoader(clean, split, 4, 16, fold=fold, with_ids=True) for name in ids]
            for split in ("train", "val")
        )
        assert held == [row["id"] for row in rows if row["fold"] == fold] and len(held) == 6
        assert sorted(train + held) == sorted(row["id"] for row in rows)
    skipped = [position for position, row in enumerate(rows) if row["fold"] == 1][:2]
    assert len(ParquetImageDataset(clean, "validation", fold=1, skip=skipped)) == 4
    for data, split, words in (
        (clean, "train", "folds are 0, 1 and 2"),
        (clean, "test", "Leave it out"),
        (tmp_path / "data", "train", "folds=5"),
    ):
        with pytest.raises(TrainreadyError, match=words):
            ParquetImageDataset(data, split, fold=3)
