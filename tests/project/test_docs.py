"""The manual says what the product does."""

import os
import re
import runpy
import shlex
import shutil
import subprocess
import sys

import pytest
import yaml
from workflow_runner import PROJECT

from trainready import SettingsError
from trainready._cli import run
from trainready._cli.main import _parser
from trainready._settings import MAIN, Settings
from trainready._settings.loading import load_settings, parse_assignments

PAGES = [PROJECT / "README.md", *sorted((PROJECT / "docs").rglob("*.md"))]
WRITER = runpy.run_path(str(PROJECT / "scripts/describe_settings.py"))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(encoding="utf-8"), re.MULTILINE | re.DOTALL)


def test_the_settings_page_and_the_config_file_match_the_model():
    hint = "run scripts/describe_settings.py"
    assert (PROJECT / "docs/settings.md").read_text(encoding="utf-8") == WRITER["settings_page"](), hint
    assert (PROJECT / "config/config.yaml").read_text(encoding="utf-8") == WRITER["config_file"](), hint
    defaults = yaml.safe_load(WRITER["config_file"]())
    assert defaults.keys() == Settings.model_fields.keys()
    assert load_settings(defaults) == Settings()


def test_the_main_settings_come_first_and_the_help_shows_each():
    assert list(yaml.safe_load(WRITER["config_file"]()))[: len(MAIN)] == list(MAIN)
    shown = parse_assignments(re.findall(r"^  (\S+=\S+)", run.__doc__, re.MULTILINE))
    assert ["data", "results", *shown] == list(MAIN)
    load_settings(shown)


def test_a_removed_setting_opens_in_a_file_and_is_refused_with_advice_when_typed():
    assert load_settings({"slurm_gpus": 2, "timing_tag": "again"}) == Settings(device="cuda")
    with pytest.raises(SettingsError, match=r"no longer a setting\. Set `device=cuda`"):
        parse_assignments(["slurm_gpus=2"])


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, _, anchor in (link.partition("#") for link in re.findall(r"\]\((?!http)([^)]+)\)", page.read_text())):
        target = page.parent / path if path else page
        assert target.exists(), path
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_commands_in_the_manual_have_real_options_and_settings():
    lines = [line for page in PAGES for block in blocks(page, "(?:sh|bash)") for line in block.splitlines()]
    commands = [shlex.split(line, comments=True) for line in lines if line.startswith(("trainready ", "scripts/run"))]
    assert commands
    for words in commands:
        if words[0] == "trainready":
            _parser().parse_args(words[1 : words.index("--") if "--" in words else None])
        load_settings(parse_assignments(word for word in words if re.match(r"[a-z_.]+=", word)))


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python")], ids=lambda page: page.name)
def test_the_python_examples_run(page, demo_results, tmp_path):
    shutil.copytree(demo_results, tmp_path / "results")
    (tmp_path / "example.py").write_text("\n".join(blocks(page, "python")))
    environment = {**os.environ, "MPLBACKEND": "agg"}
    done = subprocess.run([sys.executable, "example.py"], cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
