"""The images of train that the data itself says belong together, and that a holdout must not divide."""

from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from trainready._sources.arrow_types import distinct_values, is_countable
from trainready._sources.model import Dataset
from trainready._sources.reader import READERS, whole_split
from trainready._sources.vocabulary import is_group_column
from trainready._stages.convert.fates import NONE, TRAIN

_ROBOFLOW_VERSION = r"(?P<photo>[^/]+)\.rf\.[0-9a-f]+"


def named_groups(dataset: Dataset, images: pa.Table) -> dict[str, np.ndarray]:
    """Each image's group or NONE, by what the members share. Train comes first among `images`."""
    train = images.slice(0, int((images["split"].to_numpy() == TRAIN).sum()))
    labels, found = train["label"].to_numpy(), {}
    for name, column in _candidates(dataset, train):
        values, codes = distinct_values(column)
        is_blank = np.array([value in (None, "") or value != value for value in values])
        groups = np.where(is_blank[codes] | (np.bincount(codes)[codes] == 1), NONE, codes)
        # Where each class is one subject, as in face recognition, a class must be on both sides.
        restates_label = len(np.unique(np.stack([labels, codes]), axis=1)[0]) == len(np.unique(labels))
        if (groups != NONE).any() and not restates_label:
            found[name] = np.pad(groups, (0, len(images) - len(train)), constant_values=NONE)
    return found


def joined(*groupings: np.ndarray) -> np.ndarray:
    """The groups that these give together: two images that any of them links are in one."""
    # Most conversions need no SciPy, which is slow to import.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    count, links = len(groupings[0]), []
    for groups in groupings:
        rows = np.flatnonzero(groups != NONE)
        _, first, position = np.unique(groups[rows], return_index=True, return_inverse=True)
        links.append(np.stack([rows, rows[first][position]]))
    ours, theirs = np.hstack(links)
    component = connected_components(coo_array((np.ones(len(ours), bool), (ours, theirs)), (count, count)), False)[1]
    return np.where(np.bincount(component)[component] > 1, component, NONE)


def _candidates(dataset: Dataset, train: pa.Table) -> Iterator[tuple[str, pa.Array | pa.ChunkedArray]]:
    names = pc.coalesce(train["path"], train["id"]).cast(pa.string())
    yield "name before `.rf.`", pc.struct_field(pc.extract_regex(names, _ROBOFLOW_VERSION), "photo")
    runs: dict[str, list[pa.Array]] = defaultdict(list)
    for name, values, _ in READERS[dataset.kind].small_columns(whole_split(dataset, dataset.train_split)):
        if values is not None and is_group_column(name) and is_countable(values.type):
            text = values.cast(pa.string())
            runs[name] += text.chunks if isinstance(text, pa.ChunkedArray) else [text]
    yield from ((name, pa.chunked_array(each)) for name, each in runs.items() if sum(map(len, each)) == len(train))
