rule repair:
    """Re-encode those of one part's images that stock decoders misread."""
    input:
        scan=results("stages/scan/{part}.parquet"),
        key=plan.key("repair"),
    output:
        images=results("stages/repair/{part}.images"),
        result=results("stages/repair/{part}.json"),
    log:
        results("logs/repair/{part}.log"),
    group:
        "part"
    conda:
        plan.conda
    threads: plan.threads("repair")
    resources:
        **plan.resources("repair"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule assemble:
    """Write the kept images as clean parquet."""
    input:
        scans=plan.every(results("stages/scan/{part}.parquet")),
        repairs=plan.every(results("stages/repair/{part}.images")) if settings.formats else [],
        flags=results("audit/images.parquet") if settings.drop else [],
        key=plan.key("assemble"),
    output:
        manifest=results("clean/manifest.json") if "parquet" in settings.formats else [],
        dropped=results("dropped.csv"),
        result=in_report(results("stages/assemble/result.json"), "Conversion"),
    log:
        results("logs/assemble.log"),
    conda:
        plan.conda
    threads: plan.threads("assemble")
    resources:
        **plan.resources("assemble"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule pack:
    """Write the tf.data shards."""
    input:
        selection=results("stages/assemble/result.json"),
        key=plan.key("pack"),
    output:
        manifest=results("tfdata/manifest.json"),
        result=in_report(results("stages/pack/result.json"), "Conversion"),
    log:
        results("logs/pack.log"),
    conda:
        plan.conda
    threads: plan.threads("pack")
    resources:
        **plan.resources("pack"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule verify:
    """Read the converted data back, and compare it with the source."""
    input:
        selection=results("stages/assemble/result.json"),
        clean=results("clean/manifest.json") if "parquet" in settings.formats else [],
        tfdata=results("tfdata/manifest.json") if "tfdata" in settings.formats else [],
        key=plan.key("verify"),
    output:
        result=in_report(results("stages/verify/result.json"), "Conversion"),
    log:
        results("logs/verify.log"),
    conda:
        plan.conda
    threads: plan.threads("verify")
    resources:
        **plan.resources("verify"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
