"""The earlier names of `reader.carried_columns` and `arrow_types.conform`."""

import pyarrow as pa

from trainready._sources.arrow_types import conform as conform
from trainready._sources.model import Dataset
from trainready._sources.reader import carried_columns


def other_schema(dataset: Dataset) -> pa.Schema:
    return carried_columns(dataset).schema
