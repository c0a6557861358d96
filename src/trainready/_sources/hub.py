"""Datasets on the Hugging Face Hub, and in its cache."""

import errno
import json
import os
import re
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

from trainready._errors import DataError
from trainready._findings import Finding
from trainready._settings.assignments import quoted
from trainready._settings.source import SourceSettings
from trainready._sources.card import Card, parse_card
from trainready._sources.containers.file_names import ARROW, BARE_SHARD, TAR, TFRECORD, ZIP, is_numbered
from trainready._sources.listing import (
    IMAGE_EXTENSIONS,
    PARQUET_EXTENSIONS,
    Listing,
    extension,
    list_files,
    natural_key,
)
from trainready._sources.model import Location, NotDownloaded
from trainready._sources.openers import delta
from trainready._sources.openers.parquet_files import open_shards
from trainready._sources.openers.recognition import shard_tables
from trainready._sources.rules.image_column import NoImageColumn
from trainready._sources.rules.shard_files import select_files
from trainready._sources.splits import match_globs
from trainready._system.files import write_if_changed
from trainready._text.phrases import MIB, counted, listed

_ADDRESS = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>.+?))?/?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CONVERTED = "refs/convert/parquet"
_SHARD_FORMS = (TAR, TFRECORD, BARE_SHARD, ARROW)
_CARD = "README.md"
_DISK_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS, errno.EACCES, errno.EPERM, errno.EFBIG)


def is_address(data: str) -> bool:
    return data.startswith("hf://")


def snapshot_commit(root: Path) -> str | None:
    """The commit of a folder in the Hub's cache."""
    folders = (root, *root.parents)
    return next((f.name for f in folders if f.parent.name == "snapshots" and _COMMIT.fullmatch(f.name)), None)


def current_snapshot(data: str) -> str:
    """`data` itself, unless it is a repository's folder in the cache, which holds every revision at once."""
    folder = Path(data)
    if not (
        os.path.isdir(folder / "snapshots") and (os.path.isdir(folder / "refs") or os.path.isdir(folder / "blobs"))
    ):
        return data
    snapshots = sorted(path for path in (folder / "snapshots").iterdir() if path.is_dir())
    main = folder / "refs" / "main"
    current = [path for path in snapshots if main.is_file() and path.name == main.read_text().strip()] or snapshots
    if len(current) != 1:
        raise DataError(
            f"{data} holds {counted(len(current), 'revision')}. Point data at one folder in its snapshots/."
        )
    return str(current[0])


def fetch(address: str, settings: SourceSettings, may_download: bool = True) -> Listing:
    """The files of one commit, in the cache. Raises DataError unless all that the settings choose are there.

    Without `may_download`, nothing is asked of the Hub or written, and an incomplete cache raises NotDownloaded.
    """
    match = _ADDRESS.fullmatch(address)
    if not match:
        raise DataError(
            f"{address} is not a dataset's address. Write hf://datasets/OWNER/NAME, with @REVISION if need be."
        )
    repository = _Repository(match["repo"], unquote(match["revision"] or "main").replace("~parquet", _CONVERTED))
    if not may_download:
        if (cached := repository.cached(settings)) is None or cached[1]:
            raise NotDownloaded(f"{repository.name} is not all in the cache yet. A real run downloads it.")
        return list_files(str(repository.snapshot(cached[0])))
    try:
        commit, names = repository.ask_hub()
    except _Unreachable as cause:
        return repository.offline(settings, str(cause))
    repository.download(commit, names, settings)
    return list_files(str(repository.snapshot(commit)))


