"""Makes or updates the environment: install.py VENV dev | install.py VENV run [SNAKEMAKE'S ARGUMENTS]

It is installed in steps, so that a first look at a dataset needs neither PyTorch nor TensorFlow. A step's stamp is
written only after it succeeds, so an interrupted install is taken up again.
"""

import fcntl
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tomllib
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

PROJECT = Path(__file__).resolve().parents[1]
PINS = PROJECT / "envs" / "requirements.txt"
DEV_PINS = PROJECT / "envs" / "requirements-dev.txt"
PYPROJECT = PROJECT / "pyproject.toml"

WITH_PYTORCH = ("torch", "torchvision", "timm", "transformers", "scipy", "matplotlib")
STEPS_FOR = {"inspect": ("core",), "audit": ("core",), "semantic": ("core", "pytorch")}
ALL_STEPS = ("core", "pytorch", "tensorflow")
TARGETS = (*STEPS_FOR, "convert", "memory", "batching", "all")
TAKE_RULES = ("-R", "--forcerun", "-U", "--until", "-O", "--omit-from", "-P", "--prioritize", "--allowed-rules")


class Step(NamedTuple):
    what: str
    gigabytes: float
    state: str
    """The step is done again when this changes."""
    pip: list[list[str | Path]]


def steps_for(arguments: list[str]) -> tuple[str, ...]:
    """What the targets among Snakemake's arguments need. With none named, the target is `all`."""
    targets, option = [], ""
    for word in arguments:
        if word.startswith("-"):
            option = word
        elif word in TARGETS and option not in TAKE_RULES:
            targets.append(word)
    return max((STEPS_FOR.get(target, ALL_STEPS) for target in targets), key=len, default=ALL_STEPS)


def describe_steps() -> dict[str, Step]:
    names = [re.split("[<>=]", text)[0] for text in tomllib.loads(PYPROJECT.read_text())["project"]["dependencies"]]
    core = [name for name in names if name not in (*WITH_PYTORCH, "tensorflow")]
    pinned: list[str | Path] = ["install", "--constraint", PINS]
    pins, index = digest(PINS), os.environ.get("TRAINREADY_TORCH_INDEX", "")
    torch = [line for line in PINS.read_text().split() if line.startswith(("torch==", "torchvision=="))]
    from_index: list[list[str | Path]] = [["install", "--force-reinstall", "--index-url", index, *torch]] * bool(index)
    # The two builds share their files, so one can't be installed over the other.
    cpu_build = [["uninstall", "--yes", "--quiet", "--quiet", "tensorflow"], [*pinned, "tensorflow-cpu"]]
    has_cpu_build = (sys.platform, platform.machine()) == ("linux", "x86_64")
    return {
        "core": Step(
            "the audit",
            0.9,
            pins + digest(PYPROJECT, PROJECT / "src" / "trainready" / "__init__.py") + str(PROJECT),
            [[*pinned, *core], ["install", "--no-deps", "--editable", PROJECT]],
        ),
        "pytorch": Step("PyTorch", 6.2, f"{pins} {index}", [*from_index, [*pinned, *WITH_PYTORCH]]),
        "tensorflow": Step("TensorFlow", 1.6, pins, cpu_build if has_cpu_build else [[*pinned, "tensorflow"]]),
        "dev": Step("the tests' tools", 0.4, pins + digest(DEV_PINS), [[*pinned, "--requirement", DEV_PINS]]),
    }


def main(venv: Path, wanted: tuple[str, ...]) -> None:
    python, steps = venv / "bin" / "python", describe_steps()

    def stamp(step: str) -> Path:
        return venv / f".trainready-{step}"

    def due() -> list[str]:
        done = {name: stamp(name).read_text() for name in wanted if python.exists() and stamp(name).is_file()}
        # A build from TRAINREADY_TORCH_INDEX stays when that is unset again.
        return [name for name in wanted if not done.get(name, "").startswith(steps[name].state)]

    if not due():
        return
    lock = stamp("lock")
    if venv.exists() and any(venv.iterdir()) and not lock.exists() and not (venv / "pyvenv.cfg").exists():
        sys.exit(f"Error: {venv} holds other files. Set TRAINREADY_VENV to a new or empty folder.")
    venv.mkdir(parents=True, exist_ok=True)
    with lock.open("w") as held:
        with suppress(OSError):
            fcntl.flock(held, fcntl.LOCK_EX)
        sizes = ", ".join(f"{steps[name].what} (about {steps[name].gigabytes} GB)" for name in due())
        print(f"Installing into {venv}: {sizes}.", file=sys.stderr)
        if not python.exists() or subprocess.run([python, "-m", "pip", "--version"], capture_output=True).returncode:
            for name in steps:
                stamp(name).unlink(missing_ok=True)
            for link in (venv / "bin").glob("python*"):
                link.unlink()
            run([sys.executable, "-m", "venv", venv], "On Debian and Ubuntu, install python3-venv.")
        remove_half_installed(venv)
        for name in due():
            stamp(name).unlink(missing_ok=True)
            for arguments in steps[name].pip:
                run([python, "-m", "pip", *arguments], "Run the same command again to go on.")
            stamp(name).write_text(steps[name].state)
        # pip compiles no editable package, and where Python may not write bytecode every job would do it again.
        subprocess.run([python, "-m", "compileall", "-q", PROJECT / "src"], stdout=subprocess.DEVNULL)


def remove_half_installed(venv: Path) -> None:
    """pip writes INSTALLER after a package's files, but takes any package with a dist-info folder for installed."""
    for info in venv.glob("lib/python*/site-packages/*.dist-info"):
        if not (info / "INSTALLER").is_file() or not (info / "RECORD").is_file():
            shutil.rmtree(info)


def run(command: list[str | Path], way_out: str) -> None:
    if subprocess.run(command, stdout=sys.stderr).returncode:
        sys.exit(f"Error: the install failed, for the reason above. {way_out}")


def digest(*paths: Path) -> str:
    return hashlib.sha256(b"".join(path.read_bytes() for path in paths)).hexdigest()


if __name__ == "__main__":
    folder, purpose, *words = sys.argv[1:]
    try:
        main(Path(folder), (*ALL_STEPS, "dev") if purpose == "dev" else steps_for(words))
    except KeyboardInterrupt:
        sys.exit("Interrupted. Run the same command again to go on.")
