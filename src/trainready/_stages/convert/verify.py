"""The `verify` stage: sees that every published copy is whole, and reports what checking it found."""

from collections.abc import Iterator

from trainready._engine.job import Job
from trainready._errors import DataError
from trainready._findings import Finding
from trainready._stages.convert.result import PublishResult, VerifyResult
from trainready._stages.convert.space import withdraw_other_formats
from trainready._text.phrases import counted
from trainready._writers.integrity import list_folder
from trainready._writers.registry import FORMATS

_EXAMPLES = 5
_MOST_NAMED = 20


def run(job: Job) -> VerifyResult:
    withdraw_other_formats(job)
    formats = [format for format in FORMATS if job.is_on(format.stage)]
    listings = [list_folder(job.layout.root / format.folder, format.writer_class()) for format in formats]
    files = (entry for listing in listings for entry in listing.every_file())
    # The check jobs have read each file. Reading them all here again is for a user who asks for it.
    faults = ((folder, f, f.fault(folder) if job.is_forced else f.size_fault(folder)) for folder, f in files)
    damage = [line for listing in listings for line in listing.damage]
    if damage := damage + [f"{folder / file.path} {fault}." for folder, file, fault in faults if fault]:
        more = [f"`trainready verify` names {len(damage) - _MOST_NAMED:,} more."] * (len(damage) > _MOST_NAMED)
        raise DataError(" ".join([*damage[:_MOST_NAMED], *more, "Delete each named file and run the workflow again."]))
    undecoded = [image for format in formats for image in job.result(format.stage, PublishResult).undecoded]
    return VerifyResult(files=sum(listing.count for listing in listings), findings=list(_findings(job, undecoded)))


def _findings(job: Job, undecoded: list[str]) -> Iterator[Finding]:
    if undecoded:
        print("TensorFlow does not decode:", *undecoded, sep="\n")
        yield Finding(
            "tensorflow_cannot_decode",
            "fail",
            len(undecoded),
            f"TensorFlow can't decode {counted(len(undecoded), 'converted image')}, which would stop an epoch.",
            "logs/verify.log lists them. Drop them in edits, or set tensor_size to store decoded pixels.",
            tuple(undecoded[:_EXAMPLES]),
        )
    if job.is_on("pack") and any(character in str(job.layout.tfdata) for character in "[\\"):
        yield Finding(
            "tfdata_path_is_a_pattern",
            "info",
            1,
            "The results' path has a bracket or a backslash, so tf.data.Dataset.load finds no rows there, silently.",
            "Use trainready.tfdata.load, or move tfdata/ to a path with neither.",
        )
