"""The dataset card of results/clean, from which `datasets.load_dataset` learns the splits."""

import re
from typing import Any

import yaml

from trainready._formats.manifests import checksum_text, new_checksum
from trainready._text.yaml_text import load_yaml
from trainready._writers.writer import ShardsManifest

_TABLE_HEAD = "| Split | Kept | Dropped |\n|---|--:|--:|\n"
_TEXT = f"""
# Converted images

Written by trainready. `image` holds encoded bytes that Pillow and TensorFlow both decode to upright RGB, `label` is
a class id or -1 for none, and `id` names the source's file and row. Any other columns are the source's.
manifest.json lists the classes and a checksum for each file, which `trainready verify` checks.

{_TABLE_HEAD}"""

_HEADER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$\n?", re.DOTALL | re.MULTILINE)
_CONFIGS = re.compile(r"^configs:.*\n(?:\n*[ \t-].*\n)*", re.MULTILINE)
_TABLE = re.compile(r"^(\| *Split *\| *Kept *\| *Dropped *\|\n\|[ :|-]+\n)(?:\|.*\n?)*", re.MULTILINE)
_CHECKSUM = re.compile(r"Content\s+xxh128:[0-9a-f]+")


def card(manifest: ShardsManifest, earlier: str | None = None) -> str:
    """The card for this manifest. Of an `earlier` one, all stays but the splits, their counts and the checksum."""
    text = _TEXT if earlier is None else earlier.removeprefix("\ufeff").replace("\r\n", "\n")
    found = _HEADER.match(text)
    header, body = (found[1], text[found.end() :]) if found else ("", text)
    if not isinstance(_parsed(header), dict) and header.strip():
        # `datasets` would refuse such a header, so it is kept as text.
        header, body = "", f"\n{text}"
    old = _CONFIGS.search(header)
    configs = yaml.safe_dump({"configs": _configs(manifest, _parsed(old[0]) if old else None)}, sort_keys=False)
    header = header[: old.start()] + configs + header[old.end() :] if old else header + configs
    rows = (
        f"| {name} | {split.rows:,} | {sum(split.dropped.values()):,} |\n" for name, split in manifest.splits.items()
    )
    return f"---\n{header}---\n" + _TABLE.sub(lambda table: table[1] + "".join(rows), body, count=1)


def _configs(manifest: ShardsManifest, old: Any) -> list[dict[str, Any]]:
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
    files = [{"split": name, "path": f"{name}/*.parquet"} for name, split in manifest.splits.items() if split.rows]
    next((config for config in others if config.get("config_name") == "default"), ours)["data_files"] = files
    return [ours, *others]


def _parsed(text: str) -> Any:
    try:
        return load_yaml(text)
    except (yaml.YAMLError, ValueError):
        return None
