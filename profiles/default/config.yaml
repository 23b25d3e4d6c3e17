# Snakemake reads this by itself, so a bare `snakemake` runs.
cores: all
scheduler: greedy  # the jobs are alike, so a solver would only add its start-up time
show-failed-logs: true
# After a kill, the same command finishes the job. The Snakefile holds a lock that dies with its process.
rerun-incomplete: true
nolock: true