def _chosen_files(names: list[str], snapshot: Path, settings: SourceSettings) -> list[str]:
    """Those of a repository's files that reading it takes. Its card is in `snapshot` already."""
    names = sorted((name for name in names if name != ".gitattributes"), key=natural_key)
    readme = snapshot / "README.md"
    card = parse_card(readme.read_text("utf-8-sig", "replace") if readme.is_file() else "")
    if any(f"/{delta.LOG}/" in f"/{name}" for name in names):
        return names
    shards = next(filter(None, (_shards(names, form) for form in _SHARD_FORMS)), [])
    own_tables = shard_tables(shards)
    parquet = [name for name in names if extension(name) in PARQUET_EXTENSIONS and name not in own_tables]
    has_other_forms = shards or any(extension(n) in IMAGE_EXTENSIONS or TAR.search(n) or ZIP.search(n) for n in names)
    if parquet and not (has_other_forms and _is_card_of_others(card, parquet)):
        parquet = list(select_files(parquet, card, settings, "").splits)
        # Whether they hold the images or only describe them shows once they are here.
        if (
            not has_other_forms
            or not all((snapshot / n).exists() for n in parquet)
            or _holds_images(snapshot, settings)
        ):
            return parquet
    if not has_other_forms:
        return []
    if not shards:
        return names
    chosen = select_files(shards, card, settings, "").splits
    # The rest is fetched too: it may label the shards, and has to be there to be reported as unread.
    left_out = {*shards, *own_tables}
    return [*chosen, *(name for name in names if name not in left_out)]


def _shards(names: list[str], form: re.Pattern[str]) -> list[str]:
    """A tar counts if it is numbered. Any other may be one folder of the dataset, which needs the rest."""
    found = [name for name in names if form.search(name)]
    return found if form is not TAR or all(map(is_numbered, found)) else []


def _is_card_of_others(card: Card, parquet: list[str]) -> bool:
    """Whether the card says which files are the data, and names none of these."""
    return bool(card.subsets) and not any(match_globs(parquet, globs) for globs in card.subsets.values())


def _holds_images(snapshot: Path, settings: SourceSettings) -> bool:
    """Whether the parquet files in the cache hold the images themselves, and no paths to them."""
    location = Location(str(snapshot), None, int(settings.max_image_mb * MIB))
    try:
        found = open_shards(list_files(str(snapshot)), location, settings)
    except NoImageColumn:
        return False
    return found is not None and not all(file.image and file.image.storage == "path" for file in found.files)


class _Unreachable(Exception):
    """The Hub gave no answer about the repository."""


