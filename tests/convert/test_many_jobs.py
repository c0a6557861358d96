"""The conversion as many jobs: what each reads, what a change rewrites, and what may be lost in between."""

import os
import random
import shutil
from collections import Counter

import pyarrow as pa
import pytest
from builders import encode, jpegs, picture, write_shard, write_table
from convert.converting import convert, identities, row_numbers, stored
from workflow_runner import PROJECT, contents

from trainready import TrainreadyError
from trainready._stages.convert import rows, selection
from trainready._stages.convert.result import WriteResult
from trainready._writers.parquet import ParquetWriter

pytestmark = pytest.mark.usefixtures("small_files")

IMAGES = jpegs(48)
MANY_JOBS = {"part_mb": 0.008}


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    folder = tmp_path_factory.mktemp("source")
    captions = {"caption": [f"picture {row}" for row in range(48)]}
    write_shard(folder / "train.parquet", IMAGES, other=captions, row_group_size=12, compression="zstd")
    return folder


@pytest.fixture(scope="module")
def scanned(source, tmp_path_factory):
    return convert(source, tmp_path_factory.mktemp("scanned"), "repair", **MANY_JOBS).layout.root


@pytest.fixture
def results(scanned, tmp_path):
    return shutil.copytree(scanned, tmp_path / "results")


@pytest.fixture
def run(source, results):
    return lambda *stages, **settings: convert(source, results, *stages, **MANY_JOBS, **settings)


@pytest.fixture
def parts_read(monkeypatch):
    """How often each part of the source was opened for its images."""
    counts, read = Counter(), rows.read_batches
    monkeypatch.setattr(rows, "read_batches", lambda part, *rest: counts.update([part.name]) or read(part, *rest))
    return counts


def rewritten(run, stage="write_parquet"):
    return sum(run.result(stage, WriteResult, job).rewritten for job in run.plan.job_names(stage))


def test_shuffled_files_are_the_same_from_many_jobs_which_read_the_source_twice(source, run, results, parts_read):
    settings = {"formats": ["parquet", "webdataset"], "shuffle_seed": 3, "num_shards": 4}
    many = run(**settings)
    assert len(many.plan.jobs["write_parquet"]) == len(many.plan.jobs["spool_parquet"]) > 2
    # Once to write each format, and once to check it.
    assert set(parts_read.values()) == {4}
    assert not list(results.glob("stages/spool_*/cache/*"))
    one = convert(source, results.with_name("one"), **settings)
    assert len(one.plan.jobs["write_parquet"]) == 1 and not one.plan.jobs["spool_parquet"]
    for name in ("clean", "webdataset"):
        assert contents(results / name) == contents(one.layout.root / name)
    assert sorted(row_numbers(stored(results))) == list(range(48)) != row_numbers(stored(results))


@pytest.mark.parametrize("seed", [None, 1])
def test_two_edits_rewrite_only_the_files_that_hold_their_images(run, results, tmp_path, seed):
    run(shuffle_seed=seed)
    before, ids = identities(results / "clean"), [row["id"] for row in stored(results)]
    (tmp_path / "edits.csv").write_text(f"id,action,value\n{ids[0]},drop,\n{ids[-1]},relabel,ant\n")
    edited = run(shuffle_seed=seed, edits=str(tmp_path / "edits.csv"))
    assert [row["id"] for row in stored(results)] == ids[1:] and stored(results)[-1]["label"] == 0
    after = identities(results / "clean")
    assert len(before) > 5 and after[1:-1] == before[1:-1] and after[0] != before[0]
    assert rewritten(edited) <= 2


def test_an_image_added_to_a_folder_leaves_most_files_as_they_were(tmp_path):
    for row, image in enumerate(IMAGES):
        (tmp_path / "data/ant").mkdir(parents=True, exist_ok=True)
        (tmp_path / f"data/ant/{row}.jpg").write_bytes(image)
    (tmp_path / "data/ant/20.jpg").rename(tmp_path / "later.jpg")
    before = identities(convert(tmp_path / "data", tmp_path / "results").layout.clean)
    (tmp_path / "later.jpg").rename(tmp_path / "data/ant/20.jpg")
    after = identities(convert(tmp_path / "data", tmp_path / "results").layout.clean)
    assert 0 < len(set(after) - set(before)) <= 2 < len(before) / 2


