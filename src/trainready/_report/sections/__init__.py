"""The page's sections. Each is a function from the evidence and the summary to a `Section`, or to None."""

from trainready._report.sections.annotations import annotations_section
from trainready._report.sections.batching import batching_section
from trainready._report.sections.boxes import boxes_section
from trainready._report.sections.conversion import conversion_section
from trainready._report.sections.dataset import dataset_section
from trainready._report.sections.groups import groups_section
from trainready._report.sections.memory import memory_section
from trainready._report.sections.model_view import model_view_section
from trainready._report.sections.problems import problems_section
from trainready._report.sections.reference import reference_section
from trainready._report.sections.run import run_section
from trainready._report.sections.semantic import semantic_section
from trainready._report.sections.sizes import sizes_section

OF_THE_SOURCE = (
    dataset_section,
    sizes_section,
    problems_section,
    groups_section,
    annotations_section,
    reference_section,
    semantic_section,
    boxes_section,
)
OF_THE_RUN = (
    model_view_section,
    conversion_section,
    memory_section,
    batching_section,
    run_section,
)
