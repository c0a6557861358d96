# On a dataset without boxes, masks, captions or tags, neither rule has a job.
rule scan_annotations:
    """Read one part's annotations, and measure each mask."""
    input:
        demo=DEMO,
        key=plan.key("scan_annotations"),
    output:
        table=results("stages/scan_annotations/{part}.arrow"),
        result=results("stages/scan_annotations/{part}.json"),
    log:
        results("logs/scan_annotations/{part}.log"),
    conda:
        plan.conda
    threads: plan.threads("scan_annotations")
    resources:
        **plan.resources("scan_annotations"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule annotations:
    """Settle the annotations' conventions, count them, and find their faults."""
    input:
        tables=plan.every(results("stages/scan_annotations/{part}.arrow")),
        key=plan.key("annotations"),
    output:
        result=results("stages/annotations/{part}.json"),
    log:
        results("logs/annotations/{part}.log"),
    conda:
        plan.conda
    threads: plan.threads("annotations")
    resources:
        **plan.resources("annotations"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
