import faulthandler
import os
import signal
import struct
import sys
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pyarrow.parquet as pq
import pytest
from builders import encode, jpegs, write_shard
from PIL import Image
from stage_runner import run_stages

from trainready._stages.audit import measures
from trainready._stages.audit.result import AuditResult
from trainready._stages.audit.workers import Workers

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the faulty decoder reaches a worker only by fork")

IMAGES = jpegs(5)


def examined_with(fault, monkeypatch, timeout=60):
    """Two batches, through a decoder that does `fault` on the third image."""
    decode = measures.decode

    def faulty(data, *arguments, **options):
        if data == IMAGES[2]:
            faulthandler.disable()
            fault()
        return decode(data, *arguments, **options)

    monkeypatch.setattr(measures, "decode", faulty)
    with closing(Workers(1, 10**6, timeout)) as workers:
        columns = workers.examine([(data, None) for data in IMAGES])
        assert workers.examine([(IMAGES[0], None)])["status"] == ("ok",)
    return columns["status"], columns["reason"][2]


def test_a_decoder_that_crashes_costs_one_row(monkeypatch):
    statuses, reason = examined_with(lambda: os.kill(os.getpid(), signal.SIGSEGV), monkeypatch)
    assert statuses == ("ok", "ok", "corrupt", "ok", "ok")
    assert "Segmentation" in reason


@pytest.mark.slow
def test_a_decoder_that_hangs_costs_one_row(monkeypatch):
    statuses, reason = examined_with(lambda: time.sleep(600), monkeypatch, timeout=2)
    assert statuses == ("ok", "ok", "corrupt", "ok", "ok")
    assert "decode_timeout" in reason


def test_an_image_that_always_gets_its_worker_killed_is_too_large(monkeypatch):
    statuses, reason = examined_with(lambda: os.kill(os.getpid(), signal.SIGKILL), monkeypatch)
    assert statuses == ("ok", "ok", "too_large", "ok", "ok")
    assert "memory" in reason


@pytest.mark.parametrize("fault", [signal.SIGKILL, signal.SIGSTOP])
def test_a_worker_that_is_killed_or_stalls_once_costs_nothing(monkeypatch, tmp_path, fault):
    def die_once():
        if not (tmp_path / "died").exists():
            (tmp_path / "died").touch()
            os.kill(os.getpid(), fault)

    assert examined_with(die_once, monkeypatch, timeout=3) == (("ok",) * 5, None)
    assert (tmp_path / "died").exists()


def test_an_image_that_there_is_no_memory_for_is_not_corrupt_and_is_marked_to_be_tried_again(monkeypatch):
    def starve():
        raise MemoryError

    for fault in (starve, lambda: os.kill(os.getpid(), signal.SIGKILL)):
        monkeypatch.setattr(measures, "decode", lambda *arguments, fault=fault, **options: fault())
        with closing(Workers(1, 10**6, 60)) as workers:
            columns = workers.examine([(IMAGES[0], None), (b"<html>", None)])
        assert (columns["status"], columns["short_of_memory"]) == (("too_large", "corrupt"), (True, False))


def test_large_images_are_never_decoded_at_once_though_small_ones_are(monkeypatch, tmp_path):
    decode = measures.decode

    def slow(*arguments, **options):
        start = time.monotonic()
        time.sleep(0.3)
        (tmp_path / str(os.getpid())).write_text(f"{start} {time.monotonic()}")
        return decode(*arguments, **options)

    def overlap(need):
        monkeypatch.setattr(measures, "decode_bytes", lambda header: need)
        with closing(Workers(2, 10**6, 60)) as workers, ThreadPoolExecutor(2) as pool:
            assert all(each["status"] == ("ok",) for each in pool.map(workers.examine, [[(IMAGES[0], None)]] * 2))
        files = list(tmp_path.iterdir())
        first, second = sorted([float(word) for word in file.read_text().split()] for file in files)
        for file in files:
            file.unlink()
        return second[0] < first[1]

    monkeypatch.setattr(measures, "decode", slow)
    assert overlap(1)
    assert not overlap(measures.WORKER_BYTES)


def test_an_image_that_needs_more_than_the_cluster_granted_is_not_decoded(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    monkeypatch.setattr(measures, "decode_bytes", lambda header: 2**30)
    with closing(Workers(1, 10**6, 60)) as workers:
        columns = workers.examine([(IMAGES[0], None)])
    assert (columns["status"], columns["short_of_memory"]) == (("too_large",), (True,))
    assert "1.0 GiB" in columns["reason"][0]


def test_a_few_bytes_that_claim_a_huge_picture_are_never_decoded(monkeypatch):
    gif = encode(Image.new("P", (1, 1)), "GIF")
    gif = gif[:6] + struct.pack("<HH", 21_200, 21_200) + gif[10:]
    webp = encode(Image.new("RGB", (4000, 4000)), "WEBP", lossless=True, method=0)
    monkeypatch.setattr(measures, "decode", None)
    columns = measures.examine([(gif, None), (webp, None)], 450_000_000)
    assert "ok" not in columns["status"] and not any(columns["short_of_memory"])
    assert "decompression bomb" in columns["reason"][1]


def test_a_valid_image_that_ulimit_keeps_from_decoding_is_read_by_the_next_run(tmp_path, monkeypatch):
    def chunk(kind, data):
        return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))

    packer, row = zlib.compressobj(1), bytes(1 + 3 * 13_000)
    pixels = b"".join(packer.compress(row) for _ in range(13_000)) + packer.flush()
    header = chunk(b"IHDR", struct.pack(">IIBBBBB", 13_000, 13_000, 8, 2, 0, 0, 0))
    png = b"\x89PNG\r\n\x1a\n" + header + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")
    write_shard(tmp_path / "data/train.parquet", [png, *IMAGES])
    # The worker alone is limited, to what it has mapped and 300 MiB more: libraries differ in what they map.
    (tmp_path / "site").mkdir()
    (tmp_path / "site/sitecustomize.py").write_text(
        "import os, resource\n"
        "size = lambda: int(open('/proc/self/statm').read().split()[0]) * resource.getpagesize() + (300 << 20)\n"
        "os.register_at_fork(after_in_child=lambda: resource.setrlimit(resource.RLIMIT_AS, (size(), size())))\n"
    )

    def audited():
        run = run_stages(tmp_path / "data", tmp_path / "results", "audit", threads=1)
        findings = {finding.id: finding for finding in run.result("audit", AuditResult).findings}
        return pq.read_table(run.layout.images_table)["status"].to_pylist(), findings

    with monkeypatch.context() as limited:
        limited.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
        statuses, findings = audited()
    assert statuses == ["too_large", *["ok"] * 5]
    assert "not enough memory" in findings["too_large"].message and "tried again" in findings["too_large"].remedy
    assert audited()[0] == ["ok"] * 6
