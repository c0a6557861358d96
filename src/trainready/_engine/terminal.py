"""Keeps Snakemake's bookkeeping off the terminal, where the jobs say what they are doing."""

import logging

_BOOKKEEPING_EVENTS = frozenset(
    {"job_info", "group_info", "job_started", "job_finished", "resources_info", "run_info", "progress"}
)
_BOOKKEEPING_LINES = (
    *(
        "Using shell:",
        "Select jobs to execute",
        "Execute ",
        "Conda environments: ignored",
        "Activating conda",
        "Complete log",
        "Elapsed time",
    ),
    *("Exiting because a job execution failed", "Job failed, going on", "At least one job did not complete"),
)


def quieten(logger: logging.Logger, on_cluster: bool) -> None:
    """Snakemake's own log file stays complete."""

    def is_shown(record: logging.LogRecord) -> bool:
        event, text = str(getattr(record, "event", "")), str(record.msg)
        if event in _BOOKKEEPING_EVENTS:
            return on_cluster and event in ("progress", "job_finished")
        if text.startswith(_BOOKKEEPING_LINES) or (text.startswith("WorkflowError") and "At least one job" in text):
            return False
        # A job that ran here has explained its own failure. Why SLURM refused or ended one, only Snakemake knows.
        command = f"{text} {getattr(record, 'shellcmd', '')}"
        is_ours = "scripts/summary.py" in command or ("scripts/job.py" in command and not on_cluster)
        return not (is_ours and record.levelno >= logging.ERROR)

    for handler in logger.handlers:
        if isinstance(handler, logging.StreamHandler) and not isinstance(handler, logging.FileHandler):
            handler.addFilter(is_shown)
