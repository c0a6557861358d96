"""The dataset card of a folder of shards, from which `datasets.load_dataset` learns the splits."""

import re
from pathlib import Path
from typing import Any

import yaml

from trainready._formats.manifests import CARD, checksum_text, new_checksum
from trainready._text.yaml_text import load_yaml
from trainready._writers.writer import ShardsManifest

_TABLE_HEAD = "| Split | Kept | Dropped |\n|---|--:|--:|\n"
_TEXT = f"""
# Converted images

Written by trainready. {{}}
manifest.json lists the classes and a checksum for each file, which `trainready verify` checks.

{_TABLE_HEAD}"""

_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_VALUE = r":.*\n(?:\n*[ \t-].*\n)*"
_TABLE = re.compile(r"^(\| *Split *\| *Kept *\| *Dropped *\|\n\|[ :|-]+\n)(?:\|.*\n?)*", re.MULTILINE)
_CHECKSUM = re.compile(r"Content\s+xxh128:[0-9a-f]+")


def write_card(
    folder: Path,
    manifest: ShardsManifest,
    suffix: str,
    about: str,
    earlier: str | None,
    features: list[dict[str, Any]] | None = None,
) -> None:
    """Of an `earlier` card, all stays but the splits, their counts, the checksum and any `features`."""
    text = _TEXT.format(about) if earlier is None else earlier.removeprefix("\ufeff").replace("\r\n", "\n")
    found = _HEADER.match(text)
    header, body = (found[1], text[found.end() :]) if found else ("", text)
    if not isinstance(_parsed(header), dict) and header.strip():
        # `datasets` would refuse such a header, so it is kept as text.
        header, body = "", f"\n{text}"
    old = _entry(header, "configs")
    header = _with_entry(header, "configs", _configs(manifest, suffix, _parsed(old[0]) if old else None))
    if features:
        header = _with_entry(header, "dataset_info", {"features": features})
    rows = (
        f"| {name} | {split.rows:,} | {sum(split.dropped.values()):,} |\n" for name, split in manifest.splits.items()
    )
    text = f"---\n{header}---\n" + _TABLE.sub(lambda table: table[1] + "".join(rows), body, count=1)
    (folder / CARD).write_bytes(text.encode(errors="surrogateescape"))


def _entry(header: str, key: str) -> re.Match[str] | None:
    return re.search(f"^{key}{_VALUE}", header, re.MULTILINE)


def _with_entry(header: str, key: str, value: Any) -> str:
    old, new = _entry(header, key), yaml.safe_dump({key: value}, sort_keys=False)
    return header[: old.start()] + new + header[old.end() :] if old else header + new


def _configs(manifest: ShardsManifest, suffix: str, old: Any) -> list[dict[str, Any]]:
    listed = old["configs"] if old and isinstance(old["configs"], list) else []
    ours, *others = [config for config in listed if isinstance(config, dict)] or [{"config_name": "default"}]
    # `datasets` keys its cache on this header and the folder's name, not on the files. Without a checksum here, it
    # would answer with the rows of an earlier conversion, or of another dataset's clean/.
    content = f"Content {checksum_text(new_checksum(manifest.model_dump_json().encode()))}"
    for config in (ours, *others):
        words = config.get("description")
        config["description"] = (
            f"{_CHECKSUM.sub('', words).strip() if isinstance(words, str) else ''} {content}".strip()
        )
    # `datasets` refuses the whole dataset if a declared split has no rows.
    files = [{"split": name, "path": f"{name}/*{suffix}"} for name, split in manifest.splits.items() if split.rows]
    next((config for config in others if config.get("config_name") == "default"), ours)["data_files"] = files
    return [ours, *others]


def _parsed(text: str) -> Any:
    try:
        return load_yaml(text)
    except (yaml.YAMLError, ValueError):
        return None
