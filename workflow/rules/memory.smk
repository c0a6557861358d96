rule loader_memory:
    """Measure loaders with their queues full."""
    input:
        selection=results("stages/select/result.json"),
        clean=results("clean/manifest.json") if "parquet" in settings.formats else [],
        key=plan.key("loader_memory"),
    output:
        result=in_report(results("stages/loader_memory/result.json"), "Memory"),
    log:
        results("logs/loader_memory.log"),
    conda:
        plan.conda
    threads: plan.threads("loader_memory")
    resources:
        **plan.resources("loader_memory"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule model_memory:
    """Trace the model's training step, and measure it on a GPU if there is one."""
    input:
        selection=results("stages/select/result.json"),
        key=plan.key("model_memory"),
    output:
        result=in_report(results("stages/model_memory/result.json"), "Memory"),
    log:
        results("logs/model_memory.log"),
    conda:
        plan.conda
    threads: plan.threads("model_memory")
    resources:
        **plan.resources("model_memory"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule memory_fit:
    """Say what fits, and what to ask for."""
    input:
        loaders=results("stages/loader_memory/result.json"),
        model=results("stages/model_memory/result.json"),
        key=plan.key("memory_fit"),
    output:
        result=in_report(results("stages/memory_fit/result.json"), "Memory"),
    log:
        results("logs/memory_fit.log"),
    localrule: True
    conda:
        plan.conda
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
