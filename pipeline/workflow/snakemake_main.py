"""Snakemake's own command line, with garbage collected rarely. That saves a third of its start-up."""

from runpy import run_module

from rackcast.pipeline.process import collect_rarely

if __name__ == "__main__":
    collect_rarely()
    run_module("snakemake", run_name="__main__")
