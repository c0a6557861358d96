"""What a copy was not checked for, since there was no encoder."""

from trainready._findings import Finding
from trainready._report.evidence import Evidence
from trainready._stages.annotations.result import annotations_of
from trainready._stages.convert.stages import cuts
from trainready._stages.semantic.stages import finds_groups, may_leak

UNCHECKED = "copy_unchecked"


def unchecked(evidence: Evidence) -> list[Finding]:
    """A warning, unless the user turned the encoder off and the splits are the source's own."""
    run = evidence.run
    settings, needs, annotations = run.settings, run.plan.needs["select"], annotations_of(run)
    is_cut, faults = cuts(settings) and finds_groups(settings), []
    if (is_cut or may_leak(settings, run.plan.parts)) and {"semantic", "leak_sample"}.isdisjoint(needs):
        faults.append("rotated, cropped or recoloured versions of one picture in two splits")
    # With `predictions`, `boxes` makes the same test and needs no encoder.
    is_placed = "placement" in needs or evidence.outcomes["boxes"].state == "done"
    if annotations and annotations.columns["boxes"] and not is_placed:
        faults.append("boxes that lie off their objects, as with swapped axes")
    if not faults:
        return []
    is_off = not run.is_on("semantic")
    cause = "`encoder` is none" if is_off else "the encoder could not be fetched"
    way_out = "Unset `encoder`" if is_off else "Run again with the network, or set `encoder` to a folder of weights"
    message = f"Since {cause}, the copy was not checked for {', or for '.join(faults)}."
    remedy = f"{way_out}. If there are no such faults, add {UNCHECKED} to `ignore`."
    return [Finding(UNCHECKED, "info" if is_off and not is_cut else "warn", len(faults), message, remedy)]
