# rackcast run experiment=NAME -- --workflow-profile slurm
# Needs the `slurm` extra, and a working folder and Python environment that the compute nodes can see.
# Without an accounting database, add: --slurm-status-command squeue --slurm-no-account
executor: slurm
jobs: 200
local-cores: 2  # for downloads, tables, figures and the report, which stay on the submitting host
latency-wait: 60
scheduler: greedy
show-failed-logs: true
rerun-incomplete: true
nolock: true

# Every job computes on one core, and sweeps spread over jobs.
set-threads:
  ingest: 1
  calibrate: 1
  analytical_runs: 1
  simulated_runs: 1
  validate: 1

# Memory in MB and time in minutes, assumed: several times what the packaged studies take.
set-resources:
  ingest: {mem_mb: 8000, runtime: 30}  # grows with your largest trace
  calibrate: {mem_mb: 2000, runtime: 30}
  analytical_runs: {mem_mb: 2000, runtime: 30}
  simulated_runs: {mem_mb: 8000, runtime: 60}
  validate: {mem_mb: 2000, runtime: 15}
