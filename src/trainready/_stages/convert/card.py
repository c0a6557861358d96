"""The dataset card of results/clean, from which `datasets.load_dataset` learns the splits."""

import yaml

from trainready._formats.manifests import checksum_text, new_checksum
from trainready._stages.convert.manifest import CleanManifest

_TEXT = """\
# Converted images

Written by trainready. `image` holds encoded bytes that Pillow and TensorFlow both decode to upright RGB, `label` is
a class id or -1 for none, and `id` names the source's file and row. Any other columns are the source's.
manifest.json lists the classes and a checksum for each file, which `trainready verify` checks.

| Split | Kept | Dropped |
|---|--:|--:|
"""


def card(manifest: CleanManifest) -> str:
    # `datasets` refuses the whole dataset if a declared split has no rows.
    files = [{"split": name, "path": f"{name}/*.parquet"} for name, split in manifest.splits.items() if split.rows]
    # `datasets` keys its cache on this header and the folder's name, not on the files. Without a checksum here, it
    # would answer with the rows of an earlier conversion, or of another dataset's clean/.
    content = checksum_text(new_checksum(manifest.model_dump_json().encode()))
    config = {"config_name": "default", "description": f"Content {content}", "data_files": files}
    header = yaml.safe_dump({"configs": [config]}, sort_keys=False)
    rows = (
        f"| {name} | {split.rows:,} | {sum(split.dropped.values()):,} |\n" for name, split in manifest.splits.items()
    )
    return f"---\n{header}---\n\n{_TEXT}{''.join(rows)}"