def test_adding_and_removing_a_format_leaves_the_other_and_its_timings_alone(run, results):
    alone, jobs = run(), []
    before = identities(results / "clean")
    both = run(formats=["parquet", "webdataset"], before_job=lambda stage, part: jobs.append(stage))
    assert set(jobs) == {"spool_webdataset", "write_webdataset", "check_webdataset", "archive", "verify"}
    assert all(both.plan.keys[stage] == alone.plan.keys[stage] for stage in ("time_loaders", "loader_memory"))
    run()
    assert identities(results / "clean") == before
    assert not (results / "webdataset").exists() and not list(results.glob("stages/write_webdataset/*"))


def test_the_cache_takes_no_disk_beside_the_published_files(run, results):
    run(shuffle_seed=1)
    run()
    assert sorted(identities(results / "stages/write_parquet")) == sorted(identities(results / "clean"))


def test_without_hard_links_the_files_are_copied_and_the_estimate_says_so(run, results, monkeypatch, capsys):
    def refuse(*arguments):
        raise PermissionError

    monkeypatch.setattr(os, "link", refuse)
    run()
    assert [row["image"]["bytes"] for row in stored(results)] == IMAGES
    assert "for stages/" in capsys.readouterr().err


def test_a_damaged_file_that_the_user_deletes_is_written_again_and_no_other(run, results):
    run()
    whole, before = contents(results / "clean"), identities(results / "clean")
    shard = min(results.glob("clean/train/*"))
    times = shard.stat()
    with open(shard, "r+b") as file:
        file.write(b"rot!")
    os.utime(shard, ns=(times.st_atime_ns, times.st_mtime_ns))
    shard.unlink()
    assert rewritten(run()) == 1
    assert contents(results / "clean") == whole and identities(results / "clean")[1:] == before[1:]


@pytest.mark.parametrize("purged", ["*", "select/*.arrow", "repair/*.images", "write_parquet/cache", "check_*/*"])
def test_purged_files_under_stages_are_made_again(run, results, purged):
    run(resize=40)
    whole, before = contents(results / "clean"), identities(results / "clean")
    for path in list(results.glob(f"stages/{purged}")):
        shutil.rmtree(path) if path.is_dir() else path.unlink()
    (results / "clean/manifest.json").unlink()
    run(resize=40)
    assert contents(results / "clean") == whole and len(identities(results / "clean")) == len(before)


