# On a dataset without boxes or masks, these rules are off.
rule check_placement:
    """Test on a few images of each split whether its boxes lie on objects."""
    input:
        annotations=plan.every(results("stages/annotations/{part}.json")),
        audited=results("audit/images.parquet"),
        key=plan.key("placement"),
    output:
        result=in_report(results("stages/placement/result.json"), "Semantic"),
    log:
        results("logs/placement.log"),
    conda:
        plan.conda
    threads: plan.threads("placement")
    resources:
        **plan.resources("placement"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule patches:
    """Store the encoder's patch features for each image of one part."""
    input:
        scan=results("stages/scan/{part}.parquet"),
        key=plan.key("patches"),
    output:
        pointers=results("stages/patches/{part}.npy"),
        result=results("stages/patches/{part}.json"),
    log:
        results("logs/patches/{part}.log"),
    conda:
        plan.conda
    threads: plan.threads("patches")
    resources:
        **plan.resources("patches"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule judge_boxes:
    """Find missing, misclassed and loose boxes, and masks that fit badly."""
    input:
        patches=plan.every(results("stages/patches/{part}.npy")),
        placement=[] if settings.predictions else results("stages/placement/result.json"),
        groups=[] if settings.predictions else results("semantic/images.parquet"),
        annotations=plan.every(results("stages/annotations/{part}.json")),
        audited=results("audit/images.parquet"),
        key=plan.key("boxes"),
    output:
        boxes=results("semantic/boxes.parquet"),
        result=in_report(results("stages/boxes/result.json"), "Semantic"),
    log:
        results("logs/boxes.log"),
    conda:
        plan.conda
    threads: plan.threads("boxes")
    resources:
        **plan.resources("boxes"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
