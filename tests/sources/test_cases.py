"""The collection of small datasets in the forms that users have, where it is present."""

import json
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from stage_runner import run_stages

from trainready import DataError, Stop
from trainready._report.finish import write_summary
from trainready._sources.opening import open_dataset
from trainready._sources.reader import carried_columns
from trainready._stages.inspect.inspect import inspect_dataset

SHARED = Path(__file__).resolve().parents[3] / "shared"
CASES = {
    f"{folder}/{name}": expected
    for folder in ("cases", "layouts")
    if (path := SHARED / folder / "expected.json").is_file()
    for name, expected in json.loads(path.read_text(encoding="utf-8")).items()
}
UNCHECKED = {"what", "or_refused", "data", "set"}
AUDITED = [name for name, case in CASES.items() if name.startswith("cases") or case.keys() & {"flags", "status"}]
AUDITED += [name for name in CASES if "band" in name and name not in AUDITED]


@pytest.mark.parametrize("name", [name for name in CASES if name not in AUDITED] or ["absent"])
def test_a_layout_is_read_as_expected(shared, name):
    expected = CASES[name]
    try:
        dataset = open_dataset(shared / name / expected.get("data", ""))
    except DataError as error:
        assert all(word in str(error).lower() for word in expected.get("refused") or expected["or_refused"]), error
        return
    result = inspect_dataset(dataset)
    counts = zip(
        result.classes, map(sum, zip(*(split.label_counts for split in result.splits), strict=True)), strict=True
    )
    found = {
        "images": {split.name: split.rows for split in result.splits},
        "classes": result.classes,
        "labels": {name: count for name, count in counts if count},
        "columns": [name for name in carried_columns(dataset).schema.names if name in expected.get("columns", ())],
        "mentions": [word for word in expected.get("mentions", ()) if word in str(result.findings)],
    }
    assert {key: found.get(key) for key in expected.keys() - UNCHECKED} == {
        k: expected[k] for k in expected.keys() - UNCHECKED
    }


@pytest.mark.parametrize("name", AUDITED or ["absent"])
def test_a_case_gives_its_expected_result(shared, tmp_path, name):
    expected, data = CASES[name], shared / name
    if "refused" in expected:
        with pytest.raises(DataError) as caught:
            run_stages(data, tmp_path / "results", "inspect")
        assert all(word in str(caught.value).lower() for word in expected["refused"])
        # A refusal that offers ways out is kept for the report.
        assert isinstance(caught.value, Stop) or not (tmp_path / "results").exists()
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
        "mentions": [word for word in expected.get("mentions", ()) if word in json.dumps(summary["findings"]).lower()],
        "labels": Counter(
            summary["classes"][label] for label in images["label"] if 0 <= label < len(summary["classes"])
        ),
    }
    assert {key: found[key] for key in expected.keys() - UNCHECKED} == {
        k: expected[k] for k in expected.keys() - UNCHECKED
    }
