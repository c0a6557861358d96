"""docs/architecture.md draws the real graph, and the recipes of docs/extending.md work."""

import json
import os
import re
import shutil

from builders import write_dataset
from trees import read, tree
from workflow_runner import PROJECT, snakemake

from trainready._sources.rules import reading
from trainready._stages.semantic import weights

PAGE = (PROJECT / "docs/architecture.md").read_text()
RECIPES = (PROJECT / "docs/extending.md").read_text()


def edges(mermaid):
    names = dict(re.findall(r"(id\d+)\[(\w+)\]", mermaid))
    return {(names[first], names[second]) for first, second in re.findall(r"(id\d+) --> (id\d+)", mermaid)}


def test_the_graph_is_the_one_that_snakemake_draws(tmp_path):
    write_dataset(tmp_path / "data")
    # A look at the graph downloads nothing, and so has the semantic stage only if the encoder is here.
    weights.download("auto")
    drawn = edges(snakemake(tmp_path, "all", "--rulegraph", "mermaid-js", data="data"))
    assert ("scan", "audit_images") in drawn and edges(PAGE) == drawn


def test_the_recipe_adds_a_stage_that_its_target_runs(tmp_path):
    module, declaration, rule = re.findall(
        r"```(?:py|text|snakemake)\n(.*?)```", RECIPES.partition("## A stage")[2], re.DOTALL
    )
    project = tmp_path / "project"
    for name in ("workflow", "config", "profiles", "scripts", "envs", "src"):
        shutil.copytree(PROJECT / name, project / name)
    shutil.copy(PROJECT / "Snakefile", project)
    (project / "src/trainready/_stages/count.py").write_text(module)
    catalog, rules = project / "src/trainready/_stages/catalog.py", project / "workflow/rules/audit.smk"
    catalog.write_text(catalog.read_text().replace("_SOURCE = (\n", f"_SOURCE = (\n{declaration}"))
    rules.write_text(f"{rules.read_text()}\n\n{rule}")
    write_dataset(tmp_path / "data")

    env = {**os.environ, "PYTHONPATH": str(project / "src")}
    snakemake(tmp_path, "audit", project=project, data="data", batch_size=8, env=env)
    findings = json.loads((tmp_path / "results/summary.json").read_text())["findings"]
    assert "There are 4 batches." in [finding["message"] for finding in findings]


def test_the_recipe_adds_a_layout_rule_with_its_doubt_and_its_way_out(tmp_path, monkeypatch):
    module = {}
    exec(re.search(r"```py\n(.*?)```", RECIPES.partition("## A layout rule")[2], re.DOTALL)[1], module)
    monkeypatch.setattr(reading, "SPLIT_RULES", [*reading.SPLIT_RULES, module["by_held_out"]])
    found = read(tree(tmp_path, "{a,b,c}.jpg", files={"HELD_OUT": "c.jpg\n"}))
    assert (found.summary, found.findings) == ({"train": "- -", "test": "-"}, [])
    assert found.dataset.derivation.split == "the file HELD_OUT"
    assert read(tree(tmp_path, files={"train.txt": "b.jpg\nc.jpg\n", "test.txt": "a.jpg\n"})).doubts
    settled = read(tmp_path, read_as={"splits": "HELD_OUT"})
    assert (settled.places, settled.doubts) == (found.places, [])
