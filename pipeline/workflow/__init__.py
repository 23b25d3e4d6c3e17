"""Turns an experiment into Snakemake jobs, and runs one job."""