class _Repository:
    """One revision of a dataset, on the Hub and in the cache."""

    def __init__(self, name: str, revision: str) -> None:
        from huggingface_hub import constants

        self.name, self.revision = name, revision
        self.cache = Path(os.path.expanduser(constants.HF_HUB_CACHE)) / f"datasets--{name.replace('/', '--')}"

    def snapshot(self, commit: str) -> Path:
        return self.cache / "snapshots" / commit

    def ask_hub(self) -> tuple[str, list[str]]:
        """The revision's commit, and the names of all its files."""
        from huggingface_hub import HfApi, RepoFile, errors

        try:
            commit = str(HfApi().dataset_info(self.name, revision=self.revision, timeout=30).sha)
            # The list of files that comes with the commit is cut short for a large repository.
            tree = HfApi().list_repo_tree(self.name, recursive=True, revision=commit, repo_type="dataset")
            return commit, self._recorded_names(commit) or [item.path for item in tree if isinstance(item, RepoFile)]
        except errors.GatedRepoError as error:
            raise self._gated() from error
        except errors.RepositoryNotFoundError as error:
            raise DataError(
                f"{self.name} was not found on the Hub. Check its name; if it is private, "
                'run "hf auth login" or set HF_TOKEN.'
            ) from error
        except errors.RevisionNotFoundError as error:
            raise DataError(
                f"{self.name} has no revision {self.revision}. Give a branch, a tag or a commit that it has."
            ) from error
        except Exception as error:  # Which HTTP library's errors come through depends on huggingface_hub's version.
            raise _Unreachable(_first_line(error)) from error

    def download(self, commit: str, names: list[str], settings: SourceSettings) -> None:
        # Recorded first, so that an offline run can tell what a download that failed has left out.
        with suppress(OSError):
            write_if_changed(self._record(commit), json.dumps(names).encode())
        self._download(commit, [name for name in names if name == _CARD])
        if not (chosen := _chosen_files(names, self.snapshot(commit), settings)):
            raise DataError(
                f"{self.name} has no parquet files, shards, archives or images at {self.revision}. "
                f"Try the Hub's conversion: hf://datasets/{self.name}@{_CONVERTED}"
            )
        self._download(commit, chosen)
        self._download(commit, _chosen_files(names, self.snapshot(commit), settings))
        if self.revision != commit:
            # Downloading by commit leaves no note of the branch, which an offline run needs.
            with suppress(OSError):
                write_if_changed(self.cache / "refs" / self.revision, commit.encode())

    def cached(self, settings: SourceSettings) -> tuple[str, list[str] | None] | None:
        """The cached commit and the chosen files that it lacks, which are None if another program cached it."""
        reference = self.cache / "refs" / self.revision
        commit = reference.read_text().strip() if reference.is_file() else self.revision
        snapshot = self.snapshot(commit)
        if not any(path.name != _CARD and path.is_file() for path in snapshot.rglob("*")):
            return None
        if (names := self._recorded_names(commit)) is None:
            return commit, None
        return commit, self._absent(commit, _chosen_files(names, snapshot, settings))

    def offline(self, settings: SourceSettings, cause: str) -> Listing:
        cached = self.cached(settings)
        if cached is None or cached[1]:
            state = f"lacks {listed(cached[1], 3)}" if cached and cached[1] else "is not"
            raise DataError(
                f"The Hub can't be reached ({cause}), and {self.name} {state} in the cache. If this machine is "
                "offline, run once where there is a network, with the same HF_HOME, or point data at a download."
            )
        commit, absent = cached
        print(f"The Hub can't be reached, so the cached copy of {self.name} at {commit} is used.", file=sys.stderr)
        listing = list_files(str(self.snapshot(commit)))
        if absent is None:
            message = f"The Hub can't be reached, so it is not known whether the cache holds all of {self.name}."
            remedy = (
                f"Run once with a network. If the copy is whole, you can also set {quoted('data', str(listing.root))}."
            )
            listing.notes.append(Finding("unread_files", "warn", 1, message, remedy))
        return listing

    def _download(self, commit: str, names: list[str]) -> None:
        from huggingface_hub import errors, hf_hub_download

        if absent := self._absent(commit, names):
            if names != [_CARD]:
                print(f"Fetching {counted(len(absent), 'file')} of {self.name} at {commit}.", file=sys.stderr)
            pool = ThreadPoolExecutor(8)
            options: dict[str, Any] = {"repo_type": "dataset", "revision": commit}
            try:
                for name, future in [(n, pool.submit(hf_hub_download, self.name, n, **options)) for n in absent]:
                    if isinstance(error := future.exception(), errors.GatedRepoError):
                        raise self._gated() from error
                    if error:
                        raise self._failed(name, error) from error
            finally:
                pool.shutdown(cancel_futures=True)

    def _failed(self, name: str, error: BaseException) -> DataError:
        # The Xet downloader reports a full disk as text.
        if getattr(error, "errno", None) in _DISK_ERRORS or re.search("No space left|quota exceeded", str(error)):
            return DataError(
                f"{name} of {self.name} can't be saved in {self.cache}: {_first_line(error)}. "
                "Set HF_HOME to a folder that has room and may be written."
            )
        return DataError(
            f"{name} of {self.name} could not be downloaded: {_first_line(error)}. Run again: what has arrived is kept."
        )

    def _gated(self) -> DataError:
        return DataError(
            f'{self.name} is gated. Accept its terms on its Hub page, then run "hf auth login" or set HF_TOKEN.'
        )

    def _absent(self, commit: str, names: list[str]) -> list[str]:
        return [name for name in names if not (self.snapshot(commit) / name).exists()]

    def _record(self, commit: str) -> Path:
        return self.cache / "trainready" / f"{commit}.v1.json"

    def _recorded_names(self, commit: str) -> list[str] | None:
        try:
            return list(json.loads(self._record(commit).read_bytes()))
        except (OSError, ValueError):
            return None


def _first_line(error: BaseException) -> str:
    return (str(error).strip().splitlines() or [type(error).__name__])[0]
