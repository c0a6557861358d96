rule demo:
    """Generate a synthetic dataset, when there is no data."""
    input:
        key=plan.key("demo"),
    output:
        result=results("stages/demo/result.json"),
    log:
        results("logs/demo.log"),
    localrule: True
    conda:
        plan.conda
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"


rule inspect_files:
    """Describe the files from their footers and small columns."""
    input:
        demo=DEMO,
        key=plan.key("inspect"),
    output:
        result=in_report(results("stages/inspect/result.json"), "Source"),
    log:
        results("logs/inspect.log"),
    # It prints how the data was read, which is worth seeing before a long scan.
    priority: 1
    localrule: True
    conda:
        plan.conda
    # It is short, and would keep a scan that wants every core waiting.
    threads: 0
    params:
        command=plan.job_command,
    shell:
        "exec {params.command:q} $PPID"
