"""Rows whose bytes are embedded have no path to follow, also where the file keeps no statistics."""

import os

import pytest
from builders import jpegs, write_shard

from trainready._sources.rows.index import open_rows

AS_IN_CLEAN = {"compression": "none", "use_dictionary": False, "write_statistics": ["label"], "row_group_size": 16}


@pytest.mark.parametrize("version", ["1.0", "2.0"])
def test_only_a_file_with_a_row_that_has_no_bytes_has_its_paths_followed(tmp_path, monkeypatch, version):
    images, paths = jpegs(1) * 40, [f"photos/{row}.jpg" for row in range(40)]
    write_shard(tmp_path / "whole/train.parquet", images, paths=paths, data_page_version=version, **AS_IN_CLEAN)
    write_shard(tmp_path / "mixed/train.parquet", [*images[1:], None], paths=paths, **AS_IN_CLEAN)
    (tmp_path / "mixed/photos").mkdir()
    (tmp_path / "mixed/photos/39.jpg").write_bytes(images[0])
    assert open_rows(tmp_path / "mixed", "train").read(39) == images[0]
    asked, lstat = [], os.lstat
    monkeypatch.setattr(os, "lstat", lambda path, **options: asked.append(str(path)) or lstat(path, **options))
    assert len(open_rows(tmp_path / "whole", "train")) == 40
    assert asked and not [path for path in asked if "photos" in path]
