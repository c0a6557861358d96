"""The environment of the calling process."""

import textwrap
from typing import Any

from trainready._system.environment import environment_rows, record_environment
from trainready._text.tables import text_table

_WIDTH = 100


class EnvironmentDescription(dict[str, Any]):
    """A dictionary of JSON values that prints as a table."""

    def __repr__(self) -> str:
        packages = " ".join(f"{name}=={version}" for name, version in self["packages"].items())
        lines = textwrap.wrap(packages, _WIDTH, break_on_hyphens=False, break_long_words=False)
        rows = [("" if number else "Packages", line) for number, line in enumerate(lines)]
        return text_table([*environment_rows(self), *rows])


def describe_environment(device: str = "auto") -> EnvironmentDescription:
    """Python, packages, usable cores and memory, PyTorch's state, each GPU and its use, and the job's rank.

    Of the environment variables it holds only a fixed list. A process that has TensorFlow and not PyTorch is
    described without importing PyTorch.
    """
    return EnvironmentDescription(record_environment(device))
