"""Digests the code that a function can reach, and names the libraries that it uses, without importing anything.

The unit is a top-level definition, read as a syntax tree. Comments, docstrings, layout and a module's other
functions can't change a result, so they change no digest.
"""

import ast
import hashlib
import json
import re
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import cache
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import trainready
from trainready._system.files import cache_folder, write_if_changed
from trainready._system.user_code import source_of

_PACKAGE_PARENT = Path(trainready.__file__).parent.parent
_PLUMBING = re.compile(
    # A setting's value is in the key by itself.
    r"trainready$|trainready\.(__version__|_settings|_engine|_errors|progress|_system\.(files|processes))\b"
    r"|(pydantic|rich|filelock|huggingface_hub|xxhash|google_crc32c)\b"
)
"""Code that carries a result, or reports on it, and can't change it."""
_DISTRIBUTIONS = {
    "PIL": ("pillow", "pillow-simd"),
    "cv2": ("opencv-python-headless", "opencv-python"),
    "faiss": ("faiss-cpu", "faiss", "faiss-gpu"),
    "google": ("protobuf",),
    "tensorflow": ("tensorflow", "tensorflow-cpu"),
    "yaml": ("pyyaml",),
}
_MODULE_IN_TEXT = re.compile(r"(trainready\._[\w.]+)(?::|$)")
_EVERYTHING, _ON_IMPORT = "*", ""


class CodeDigest(NamedTuple):
    code: str
    libraries: dict[str, str]
    """The installed version of each."""


def digest_of_function(module: str, function: str) -> CodeDigest:
    """For a function of this package."""
    known, name = _remembered(_PACKAGE_PARENT).walks, f"{module}.{function}"
    if name not in known:
        known[name] = _walk(_PACKAGE_PARENT, name)
    return _with_versions(*known[name])


def remember_digests() -> None:
    """Keep this package's in the user's cache, since parsing it would add a second to every launch."""
    remembered = _remembered(_PACKAGE_PARENT)
    with suppress(OSError):
        write_if_changed(remembered.path, json.dumps([remembered.sources, remembered.walks], sort_keys=True).encode())


def digest_of_user_code(reference: str, setting: str) -> CodeDigest | None:
    """For a setting that may be `module:function`. A user's modules count whole, as they may look things up by name."""
    source = source_of(reference, setting) if ":" in reference else None
    if source is None:
        return None
    named = reference.rpartition(":")[0]
    module = source.stem if named.endswith(".py") else Path(named).name
    folder = source.parents[module.count(".") + (source.name == "__init__.py")]
    is_installed = folder.name in ("site-packages", "dist-packages")
    return _with_versions(*_walk(_PACKAGE_PARENT if is_installed else folder, module))


class _Remembered(NamedTuple):
    path: Path
    sources: str
    """A digest of every module's bytes and of Python's version, for which alone `walks` hold."""
    walks: dict[str, tuple[str, list[str]]]


@cache
def _remembered(folder: Path) -> _Remembered:
    sources = hashlib.sha256(sys.version.encode())
    for module in sorted((folder / "trainready").rglob("*.py")):
        sources.update(bytes(module) + module.read_bytes())
    path = cache_folder() / f"code-{hashlib.sha256(bytes(folder)).hexdigest()[:16]}.v1.json"
    with suppress(OSError, ValueError):
        stored_for, walks = json.loads(path.read_bytes())
        if stored_for == sources.hexdigest():
            return _Remembered(path, stored_for, walks)
    return _Remembered(path, sources.hexdigest(), {})


def _with_versions(code: str, libraries: list[str]) -> CodeDigest:
    return CodeDigest(code, dict(filter(None, map(_version, libraries))))


def _walk(folder: Path, start: str) -> tuple[str, list[str]]:
    """The digest of all that a dotted name reaches among the modules in `folder`, and the libraries that it reaches."""
    is_ours = folder == _PACKAGE_PARENT
    texts: dict[tuple[str, str], str] = {}
    libraries: set[str] = set()
    pending, seen = [start], set()
    while pending:
        dotted = pending.pop()
        if dotted in seen or _PLUMBING.match(dotted):
            continue
        seen.add(dotted)
        top = dotted.partition(".")[0]
        module = _module_holding(folder, dotted) if top == "trainready" or not is_ours else None
        if module is None:
            libraries.add(top)
            continue
        name = dotted.removeprefix(module.name).lstrip(".").partition(".")[0]
        if is_ours:
            names = [name, _ON_IMPORT] if name else [*module.definitions]
            pending += [] if name else module.imports.values()
        else:
            names = [_EVERYTHING]
            pending.append(module.name.rpartition(".")[0] or top)
        pending += [module.imports[name]] if name in module.imports else []
        for each in names:
            text, references = module.read(each)
            pending += references
            if text:
                texts[module.name, each] = text
    code = hashlib.sha256(repr(sorted(texts.items())).encode()).hexdigest()
    return code, sorted(libraries - sys.stdlib_module_names - {""})


