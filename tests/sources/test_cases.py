"""The collection of small datasets in the forms that users have, where it is present."""

import json
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from stage_runner import run_stages

from trainready import DataError
from trainready._report.finish import write_summary

EXPECTED = Path(__file__).resolve().parents[3] / "shared/cases/expected.json"
CASES = json.loads(EXPECTED.read_text(encoding="utf-8")) if EXPECTED.is_file() else {"absent": {}}


@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_its_expected_result(shared, tmp_path, name):
    expected, data = CASES[name], shared / "cases" / name
    if "refused" in expected:
        with pytest.raises(DataError) as caught:
            run_stages(data, tmp_path / "results", "inspect")
        assert all(word in str(caught.value).lower() for word in expected["refused"])
        assert not (tmp_path / "results").exists()
        return
    run_stages(data, tmp_path, "inspect", "audit", threads=1)
    write_summary(tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text(encoding="utf-8"))
    images = pq.read_table(tmp_path / "audit/images.parquet").to_pydict()
    flags = Counter(flag for flags in images["flags"] for flag in flags)
    found = {
        "images": {split: figures["images"] for split, figures in summary["splits"].items()},
        "classes": summary["classes"],
        "status": Counter(images["status"]),
        "flags": {flag: flags[flag] for flag in expected.get("flags", ())},
        "duplicate_groups": len(set(images["duplicate_group"]) - {None}),
        "mentions": [word for word in expected.get("mentions", ()) if word in json.dumps(summary["findings"])],
        "what": expected["what"],
    }
    assert {key: found[key] for key in expected} == expected
