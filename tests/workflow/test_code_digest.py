"""A key holds the code and libraries that can change a stage's result, and no others."""

import shutil

import pytest
from workflow_runner import PROJECT

from trainready._engine import code_digest

STAGE = '''
"""A stage."""
import numpy as np
from pydantic import BaseModel
from trainready import _tools
from trainready.progress import Progress

LIMIT = 3

def run():
    """Measure."""
    from trainready._late import late
    return np.sum(_tools.used(LIMIT)), Progress, BaseModel, late, "trainready._worker"

def unused():
    import pandas
    return pandas
'''
TOOLS = """
import PIL.Image
PIL.Image.MAX_IMAGE_PIXELS = None

def register(function):
    return function

@register
def registered():
    return "registered"

def used(limit):
    return _inner() + limit

def _inner():
    return "inner"

def other():
    return "other"
"""
FILES = {
    "__init__": "",
    "_stage": STAGE,
    "_tools": TOOLS,
    "_late": "def late():\n    return 'late'",
    "_worker": "def main():\n    return 'worker'",
    "progress": "class Progress:\n    width = 'wide'",
}


@pytest.fixture
def digest(tmp_path, monkeypatch):
    def after(old="", new=""):
        folder = tmp_path / str(len(list(tmp_path.iterdir())))
        (folder / "trainready").mkdir(parents=True)
        assert any(old in text for text in FILES.values())
        for name, text in FILES.items():
            (folder / "trainready" / f"{name}.py").write_text(text.replace(old, new))
        monkeypatch.setattr(code_digest, "_PACKAGE_PARENT", folder)
        return code_digest.digest_of_function("trainready._stage", "run")

    return after


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("LIMIT = 3", "LIMIT = (\n    3  # Enough.\n)"),
        ('"""Measure."""', '"""It\'s measured,\n    "twice"."""'),
        ('"other"', '"changed"'),
        ("return pandas", "return None"),
        ("'wide'", "'narrow'"),
    ],
)
def test_what_cannot_change_a_result_changes_no_digest(digest, old, new):
    assert digest(old, new) == digest()


@pytest.mark.parametrize(
    "old", ["LIMIT = 3", '"inner"', '"registered"', "'late'", "'worker'", "MAX_IMAGE_PIXELS = None"]
)
def test_all_that_the_stage_reaches_is_in_its_digest(digest, old):
    assert digest(old, f"{old} or 1").code != digest().code


def test_the_digest_is_the_same_on_every_python(digest):
    assert digest().code.startswith("89144867aa9f3b43")


def test_text_that_looks_like_a_dumped_tree_is_only_text(digest):
    assert digest('"inner"', "\"Expr(value=Constant(value='a'))\"") != digest(
        '"inner"', "\"Expr(value=Constant(value='b'))\""
    )
    assert "pandas" not in digest("LIMIT = 3", "LIMIT = \"Name(id='unused', ctx=Load())\"").libraries


def test_only_libraries_that_compute_are_named(digest):
    assert digest().libraries.keys() == {"numpy", "pillow"}


def test_scan_is_not_keyed_on_judging_guessing_or_reporting(tmp_path, monkeypatch):
    before = code_digest.digest_of_function("trainready._stages.audit.scan", "run")
    package = shutil.copytree(PROJECT / "src/trainready", tmp_path / "trainready")
    for name in ("progress.py", "_stages/audit/audit.py", "_sources/opening.py", "_sources/hub.py", "_engine/job.py"):
        (package / name).write_text((package / name).read_text() + "\nassert True\n")
    monkeypatch.setattr(code_digest, "_PACKAGE_PARENT", tmp_path)
    assert code_digest.digest_of_function("trainready._stages.audit.scan", "run") == before
    assert {"pillow", "simplejpeg"} <= before.libraries.keys() and "pydantic" not in before.libraries


def test_remembered_digests_serve_only_while_no_module_has_changed(digest, monkeypatch):
    first = digest()
    code_digest.remember_digests()
    code_digest._remembered.cache_clear()
    monkeypatch.setattr(code_digest, "_walk", lambda folder, start: ("walked again", []))
    assert code_digest.digest_of_function("trainready._stage", "run") == first
    (code_digest._PACKAGE_PARENT / "trainready/_late.py").write_text("")
    code_digest._remembered.cache_clear()
    assert code_digest.digest_of_function("trainready._stage", "run").code == "walked again"