def test_a_write_job_reads_from_the_source_what_its_spool_has_lost(run, results):
    def damage_the_spool(stage, part):
        if stage == "write_parquet" and part.startswith("1-"):
            for number, piece in enumerate(sorted(results.glob("stages/spool_parquet/cache/*/*/*"))):
                piece.unlink() if number % 2 else os.truncate(piece, piece.stat().st_size // 2)

    run(shuffle_seed=1, before_job=damage_the_spool)
    assert sorted(row["image"]["bytes"] for row in stored(results)) == sorted(IMAGES)


@pytest.mark.parametrize(("column", "words"), [("caption", "other columns"), ("label", "label"), ("id", "id")])
def test_a_file_that_differs_from_the_source_is_not_published(run, results, monkeypatch, column, words):
    def reversed_column(table):
        return table.set_column(table.schema.get_field_index(column), column, table[column][::-1])

    write = ParquetWriter.write
    with (
        monkeypatch.context() as patch,
        pytest.raises(TrainreadyError, match=f"source in the {words} of train.parquet#"),
    ):
        patch.setattr(
            ParquetWriter, "write", lambda self, path, tables: write(self, path, map(reversed_column, tables))
        )
        run()
    assert not (results / "clean").exists()
    run()
    assert [row["caption"] for row in stored(results)] == [f"picture {row}" for row in range(48)]


def test_labels_are_compared_with_the_source_and_not_with_the_selection(run, monkeypatch):
    def with_wrong_labels(job, columns, *rest):
        write(job, columns | {"label": columns["label"][::-1].copy()}, *rest)

    write = selection.write_selection
    monkeypatch.setattr(selection, "write_selection", with_wrong_labels)
    with pytest.raises(TrainreadyError, match=r"train\.parquet#0 has another label in the source"):
        run()


def test_a_damaged_reencoded_image_is_caught_by_its_hash(run, results):
    run("repair", resize=40)
    recoded = min(results.glob("stages/repair/*.images"))
    recoded.write_bytes(recoded.read_bytes()[::-1])
    with pytest.raises(TrainreadyError, match=rf"{recoded.name} is damaged where it holds train\.parquet#"):
        run(resize=40)


def test_edits_to_the_card_survive_the_next_conversion_with_a_new_checksum(run, results, tmp_path):
    run()
    card = results / "clean/README.md"
    fresh = card.read_text()

    def edited(text):
        return text.replace("---\nconfigs", "---\nlicense: mit  # Ours.\nconfigs") + "\n## Credit\n\nPhotos by us.\n"

    card.write_text(edited(fresh))
    (tmp_path / "edits.csv").write_text("id,action,value\ntrain.parquet#3,drop,\n")
    run(edits=str(tmp_path / "edits.csv"))
    kept = card.read_text()
    card.unlink()
    run(edits=str(tmp_path / "edits.csv"))
    assert kept == edited(card.read_text()) != edited(fresh)
    assert "| train | 47 | 1 |" in kept


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.slow
def test_a_source_disturbed_between_any_two_jobs_gives_the_right_output_or_an_error_that_names_it(tmp_path, seed):
    rng, data, results = random.Random(seed), tmp_path / "data", tmp_path / "results"
    # These all have one size, and the last is re-encoded.
    pictures = [encode(picture(n), "PNG", compress_level=0) for n in range(7)] + [encode(picture(7), "TIFF")]
    if seed % 2:
        files = [write_shard(data / f"train-{n}.parquet", pictures[4 * n :][:4], compression="none") for n in range(2)]
    else:
        files = [data / f"{'ab'[n // 4]}/{n}.{'tiff' if n == 7 else 'png'}" for n in range(8)]
        for file, image in zip(files, pictures, strict=True):
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(image)
    convert(data, results, "scan")
    scanned = shutil.copytree(results, tmp_path / "scanned")
    right = contents(convert(data, results).layout.clean)

    def flip(content):
        at = rng.randrange(len(content))
        return content[:at] + bytes([content[at] ^ 16]) + content[at + 1 :]

    harms = [flip, lambda content: content[:-9], lambda content: content.replace(pictures[1], pictures[0]), None]
    for moment in ("repair", "select", "write_parquet", "check_parquet", "assemble", "verify"):
        shutil.rmtree(results)
        shutil.copytree(scanned, results)
        harm, file = rng.choice(harms), rng.choice([files[0], files[1], files[-1]])
        content, status = file.read_bytes(), file.stat()

        def put(content, file=file, status=status):
            file.write_bytes(content)
            os.utime(file, ns=(status.st_atime_ns, status.st_mtime_ns))

        def disturb(stage, part, moment=moment, harm=harm, file=file, content=content, put=put):
            if stage == moment:
                put(harm(content)) if harm else file.unlink(missing_ok=True)

        try:
            convert(data, results, before_job=disturb)
        except TrainreadyError as error:
            assert str(file.relative_to(data)) in str(error)
            assert contents(results / "clean") == {}
        else:
            assert contents(results / "clean") == right
        put(content)


def test_a_row_with_a_list_of_images_can_lose_one_of_them(tmp_path):
    cells = pa.array([[IMAGES[0], b"broken", IMAGES[1]], [IMAGES[2]]], pa.list_(pa.binary()))
    write_table(tmp_path / "data/train.parquet", {"images": cells, "caption": ["three", "one"]})
    convert(tmp_path / "data", tmp_path / "results")
    found = [(row["id"].partition("#")[2], row["caption"]) for row in stored(tmp_path / "results")]
    assert found == [("0.0", "three"), ("0.2", "three"), ("1.0", "one")]


def test_a_released_results_folder_keeps_its_list_of_dropped_images_when_converted_again(tmp_path):
    shutil.unpack_archive(PROJECT / "tests/released/format-1/results-folder.tar.gz", tmp_path, filter="data")
    for path in tmp_path.glob("results/.trainready/**/*.json"):
        path.write_text(path.read_text().replace("/tmp/example", str(tmp_path)))
    convert(tmp_path / "data", tmp_path / "results")
    assert "label_conflict" in (tmp_path / "results/dropped.csv").read_text()
