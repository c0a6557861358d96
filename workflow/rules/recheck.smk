rule recheck:
    """Apply the audit's rules to the images that the conversion keeps, for the verdict on the repaired copy."""
    input:
        scans=plan.every(results("stages/scan/{part}.parquet")),
        flags=results("audit/images.parquet"),
        selection=results("stages/select/result.arrow"),
        key=plan.key("recheck"),
    output:
        result=in_report(results("stages/recheck/result.json"), "Conversion"),
    log:
        results("logs/recheck.log"),
    conda:
        plan.conda
    threads: plan.threads("recheck")
    resources:
        **plan.resources("recheck"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
