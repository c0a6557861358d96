"""A virtual environment for a tool that is no dependency of ours. It sees this one's packages, and adds its own."""

import subprocess
import sysconfig
import venv
from pathlib import Path

from datasets_for_benchmarks import STORE


def python_with(*requirements: str) -> Path:
    """Its interpreter. It is built once and kept."""
    folder = STORE / f"environment-{requirements[0]}"
    python, done = folder / "bin/python", folder / "requirements.txt"
    if not done.is_file() or done.read_text().split() != list(requirements):
        venv.create(folder, with_pip=True, clear=True)
        subprocess.run([python, "-m", "pip", "install", "--quiet", "--no-deps", *requirements], check=True)
        [packages] = folder.glob("lib/python*/site-packages")
        (packages / "project.pth").write_text(sysconfig.get_path("purelib"))
        done.write_text("\n".join(requirements))
    return python
