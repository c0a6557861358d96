# Whichever target or file is asked for, the run ends by bringing the report up to date and applying fail_on.
rule all:
    """Run every stage, and make the report. `semantic` is left out where it would take long or has no encoder."""
    default_target: True
    input:
        page=results("report.html"),
        summary=results("summary.json"),


rule inspect:
    """Describe the files, splits and labels, decoding no image."""
    input:
        plan.target("inspect"),


rule audit:
    """Check every image, and find copies and leaks."""
    input:
        plan.target("inspect", "audit"),


rule semantic:
    """Audit, then embed the images to find suspect labels, outliers and other shots of one scene."""
    input:
        plan.target("inspect", "audit", "semantic"),


rule convert:
    """Audit, look for versions and misplaced boxes, then write the repaired copy and verify it."""
    input:
        plan.target("inspect", "audit", "convert"),


rule memory:
    """Measure the memory that training needs."""
    input:
        plan.target("inspect", "memory"),


rule batching:
    """Time the loaders and the model, and choose the settings to train with."""
    input:
        plan.target("inspect", "batching"),


rule write_report:
    """Gather the results of all stages in one page, and in one file for programs."""
    input:
        stages=plan.all_targets,
        key=plan.report_key,
    output:
        page=results("report.html"),
        summary=results("summary.json"),
    log:
        results("logs/summary.log"),
    retries: 0
    localrule: True
    conda:
        plan.conda
    params:
        command=plan.report_command,
    shell:
        "exec {params.command:q} $PPID"
