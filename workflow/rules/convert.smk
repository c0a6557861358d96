from trainready._stages.convert.stages import drops_by_meaning
from trainready._writers.registry import FORMATS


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


rule select:
    """Decide each image's fate, label, split and file, from tables alone."""
    input:
        scans=plan.every(results("stages/scan/{part}.parquet")),
        repairs=plan.every(results("stages/repair/{part}.images")) if settings.formats else [],
        flags=results("audit/images.parquet"),
        annotations=plan.every(results("stages/annotations/{part}.json")),
        semantic=results("semantic/images.parquet") if drops_by_meaning(settings) else [],
        groups=plan.if_needed("select", "semantic", results("semantic/images.parquet")),
        leak_sample=plan.if_needed("select", "leak_sample", results("stages/leak_sample/result.json")),
        placement=plan.if_needed("select", "placement", results("stages/placement/result.json")),
        key=plan.key("select"),
    output:
        table=results("stages/select/result.arrow"),
        dropped=results("dropped.csv"),
        result=in_report(results("stages/select/result.json"), "Conversion"),
    log:
        results("logs/select.log"),
    conda:
        plan.conda
    threads: plan.threads("select")
    resources:
        **plan.resources("select"),
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


# Four rules for each format, such as spool_parquet, write_parquet, check_parquet and assemble.
for FORMAT in FORMATS:
    SPOOL, WRITE, CHECK, PUBLISH = FORMAT.stages

    rule:
        """Sort a share of the source by the jobs that will write it as <name>."""
        name:
            SPOOL
        input:
            selection=results("stages/select/result.arrow"),
            key=plan.key(SPOOL),
        output:
            result=results(f"stages/{SPOOL}/{{part}}.json"),
        log:
            results(f"logs/{SPOOL}/{{part}}.log"),
        conda:
            plan.conda
        threads: plan.threads(SPOOL)
        resources:
            **plan.resources(SPOOL),
        params:
            command=plan.job_command,
        shell:
            "exec {params.command:q} $PPID"

    rule:
        """Write a share of the <name> files."""
        name:
            WRITE
        input:
            selection=results("stages/select/result.arrow"),
            spooled=plan.every(results(f"stages/{SPOOL}/{{part}}.json")),
            key=plan.key(WRITE),
        output:
            result=results(f"stages/{WRITE}/{{part}}.json"),
        log:
            results(f"logs/{WRITE}/{{part}}.log"),
        conda:
            plan.conda
        threads: plan.threads(WRITE)
        resources:
            **plan.resources(WRITE),
        params:
            command=plan.job_command,
        shell:
            "exec {params.command:q} $PPID"

    rule:
        """Read back a share of the <name> files, and a share of the source."""
        name:
            CHECK
        input:
            written=plan.every(results(f"stages/{WRITE}/{{part}}.json")),
            key=plan.key(CHECK),
        output:
            result=results(f"stages/{CHECK}/{{part}}.json"),
        log:
            results(f"logs/{CHECK}/{{part}}.log"),
        conda:
            plan.conda
        threads: plan.threads(CHECK)
        resources:
            **plan.resources(CHECK),
        params:
            command=plan.job_command,
        shell:
            "exec {params.command:q} $PPID"

    rule:
        """Publish <folder>/, if every row that was read back is the source's."""
        name:
            PUBLISH
        input:
            checked=plan.every(results(f"stages/{CHECK}/{{part}}.json")),
            key=plan.key(PUBLISH),
        output:
            manifest=results(f"{FORMAT.folder}/manifest.json"),
            result=in_report(results(f"stages/{PUBLISH}/result.json"), "Conversion"),
        log:
            results(f"logs/{PUBLISH}.log"),
        conda:
            plan.conda
        threads: plan.threads(PUBLISH)
        resources:
            **plan.resources(PUBLISH),
        params:
            command=plan.job_command,
        shell:
            "exec {params.command:q} $PPID"

    name_the_format(FORMAT)


rule verify:
    """See that every converted copy is whole, and remove those that formats no longer names."""
    input:
        *[plan.if_on(each.stage, results(f"{each.folder}/manifest.json")) for each in FORMATS],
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