class _Module:
    """A module's statements, by the name that each defines."""

    def __init__(self, name: str, path: Path) -> None:
        self.name = name
        self._package = name if path.name == "__init__.py" else name.rpartition(".")[0]
        source = path.read_bytes()
        try:
            self._body = ast.parse(source).body
        except (SyntaxError, ValueError):
            # The job that imports it gives the better message.
            self._body = [ast.Assert(ast.Constant(source))]
        self.imports = dict(self._imported(self._body))
        """The dotted name for which each imported name stands."""
        self.definitions: dict[str, list[ast.stmt]] = defaultdict(list)
        for statement in self._body:
            for defined in _defined_by(statement) + [_ON_IMPORT] * self._may_register(statement):
                self.definitions[defined].append(statement)
        self.read = cache(self._read)

    def _read(self, name: str) -> tuple[str, list[str]]:
        """A definition as text, and the dotted names that it refers to."""
        statements = self._body if name == _EVERYTHING else self.definitions.get(name, [])
        text = repr(shapes) if (shapes := _shape(statements)) else ""
        nodes = [node for statement in statements for node in ast.walk(statement)]
        inner = list(self._imported(nodes))
        if name == _EVERYTHING:
            return text, [dotted for _, dotted in inner]
        imports, references = self.imports | dict(inner), []
        attributes = {node.value: node.attr for node in nodes if isinstance(node, ast.Attribute)}
        for node in nodes:
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                if node.id in imports:
                    references.append(f"{imports[node.id]}.{attributes.get(node, '')}".rstrip("."))
                if node.id in self.definitions:
                    references.append(f"{self.name}.{node.id}")
            elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                references += _MODULE_IN_TEXT.findall(node.value) if node.value.startswith("trainready._") else []
        return text, references

    def _may_register(self, statement: ast.stmt) -> bool:
        """A decorator of our own may enter a function in a table, through which it is reached without its name."""
        roots = map(_root_of, getattr(statement, "decorator_list", ()))
        return any(self.imports.get(root, "trainready").startswith("trainready") for root in roots)

    def _imported(self, nodes: Iterable[ast.AST]) -> Iterator[tuple[str, str]]:
        for node in nodes:
            if isinstance(node, ast.Import):
                yield from ((alias.asname or alias.name.partition(".")[0], alias.name) for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                parent = self._package.rsplit(".", node.level - 1)[0] if node.level else ""
                base = f"{parent}.{node.module or ''}".strip(".")
                yield from ((alias.asname or alias.name, f"{base}.{alias.name}".strip(".")) for alias in node.names)


def _root_of(node: ast.expr) -> str:
    """`a`, of `a.b(c)`."""
    while isinstance(node, ast.Call | ast.Attribute | ast.Subscript):
        node = node.func if isinstance(node, ast.Call) else node.value
    return node.id if isinstance(node, ast.Name) else ""


def _shape(tree: object) -> object:
    """A tree as plain values, without its docstrings, and without the empty fields that later Pythons add."""
    if isinstance(tree, list):
        return [_shape(each) for each in tree if not _is_docstring(each)]
    if isinstance(tree, ast.Constant):
        return "Constant", ascii(tree.value)
    if not isinstance(tree, ast.AST):
        return tree
    fields = ((name, _shape(value)) for name, value in ast.iter_fields(tree) if value is not None and value != [])
    return type(tree).__name__, *fields


def _is_docstring(node: object) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and isinstance(node.value.value, str)


def _defined_by(statement: ast.stmt) -> list[str]:
    """Any statement that is no definition may change what the others do, and so goes with all of them."""
    match statement:
        case ast.FunctionDef(name=name) | ast.ClassDef(name=name) | ast.AnnAssign(target=ast.Name(id=name)):
            return [name]
        case ast.Assign(targets=[ast.Name(id=name)]):
            return [name]
        case ast.Assign(targets=[ast.Tuple(elts=names)]):
            return [each.id if isinstance(each, ast.Name) else _ON_IMPORT for each in names]
        case ast.Import() | ast.ImportFrom() | ast.If(test=ast.Name(id="TYPE_CHECKING")):
            return []
    return [_ON_IMPORT]


@cache
def _module_holding(folder: Path, dotted: str) -> _Module | None:
    stem = folder.joinpath(*dotted.split("."))
    for path in (stem / "__init__.py", Path(f"{stem}.py")):
        if path.is_file():
            return _Module(dotted, path)
    return _module_holding(folder, dotted.rpartition(".")[0]) if "." in dotted else None


@cache
def _version(library: str) -> tuple[str, str] | None:
    names = _DISTRIBUTIONS.get(library, (library,))
    for name in names:
        with suppress(metadata.PackageNotFoundError):
            return names[0].replace("_", "-"), metadata.version(name)
    return None
