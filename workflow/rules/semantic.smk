rule embed:
    """Store the encoder's vector for each image of one part."""
    input:
        scan=results("stages/scan/{part}.parquet"),
        key=plan.key("embed"),
    output:
        vectors=results("stages/embed/{part}.npy"),
        result=results("stages/embed/{part}.json"),
    log:
        results("logs/embed/{part}.log"),
    conda:
        plan.conda
    threads: plan.threads("embed")
    resources:
        **plan.resources("embed"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule embed_reference:
    """Store the encoder's vector for each image of one part of a reference dataset."""
    input:
        scan=results("stages/scan_reference/{part}.parquet"),
        key=plan.key("embed_reference"),
    output:
        vectors=results("stages/embed_reference/{part}.npy"),
        result=results("stages/embed_reference/{part}.json"),
    log:
        results("logs/embed_reference/{part}.log"),
    conda:
        plan.conda
    threads: plan.threads("embed_reference")
    resources:
        **plan.resources("embed_reference"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule judge_embeddings:
    """Find groups, suspect labels, outliers, drift and shortcuts, and score a linear probe."""
    input:
        vectors=plan.every(results("stages/embed/{part}.npy")),
        references=plan.every(results("stages/embed_reference/{part}.npy")) if settings.reference else [],
        scans=plan.every(results("stages/scan/{part}.parquet")),
        annotations=plan.every(results("stages/annotations/{part}.json")),
        audited=results("audit/images.parquet"),
        key=plan.key("semantic"),
    output:
        images=results("semantic/images.parquet"),
        result=in_report(results("stages/semantic/result.json"), "Semantic"),
    log:
        results("logs/semantic.log"),
    conda:
        plan.conda
    threads: plan.threads("semantic")
    resources:
        **plan.resources("semantic"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


# On only where a copy is to be written, and `judge_embeddings` would take long.
rule sample_leaks:
    """Search a sample for versions of one picture in train and in an evaluation split."""
    input:
        audited=results("audit/images.parquet"),
        key=plan.key("leak_sample"),
    output:
        result=in_report(results("stages/leak_sample/result.json"), "Semantic"),
    log:
        results("logs/leak_sample.log"),
    conda:
        plan.conda
    threads: plan.threads("leak_sample")
    resources:
        **plan.resources("leak_sample"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
