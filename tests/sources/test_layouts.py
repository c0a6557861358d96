"""Every layout that is read, from the project's own builders."""

import pytest
from layouts import LAYOUTS
from trees import read

from trainready import DataError
from trainready._sources.reader import carried_columns


@pytest.mark.parametrize("name", LAYOUTS)
def test_a_layout_is_read_or_refused_as_its_builder_says(tmp_path, name):
    build, summary, mentions, refused, columns = LAYOUTS[name]
    data = build(tmp_path) or tmp_path
    if refused:
        with pytest.raises(DataError, match=refused):
            read(data)
        return
    reading = read(data)
    assert (reading.summary, reading.doubts) == (summary, []) and mentions in str(reading.findings)
    assert carried_columns(reading.dataset).schema.names == (columns or [])
