"""Snakemake's own command line, with garbage collected rarely. That saves a third of its start-up."""

from rackcast.pipeline.process import collect_rarely

if __name__ == "__main__":
    collect_rarely()
    from snakemake.cli import main

    main()
