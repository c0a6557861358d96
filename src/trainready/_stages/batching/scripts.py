"""Fills in the templates, and writes them to results/job without ever replacing a script that the user has edited."""

import ast
import hashlib
import math
import re
import shlex
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from trainready._settings import Settings
from trainready._stages.batching.result import Recommended
from trainready._stages.memory.result import Prediction, TrainingNode
from trainready._system.files import write_if_changed
from trainready._text.phrases import MIB, counted, duration, printable

TEMPLATES = Path(__file__).with_name("templates")
SCRIPTS = ("train.py", "train.sbatch", "train_tensorflow.py")

_SPARE_TIME = 1.5
_MINUTES_TO_START = 15
_LEAST_MINUTES_FOR_AN_UNKNOWN_MODEL = 60
_SEAL = b"# trainready replaces this file only while it matches this checksum: "


class Duration(NamedTuple):
    """How long the job should take."""

    epoch_seconds: float
    """With all of the node's GPUs, validation included."""
    caching_seconds: float
    includes_model: bool
    """If not, it is the loader's time alone."""


def python_script(name: str, constants: Mapping[str, object]) -> str:
    """The template with these values for its constants. Each goes through `ascii`, so a user's text stays text."""
    lines, left = (TEMPLATES / name).read_bytes().splitlines(keepends=True), dict(constants)
    for statement in ast.parse(b"".join(lines)).body:
        match statement:
            case ast.Assign(targets=[ast.Name(id=key)], value=old) | ast.AnnAssign(ast.Name(id=key), value=old):
                if old and key in left:
                    line, value = lines[old.lineno - 1], left.pop(key)
                    assert old.end_lineno == old.lineno
                    lines[old.lineno - 1] = line[: old.col_offset] + ascii(value).encode() + line[old.end_col_offset :]
    assert not left, f"{name} has no {', '.join(left)}"
    return b"".join(lines).decode()


def sbatch_script(
    script: Path,
    recommended: Recommended,
    need: Prediction,
    node: TrainingNode,
    settings: Settings,
    lasts: Duration,
    page_cache_bytes: int,
) -> str:
    """`need` is the memory of a job with GPUs, and `page_cache_bytes` the data that the rate needs in RAM."""
    seconds = settings.epochs * lasts.epoch_seconds + lasts.caching_seconds
    wanted = math.ceil(seconds * _SPARE_TIME / 60) + _MINUTES_TO_START
    wanted = wanted if lasts.includes_model else max(wanted, _LEAST_MINUTES_FOR_AN_UNKNOWN_MODEL)
    minutes = min(wanted, node.minutes or wanted)
    memory_mb = min(need.host_memory_mb, int(node.memory_mb or need.host_memory_mb))
    options = {
        "account": settings.slurm_account,
        "partition": settings.partition_for(node.gpus),
        "gpus-per-node": f"{settings.slurm_gpu_type}:{node.gpus}" if settings.slurm_gpu_type else node.gpus,
        "ntasks-per-node": node.gpus,
        "cpus-per-task": recommended.cpus_per_task,
        "mem": f"{memory_mb}M",
        "time": f"{minutes // 60}:{minutes % 60:02}:00",
    }
    notes = [f"The time is for {counted(settings.epochs, 'epoch')} of about {duration(lasts.epoch_seconds)}, or more."]
    if not lasts.includes_model:
        notes.append("That is loading alone, so training may take far longer: set target_images_per_second.")
    if minutes < wanted:
        notes.append(f"It wants {duration(60 * wanted)}, more than the partition allows, so it may be requeued.")
    notes += _memory_notes(recommended, need, node, memory_mb, page_cache_bytes)
    replacements = {
        f"#SBATCH --{name}=": f"#SBATCH --{name}={shlex.quote(printable(str(value), keep=''))}\n" if value else ""
        for name, value in options.items()
    }
    replacements |= {
        "# NOTES": "".join(f"# {note}\n" for note in notes),
        "PYTHON=": f"PYTHON={shlex.quote(sys.executable)}\n",
        "SCRIPT=": f"SCRIPT={shlex.quote(str(script))}\n",
    }
    starts = "|".join(map(re.escape, replacements))
    template = (TEMPLATES / "train.sbatch").read_text(encoding="utf-8")
    return re.sub(rf"^({starts}).*\n", lambda line: replacements[line[1]], template, flags=re.MULTILINE)


def _memory_notes(
    recommended: Recommended, need: Prediction, node: TrainingNode, memory_mb: int, page_cache_bytes: int
) -> Iterator[str]:
    if recommended.extrapolated:
        yield "The cores and the memory are extrapolated from a timing of another number of workers."
    if memory_mb < need.host_memory_mb:
        yield f"The job needs {need.host_memory_mb}M, more than the node has: use fewer GPUs or workers."
    elif memory_mb > recommended.host_memory_mb:
        yield f"The memory has an estimate for CUDA's runtime. With no GPU: {recommended.host_memory_mb}M"
    if need.uncapped_memory_mb:
        yield f"The memory is capped by a short epoch. For a larger dataset: {need.uncapped_memory_mb}M"
    with_data_mb = memory_mb + math.ceil(page_cache_bytes / MIB)
    # SLURM charges the page cache to the job, and the headroom has space for only a little of it.
    if 1.1 * memory_mb < with_data_mb <= (node.memory_mb or math.inf):
        yield f"To keep the data in RAM between epochs, ask for {with_data_mb}M."
    if recommended.shm_mb:
        yield f"/dev/shm needs {recommended.shm_mb} MiB. In Docker: --shm-size={recommended.shm_mb}m"


def write_scripts(folder: Path, texts: Mapping[str, str]) -> dict[str, str]:
    """Make the folder's scripts these. Returns the name that each was written under: another beside an edited one.

    The ledger would not do: it deletes a stage's files, edited or not, before the stage runs again.
    """
    written = {}
    for name in SCRIPTS:
        own = folder / name
        places = [path for path in (own, own.with_stem(f"{own.stem}.new")) if not _is_edited(path)]
        if name in texts and places:
            body, place = texts[name].encode(errors="surrogateescape") + b"\n\n", places.pop(0)
            folder.mkdir(exist_ok=True)
            write_if_changed(place, body + _seal(body))
            written[name] = place.name
        for obsolete in places:
            obsolete.unlink(missing_ok=True)
    return written


def digest_of_templates() -> str:
    return hashlib.sha256(b"".join((TEMPLATES / name).read_bytes() for name in SCRIPTS)).hexdigest()


def _is_edited(path: Path) -> bool:
    if not path.exists():
        return False
    content = path.read_bytes()
    body = content.rpartition(_SEAL)[0]
    return content != body + _seal(body)


def _seal(body: bytes) -> bytes:
    return _SEAL + hashlib.sha256(body).hexdigest()[:16].encode() + b"\n"
