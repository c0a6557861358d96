include: "workflow/Snakefile"


# Snakemake takes the default target from this file alone.
rule everything:
    """The default target, which is the same as `all`."""
    default_target: True
    input:
        rules.all.input,
