rule scan_reference:
    """Decode each image of one part of a reference dataset, and store what was measured."""
    input:
        key=plan.key("scan_reference"),
    output:
        table=results("stages/scan_reference/{part}.parquet"),
        result=results("stages/scan_reference/{part}.json"),
    log:
        results("logs/scan_reference/{part}.log"),
    conda:
        plan.conda
    threads: plan.threads("scan_reference")
    resources:
        **plan.resources("scan_reference"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule match_reference:
    """Find the train images that have a copy in a reference dataset."""
    input:
        scans=plan.every(results("stages/scan/{part}.parquet")),
        references=plan.every(results("stages/scan_reference/{part}.parquet")),
        key=plan.key("reference"),
    output:
        matches=results("stages/reference/result.parquet"),
        result=in_report(results("stages/reference/result.json"), "Audit"),
    log:
        results("logs/reference.log"),
    conda:
        plan.conda
    threads: plan.threads("reference")
    resources:
        **plan.resources("reference"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
