"""The `verify` stage: proves that both converted copies hold the source's kept images, and that they decode."""

import os
from collections.abc import Iterator

import numpy as np

from trainready._engine.job import Job
from trainready._errors import DataError
from trainready._findings import Finding
from trainready._stages.convert.expected import expect
from trainready._stages.convert.integrity import check
from trainready._stages.convert.result import AssembleResult, PackResult, VerifiedSplit, VerifyResult
from trainready._stages.convert.space import stored_bytes
from trainready._stages.convert.stored_rows import clean_rows
from trainready._stages.convert.tables import read_kept
from trainready._text.phrases import counted
from trainready.progress import Progress

_EXAMPLES = 5


def run(job: Job) -> VerifyResult:
    assembled = job.result("assemble", AssembleResult)
    has_clean = "parquet" in assembled.formats
    packed = job.result("pack", PackResult) if "tfdata" in assembled.formats else None
    tensor_size = packed.tensor_size if packed else None
    decodes = packed is not None and not tensor_size
    _check_manifests(job, assembled)
    if packed:
        # Reading needs no GPU, and TensorFlow would claim the memory of any that it saw.
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        from trainready._stages.convert import read_back

    splits, undecoded = {}, []
    reads = sum(split.kept for split in assembled.splits.values()) * (1 + len(assembled.formats) + decodes)
    with Progress(reads, "verify", "reads", job.console) as progress:
        for name, split in assembled.splits.items():
            expected = expect(job, name, assembled.shuffle_seed_of(name), tensor_size, progress)
            verified = splits[name] = VerifiedSplit(same_as_source=split.unchanged)
            if has_clean:
                rows = clean_rows(job.layout.clean, name)
                verified.clean_rows = expected.compare(rows, "image", job.layout.clean / name, progress)
            folder = job.layout.tfdata / name
            if packed:
                row_bytes = stored_bytes(split.image_bytes // max(split.kept, 1), 1, tensor_size)
                rows = read_back.stored_rows(folder, row_bytes)
                verified.tfdata_rows = expected.compare(rows, "tensor" if tensor_size else "image", folder, progress)
            if decodes:
                shapes = read_back.decoded_shapes(folder, job.threads, progress)
                wrong = np.flatnonzero((shapes != expected.shapes).any(axis=1))
                verified.decoded = split.kept - len(wrong)
                undecoded += read_kept(job, name, ["id"])["id"].take(expected.order[wrong]).to_pylist()
    return VerifyResult(
        splits=splits,
        tensorflow_version=read_back.VERSION if packed else None,
        findings=list(_findings(job, undecoded)) if packed else [],
    )


def _check_manifests(job: Job, assembled: AssembleResult) -> None:
    folders = [{"parquet": job.layout.clean, "tfdata": job.layout.tfdata}[name] for name in assembled.formats]
    if damage := [line for folder in folders for checked in check(folder, job.threads) for line in checked.damage]:
        raise DataError("\n".join([*damage, "Delete each named file and run the workflow again."]))


def _findings(job: Job, undecoded: list[str]) -> Iterator[Finding]:
    if undecoded:
        print("TensorFlow does not decode:", *undecoded, sep="\n")
        yield Finding(
            "tensorflow_cannot_decode",
            "fail",
            len(undecoded),
            f"TensorFlow can't decode {counted(len(undecoded), 'converted image')}, which would stop an epoch.",
            "logs/verify.log lists them. Remove them from the source, or set tensor_size to store decoded pixels.",
            tuple(undecoded[:_EXAMPLES]),
        )
    if any(character in str(job.layout.tfdata) for character in "[\\"):
        yield Finding(
            "tfdata_path_is_a_pattern",
            "info",
            1,
            "The results' path has a bracket or a backslash, so tf.data.Dataset.load finds no rows there, silently.",
            "Use trainready.tfdata.load, or move tfdata/ to a path with neither.",
        )
