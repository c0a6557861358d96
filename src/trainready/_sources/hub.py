"""Datasets on the Hugging Face Hub, and in its cache."""

import glob
import os
import re
import sys
from pathlib import Path
from urllib.parse import unquote

from trainready._errors import DataError
from trainready._settings.source import SourceSettings
from trainready._sources.card import read_card
from trainready._sources.listing import PARQUET_EXTENSIONS, extension, natural_key
from trainready._sources.parquet.selection import select_files
from trainready._text.phrases import counted

_ADDRESS = re.compile(r"hf://datasets/(?P<repo>[\w.-]+/[\w.-]+)(?:@(?P<revision>.+?))?/?")
_COMMIT = re.compile(r"[0-9a-f]{40}")
_CONVERTED = "refs/convert/parquet"


def is_address(data: str) -> bool:
    return data.startswith("hf://")


def snapshot_commit(root: Path) -> str | None:
    """The commit of a folder in the Hub's cache."""
    folders = (root, *root.parents)
    return next((f.name for f in folders if f.parent.name == "snapshots" and _COMMIT.fullmatch(f.name)), None)


def current_snapshot(data: str) -> str:
    """`data` itself, unless it is a repository's folder in the cache, which holds every revision at once."""
    folder = Path(data)
    if not ((folder / "snapshots").is_dir() and ((folder / "refs").is_dir() or (folder / "blobs").is_dir())):
        return data
    snapshots = sorted(path for path in (folder / "snapshots").iterdir() if path.is_dir())
    main = folder / "refs" / "main"
    current = [path for path in snapshots if main.is_file() and path.name == main.read_text().strip()] or snapshots
    if len(current) != 1:
        raise DataError(
            f"{data} holds {counted(len(current), 'revision')}. Point data at one folder in its snapshots/."
        )
    return str(current[0])


def fetch(address: str, settings: SourceSettings) -> Path:
    """Download the card and the chosen parquet files of one commit, and return their folder in the cache."""
    match = _ADDRESS.fullmatch(address)
    if not match:
        raise DataError(
            f"{address} is not a dataset's address. Write hf://datasets/OWNER/NAME, with @REVISION if need be."
        )
    repo, revision = match["repo"], unquote(match["revision"] or "main").replace("~parquet", _CONVERTED)

    from huggingface_hub import errors

    try:
        return _download(repo, revision, settings)
    except errors.GatedRepoError as error:
        raise DataError(
            f'{repo} is gated. Accept its terms on its Hub page, then run "hf auth login" or set HF_TOKEN.'
        ) from error
    except errors.RepositoryNotFoundError as error:
        raise DataError(
            f'{repo} was not found on the Hub. Check its name; if it is private, run "hf auth login" or set HF_TOKEN.'
        ) from error
    except errors.RevisionNotFoundError as error:
        raise DataError(f"{repo} has no revision {revision}. Give a branch, a tag or a commit that it has.") from error
    except DataError:
        raise
    except Exception as error:  # Which HTTP library's errors come through depends on huggingface_hub's version.
        if isinstance(error, OSError) and error.filename:
            raise DataError(f"{repo} can't be saved: {error}. Set HF_HOME to a folder with room.") from error
        return _from_cache(repo, revision, error)


def _download(repo: str, revision: str, settings: SourceSettings) -> Path:
    from huggingface_hub import HfApi, snapshot_download

    info = HfApi().dataset_info(repo, revision=revision, timeout=30)
    names = sorted(
        (f.rfilename for f in info.siblings or [] if extension(f.rfilename) in PARQUET_EXTENSIONS), key=natural_key
    )
    if not names:
        raise DataError(
            f"{repo} has no parquet files at {revision}. Try the Hub's conversion: hf://datasets/{repo}@{_CONVERTED}"
        )

    def download(files: list[str]) -> Path:
        patterns = [glob.escape(name) for name in files]
        return Path(str(snapshot_download(repo, repo_type="dataset", revision=info.sha, allow_patterns=patterns)))

    folder = _repository_cache(repo) / "snapshots" / str(info.sha)
    if any(file.rfilename == "README.md" for file in info.siblings or []) and not (folder / "README.md").exists():
        download(["README.md"])
    chosen = select_files(names, read_card(folder), settings, "").splits
    if absent := [name for name in chosen if not (folder / name).exists()]:
        print(f"Fetching {counted(len(absent), 'file')} of {repo} at {info.sha}.", file=sys.stderr)
        download(absent)
    if revision != info.sha:
        # Downloading by commit leaves no note of the branch, which an offline run needs.
        reference = _repository_cache(repo) / "refs" / revision
        reference.parent.mkdir(parents=True, exist_ok=True)
        reference.write_text(str(info.sha))
    return folder


def _repository_cache(repo: str) -> Path:
    from huggingface_hub import constants

    return Path(os.path.expanduser(constants.HF_HUB_CACHE)) / f"datasets--{repo.replace('/', '--')}"


def _from_cache(repo: str, revision: str, error: Exception) -> Path:
    reference = _repository_cache(repo) / "refs" / revision
    commit = reference.read_text().strip() if reference.is_file() else revision
    folder = _repository_cache(repo) / "snapshots" / commit
    cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
    if not any(extension(path.name) in PARQUET_EXTENSIONS for path in folder.rglob("*")):
        raise DataError(
            f"The Hub can't be reached ({cause}), and {repo} is not in the cache. If this machine is offline, "
            "run once where there is a network, with the same HF_HOME, or point data at a downloaded folder."
        ) from error
    print(f"The Hub can't be reached, so the cached copy of {repo} at {commit} is used.", file=sys.stderr)
    return folder
