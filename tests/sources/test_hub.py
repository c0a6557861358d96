"""hf:// addresses, through the real huggingface_hub and a mock of the Hub on loopback."""

import errno
import hashlib
import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import huggingface_hub.file_download
import pytest
from builders import jpegs, write_shard, write_table
from container_builders import samples_of, write_tar, write_zip

from trainready import DataError
from trainready._settings.source import SourceSettings
from trainready._sources.model import NotDownloaded
from trainready._sources.opening import open_dataset

COMMIT = "0123456789abcdef0123456789abcdef01234567"


class MockHub(BaseHTTPRequestHandler):
    def do_GET(self):
        path, files = unquote(urlsplit(self.path).path), self.server.files
        if "/lab/gated" in path:
            self.answer(403, b"{}", {"X-Error-Code": "GatedRepo"})
        elif "/lab/birds" not in path:
            self.answer(404, b"{}", {"X-Error-Code": "RepoNotFound"})
        elif "/resolve/" in path:
            name = path.split(f"/resolve/{COMMIT}/")[1]
            if name in self.server.failing:
                self.answer(400, b"{}")
                return
            self.server.fetched.add(name)
            self.answer(
                200, files[name], {"X-Repo-Commit": COMMIT, "ETag": f'"{hashlib.sha1(files[name]).hexdigest()}"'}
            )
        elif "/tree/" in path:
            tree = [
                {"type": "file", "path": n, "size": len(c), "oid": hashlib.sha1(c).hexdigest()}
                for n, c in files.items()
            ]
            self.answer(200, json.dumps(tree).encode())
        elif path.endswith(("/birds", "/main", COMMIT)):
            # As for a large repository, the list is cut short.
            info = {"id": "lab/birds", "sha": COMMIT, "siblings": [{"rfilename": name} for name in list(files)[:1]]}
            self.answer(200, json.dumps(info).encode())
        else:
            self.answer(404, b"{}", {"X-Error-Code": "RevisionNotFound"})

    do_HEAD = do_GET

    def answer(self, status, body, headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(tmp_path):
    shard = write_shard(tmp_path / "shard", jpegs(3)).read_bytes()
    server = ThreadingHTTPServer(("127.0.0.1", 0), MockHub)
    server.files = {"small/train.parquet": shard, "large/train.parquet": shard, "load.py": b"", "README.md": b"# Birds"}
    server.fetched, server.failing = set(), set()
    threading.Thread(target=server.serve_forever, daemon=True).start()

    def trainready(*words, **variables):
        environment = {key: value for key, value in os.environ.items() if not key.startswith("HF_")}
        environment |= {"HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}", "HF_HOME": str(tmp_path / "home")}
        environment |= {"HF_HUB_DISABLE_TELEMETRY": "1", **variables}
        command = [os.path.join(os.path.dirname(sys.executable), "trainready"), *words]
        return subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)

    server.trainready = trainready
    yield server
    server.shutdown()
    server.server_close()


def test_only_the_chosen_parquet_is_fetched_and_the_report_records_the_commit(hub, tmp_path):
    done = hub.trainready("run", "hf://datasets/lab/birds", "--target", "inspect", "--set", "subset=small")
    assert done.returncode == 0, done.stderr
    assert hub.fetched == {"small/train.parquet", "README.md"}
    assert COMMIT in (tmp_path / "results/report.html").read_text()


def test_offline_the_cached_copy_is_used_or_the_way_out_is_given(hub):
    words = ("inspect", "hf://datasets/lab/birds", "--set", "subset=small")
    assert "offline" in hub.trainready(*words, HF_HUB_OFFLINE="1").stderr
    assert hub.trainready(*words).returncode == 0
    assert COMMIT in hub.trainready(*words, HF_HUB_OFFLINE="1").stdout


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("gated", "Accept its terms"),
        ("absent", "not found"),
        ("birds@v9", "no revision v9"),
        ("birds", "large and small"),
    ],
)
def test_what_cannot_be_fetched_is_explained_before_any_download(hub, name, words):
    done = hub.trainready("inspect", f"hf://datasets/lab/{name}")
    assert done.returncode == 1 and words in done.stderr and "Traceback" not in done.stderr
    assert hub.fetched <= {"README.md"}


