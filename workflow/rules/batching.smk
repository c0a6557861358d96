rule time_loaders:
    """Time the PyTorch loaders over the grid."""
    input:
        selection=results("stages/select/result.json"),
        clean=results("clean/manifest.json") if "parquet" in settings.formats else [],
        key=plan.key("time_loaders"),
    output:
        result=in_report(results("stages/time_loaders/result.json"), "Batching"),
    log:
        results("logs/time_loaders.log"),
    conda:
        plan.conda
    threads: plan.threads("time_loaders")
    resources:
        **plan.resources("time_loaders"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule time_tfdata:
    """Time the tf.data shards over the grid."""
    input:
        selection=results("stages/select/result.json"),
        tfdata=results("tfdata/manifest.json"),
        key=plan.key("time_tfdata"),
    output:
        result=in_report(results("stages/time_tfdata/result.json"), "Batching"),
    log:
        results("logs/time_tfdata.log"),
    conda:
        plan.conda
    threads: plan.threads("time_tfdata")
    resources:
        **plan.resources("time_tfdata"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule time_device:
    """Time batching from tensors held on the device."""
    input:
        selection=results("stages/select/result.json"),
        clean=results("clean/manifest.json") if "parquet" in settings.formats else [],
        key=plan.key("time_device"),
    output:
        result=in_report(results("stages/time_device/result.json"), "Batching"),
    log:
        results("logs/time_device.log"),
    conda:
        plan.conda
    threads: plan.threads("time_device")
    resources:
        **plan.resources("time_device"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule time_model:
    """Time the model's training step on ready batches."""
    input:
        selection=results("stages/select/result.json"),
        key=plan.key("time_model"),
    output:
        result=in_report(results("stages/time_model/result.json"), "Batching"),
    log:
        results("logs/time_model.log"),
    conda:
        plan.conda
    threads: plan.threads("time_model")
    resources:
        **plan.resources("time_model"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule time_training:
    """Time the best loader and the model together."""
    input:
        selection=results("stages/select/result.json"),
        clean=results("clean/manifest.json") if "parquet" in settings.formats else [],
        loaders=results("stages/time_loaders/result.json"),
        model=results("stages/time_model/result.json"),
        key=plan.key("time_training"),
    output:
        result=in_report(results("stages/time_training/result.json"), "Batching"),
    log:
        results("logs/time_training.log"),
    conda:
        plan.conda
    threads: plan.threads("time_training")
    resources:
        **plan.resources("time_training"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule recommend:
    """Choose the settings to train with."""
    input:
        selection=results("stages/select/result.json"),
        tfdata=results("tfdata/manifest.json") if "tfdata" in settings.formats else [],
        loaders=results("stages/time_loaders/result.json"),
        tfdata_loaders=results("stages/time_tfdata/result.json") if "tfdata" in settings.formats else [],
        device=results("stages/time_device/result.json"),
        model=results("stages/time_model/result.json"),
        training=results("stages/time_training/result.json"),
        memory=results("stages/memory_fit/result.json"),
        key=plan.key("recommend"),
    output:
        result=in_report(results("stages/recommend/result.json"), "Batching"),
    log:
        results("logs/recommend.log"),
    localrule: True
    conda:
        plan.conda
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
