from pathlib import Path

from trainready._engine.rules import Rules

# Checks the settings and the data. An artifact's name holds a key of all that it depends on, so a stage reruns
# exactly when that file does not exist. Each rule runs its command with exec and passes $PPID, so that a job
# can tell when Snakemake is gone.
plan = Rules(workflow, config, project=Path(str(workflow.current_basedir)).absolute().parents[1])