@pytest.fixture
def birds(hub, tmp_path, monkeypatch):
    """Opens a dataset of four shards in this process."""
    hub.files = {f"train-{n}.parquet": write_shard(tmp_path / "shard", jpegs(2, 2 * n)).read_bytes() for n in range(4)}
    endpoint = f"http://127.0.0.1:{hub.server_port}"
    monkeypatch.setattr(huggingface_hub.constants, "ENDPOINT", endpoint)
    monkeypatch.setattr(
        huggingface_hub.constants, "HUGGINGFACE_CO_URL_TEMPLATE", endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    )
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", False)
    for name in ("HF_HUB_DISABLE_TELEMETRY", "HF_HUB_DISABLE_IMPLICIT_TOKEN"):
        monkeypatch.setattr(huggingface_hub.constants, name, True)
    return lambda revision="main", **options: open_dataset(f"hf://datasets/lab/birds@{revision}", **options).files.rows


def test_a_failed_download_is_never_taken_for_the_dataset(hub, birds, monkeypatch):
    hub.failing = {"train-3.parquet"}
    with pytest.raises(DataError, match=r"train-3\.parquet of lab/birds could not be downloaded"):
        birds(COMMIT)
    with monkeypatch.context() as patch, pytest.raises(DataError, match=r"lacks train-3\.parquet"):
        patch.setattr(huggingface_hub.constants, "HF_HUB_OFFLINE", True)
        birds(COMMIT)
    hub.failing = set()
    assert birds(COMMIT) == 8


def test_a_full_disk_is_not_blamed_on_the_hub(birds, monkeypatch):
    def fill(*arguments, **options):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    monkeypatch.setattr(huggingface_hub.file_download, "http_get", fill)
    with pytest.raises(DataError, match=r"No space left.*HF_HOME"):
        birds()


def test_a_complete_cache_is_read_where_it_cannot_be_written(birds, tmp_path, monkeypatch):
    def refuse(*arguments, **options):
        raise OSError(errno.EROFS, os.strerror(errno.EROFS))

    birds()
    (tmp_path / "hub/datasets--lab--birds/refs/main").unlink()
    # Permissions would not stop root.
    for name in ("mkdir", "write_bytes", "write_text"):
        monkeypatch.setattr(Path, name, refuse)
    assert birds() == 8


def test_a_dry_run_uses_a_complete_cache_and_fetches_nothing(hub, birds, tmp_path):
    with pytest.raises(NotDownloaded):
        birds(may_download=False)
    assert not hub.fetched and not (tmp_path / "hub").exists()
    assert birds() == birds(may_download=False) == 8
    (tmp_path / f"hub/datasets--lab--birds/snapshots/{COMMIT}/train-1.parquet").unlink()
    with pytest.raises(NotDownloaded):
        birds(may_download=False)


def test_shards_of_the_chosen_subset_are_fetched_with_what_describes_them(hub, birds, tmp_path):
    shard = write_tar(tmp_path / "tar", samples_of(jpegs(3))).read_bytes()
    hub.files = {"small/train-00.tar": shard, "large/train-00.tar": shard, "classnames.txt": b"ant\nbee\ncat\n"}
    assert birds(settings=SourceSettings(subset="small")) == 3
    assert hub.fetched == {"small/train-00.tar", "classnames.txt"}


@pytest.mark.parametrize("holds_images", [False, True])
def test_a_zip_is_fetched_unless_parquet_holds_the_images(hub, birds, tmp_path, holds_images):
    images = dict(zip(("a.jpg", "b.jpg", "c.jpg"), jpegs(3), strict=True))
    table = write_table(tmp_path / "table", {"file_name": list(images), "label": ["ant", "bee", "ant"]})
    hub.files = hub.files if holds_images else {"metadata.parquet": table.read_bytes()}
    hub.files["images.zip"] = write_zip(tmp_path / "zip", images).read_bytes()
    assert birds() == birds(may_download=False) == (8 if holds_images else 3)
    assert ("images.zip" in hub.fetched) != holds_images
