"""Finds the code and libraries that a module depends on, without importing anything."""

import hashlib
import re
import sys
from collections.abc import Iterable
from functools import cache
from importlib import metadata
from pathlib import Path

import trainready
from trainready._system.user_code import source_of

_PACKAGE_PARENT = Path(trainready.__file__).parent.parent
_IMPORT = re.compile(
    r"^[ \t]*(?:import[ \t]+([\w., \t]+)|from[ \t]+([\w.]+)[ \t]+import[ \t]+(\([^)]*\)|.*))", re.MULTILINE
)
_DISTRIBUTIONS = {
    "PIL": ("pillow", "pillow-simd"),
    "cv2": ("opencv-python-headless", "opencv-python"),
    "faiss": ("faiss-cpu", "faiss", "faiss-gpu"),
    "tensorflow": ("tensorflow", "tensorflow-cpu"),
    "yaml": ("pyyaml",),
}


def code_state(modules: Iterable[str], folder: Path = _PACKAGE_PARENT) -> tuple[dict[str, str], dict[str, str]]:
    """The digests of the modules in `folder` that these reach by imports, and the versions of the libraries."""
    digests: dict[str, str] = {}
    libraries: set[str] = set()
    pending = list(modules)
    seen = set()
    while pending:
        module = pending.pop()
        top = module.partition(".")[0]
        # A setting's value is in the key by itself, and the top package holds only the version.
        if module in seen or module == "trainready" or module.startswith("trainready._settings"):
            continue
        seen.add(module)
        is_own = top == "trainready" if folder == _PACKAGE_PARENT else _read(folder, module) is not None
        if not is_own:
            libraries.add(top)
        elif found := _read(folder, module):
            digests[module] = found[0]
            pending += [*found[1], module.rpartition(".")[0]]
    versions = (_version(name) for name in libraries - sys.stdlib_module_names if name)
    return digests, dict(version for version in versions if version)


def user_code_state(reference: str, setting: str) -> tuple[dict[str, str], dict[str, str]]:
    """The same for a setting that may be `module:function`."""
    source = source_of(reference, setting) if ":" in reference else None
    if source is None:
        return {}, {}
    named = reference.rpartition(":")[0]
    module = source.stem if named.endswith(".py") else named
    folder = source.parents[module.count(".") + (source.name == "__init__.py")]
    if folder.name in ("site-packages", "dist-packages"):
        return code_state([module])
    return code_state([module], folder)


@cache
def _read(folder: Path, module: str) -> tuple[str, list[str]] | None:
    """A module's digest, and every name that its import statements could mean."""
    stem = folder.joinpath(*module.split("."))
    path = next((path for path in (stem / "__init__.py", Path(f"{stem}.py")) if path.is_file()), None)
    if path is None:
        return None
    source = path.read_bytes()
    package = module.split(".") if path.name == "__init__.py" else module.split(".")[:-1]
    imported = []
    for plain, base, names in _IMPORT.findall(source.decode(errors="replace")):
        if dots := len(base) - len(base.lstrip(".")):
            base = ".".join([*package[: len(package) - dots + 1], base[dots:]]).strip(".")
        imported += re.findall(r"[\w.]+", plain) or [base, *(f"{base}.{name}" for name in re.findall(r"\w+", names))]
    return hashlib.sha256(source).hexdigest(), imported


@cache
def _version(library: str) -> tuple[str, str] | None:
    names = _DISTRIBUTIONS.get(library, (library,))
    for name in names:
        for distribution in metadata.distributions(name=name):
            # The Version line comes early; parsing all of the metadata would double the time to plan a run.
            text = distribution.read_text("METADATA") or distribution.read_text("PKG-INFO") or ""
            if version := re.search(r"^Version: *(\S+)", text, re.MULTILINE):
                return names[0].replace("_", "-"), version[1]
    return None
