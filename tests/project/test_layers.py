"""Imports run one way, and the public surface is deliberate."""

import ast
import re
from graphlib import TopologicalSorter

from workflow_runner import PROJECT

PACKAGE = PROJECT / "src/trainready"
LAYERS = [
    ["__init__"],
    ["_api"],
    ["_cli"],
    ["_report"],
    ["_stages"],
    ["_writers", "_engine"],
    ["tfdata", "torchdata", "batching", "memory", "samples", "describe", "training", "_models"],
    ["_annotations"],
    ["_sources", "_pixels"],
    ["_formats"],
]


def depth(name):
    return next((depth for depth, layer in enumerate(LAYERS) if name in layer), len(LAYERS))


def test_imports_run_down_the_layers_and_never_in_a_circle():
    imports = {}
    for path in PACKAGE.rglob("*.py"):
        owner = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        found = re.findall(r"^\s*(?:from|import) trainready\.(\w+)", path.read_text(), re.MULTILINE)
        imports.setdefault(owner, set()).update(set(found) - {owner})
    assert not [(owner, name) for owner, names in imports.items() for name in names if depth(name) < depth(owner)]
    TopologicalSorter(imports).prepare()


def test_public_modules_define_nothing_public_outside_all():
    public = [
        path for path in PACKAGE.rglob("*.py") if not re.search(r"/_(?!_init__)", f"/{path.relative_to(PACKAGE)}")
    ]
    assert len(public) == 9
    for path in public:
        body = ast.parse(path.read_text()).body
        [exported] = (
            ast.literal_eval(n.value) for n in body if isinstance(n, ast.Assign) and n.targets[0].id == "__all__"
        )
        defined = {node.name for node in body if isinstance(node, ast.FunctionDef | ast.ClassDef)}
        assert {name for name in defined if not name.startswith("_")} <= set(exported), path


def test_the_packages_that_read_a_source_import_no_circle_and_the_readers_no_rule():
    imports = {}
    for path in (PACKAGE / "_sources").rglob("*.py"):
        owner = path.relative_to(PACKAGE / "_sources").parts[0].removesuffix(".py")
        found = re.findall(r"^from trainready\._sources(?:\.| import )(\w+)", path.read_text(), re.MULTILINE)
        imports.setdefault(owner, set()).update(set(found) - {owner})
    TopologicalSorter(imports).prepare()
    assert all(
        imports[name].isdisjoint({"rules", "openers"}) for name in ("parquet", "containers", "folders", "reader")
    )
