rule scan:
    """Decode each image of one part, and store what was measured."""
    input:
        demo=DEMO,
        key=plan.key("scan"),
    output:
        table=results("stages/scan/{part}.parquet"),
        result=results("stages/scan/{part}.json"),
    log:
        results("logs/scan/{part}.log"),
    group:
        "part"
    conda:
        plan.conda
    threads: plan.threads("scan")
    resources:
        **plan.resources("scan"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule audit_images:
    """Turn the measurements into flags, duplicate groups and findings."""
    input:
        scans=plan.every(results("stages/scan/{part}.parquet")),
        annotations=plan.every(results("stages/annotations/{part}.json")),
        matches=results("stages/reference/result.parquet") if settings.reference else [],
        key=plan.key("audit"),
    output:
        images=results("audit/images.parquet"),
        pairs=results("audit/pairs.parquet"),
        result=in_report(results("stages/audit/result.json"), "Audit"),
    log:
        results("logs/audit.log"),
    conda:
        plan.conda
    threads: plan.threads("audit")
    resources:
        **plan.resources("audit"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
