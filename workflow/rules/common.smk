from pathlib import Path

from trainready._engine.rules import Rules
from trainready._report import finish
from trainready._stages.catalog import STAGES
from trainready._stages.demo.shape import DEMO_PARTS
from trainready._writers.source_format import with_source_format

PROJECT = Path(str(workflow.current_basedir)).absolute().parents[1]

# A rule's inputs are the one place that says what its stage needs. Its `key` input is renewed when the stage's
# settings, code or data have changed. Its command is run with exec and given $PPID, so that a job can tell when
# Snakemake is gone.
plan = Rules(workflow, config, PROJECT, STAGES, DEMO_PARTS, finish, with_source_format)
settings, results = plan.settings, plan.results

# A user's data comes in through the keys, since Snakemake would miss a file that was replaced by an older one.
DEMO = [] if settings.data else results("stages/demo/result.json")


def in_report(path, category):
    """List an output on the page that `snakemake --report` makes."""
    labels = {"stage": Path(path).parent.name}
    return report(path, caption=f"../report/{category.lower()}.rst", category=category, labels=labels)


def name_the_format(format):
    """Fill in the descriptions of the rules just made. From Python 3.12 on, Snakemake takes no f-string for one."""
    for made in workflow.rules:
        if made.docstring:
            made.docstring = made.docstring.replace("<name>", format.name).replace("<folder>", format.folder)
