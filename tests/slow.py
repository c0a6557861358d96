"""Tells which tests are slow from what they use. One that is slow for its own work takes `pytest.mark.slow`."""

import inspect
from functools import cache
from pathlib import Path

COSTLY = {"shared", "browser", "subprocess"}
"""Real datasets, Chromium, and another process: Snakemake, a job of `run_stages` or a command."""

_TESTS = Path(__file__).parent


def is_slow(item):
    """Whether the test or one of its fixtures names something costly, itself or through the tests' helpers."""
    fixtures = [each.func for definitions in item._fixtureinfo.name2fixturedefs.values() for each in definitions]
    return not COSTLY.isdisjoint(item.fixturenames) or any(map(_is_costly, [item.function, *fixtures]))


@cache
def _is_costly(function):
    pending, seen = [function], set()
    while pending:
        function = inspect.unwrap(pending.pop())
        if function in seen or not Path(function.__code__.co_filename).is_relative_to(_TESTS):
            continue
        seen.add(function)
        names = set(_names_in(function.__code__))
        if names & COSTLY:
            return True
        pending += filter(inspect.isfunction, map(function.__globals__.get, names))
    return False


def _names_in(code):
    yield from code.co_names
    for inner in filter(inspect.iscode, code.co_consts):
        yield from _names_in(inner)
