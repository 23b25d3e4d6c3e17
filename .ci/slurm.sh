#!/usr/bin/env bash
# For CI only, as root on Debian: starts a one-node Slurm on loopback, runs a small sweep through it, and
# compares the tables with those of a local run.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
# Snakemake's plugin clears SLURM_* variables, so the config can't be anywhere else.
config=/etc/slurm/slurm.conf
marker="# Written by Rackcast's CI, which removes it again."

if [ "${CI:-}" != true ] || [ "$(id -u)" != 0 ]; then
  echo "Skipping the Slurm check: it installs packages and writes $config, so it needs CI=true and root."
  exit 0
fi
if [ -e "$config" ] && [ "$(head -n 1 "$config")" != "$marker" ]; then
  echo "Skipping the Slurm check: $config belongs to someone else."
  exit 0
fi

if ! command -v slurmctld > /dev/null || ! command -v slurmd > /dev/null || ! command -v munged > /dev/null; then
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
    slurmctld slurmd slurm-client munge > /dev/null
fi
make -C "$checkout" --silent .venv/.installed-slurm

scratch=$(mktemp -d)
chmod 755 "$scratch"  # munge refuses a socket that others can't reach
daemons=()
finish() {
  status=$?
  [ "$status" = 0 ] || tail -n 20 "$scratch"/*.log >&2
  kill "${daemons[@]}" 2> /dev/null || true
  wait
  rm -rf "$scratch" "$config"
  exit "$status"
}
trap finish EXIT

host=$(hostname -s)
mkdir -p /etc/slurm "$scratch"/{state,spool,work}
cat > "$config" << CONFIG
$marker
ClusterName=rackcast
SlurmctldHost=$host(127.0.0.1)
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket=$scratch/munge.socket
SlurmUser=root
StateSaveLocation=$scratch/state
SlurmdSpoolDir=$scratch/spool
SlurmctldPidFile=$scratch/slurmctld.pid
SlurmdPidFile=$scratch/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
MpiDefault=none
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU_Memory
SlurmdParameters=config_overrides
MinJobAge=43200
NodeName=$host NodeAddr=127.0.0.1 CPUs=2 RealMemory=16000
PartitionName=ci Nodes=$host Default=YES State=UP
CONFIG

wait_for() {
  for _ in $(seq 60); do "$@" && return; sleep 1; done
  echo "Timed out waiting for: $*" >&2
  return 1
}
node_is_idle() { [ "$(sinfo --noheader --format %t 2> /dev/null)" = idle ]; }

mungekey --create --keyfile "$scratch/munge.key"
munged --foreground --socket "$scratch/munge.socket" --key-file "$scratch/munge.key" \
  --pid-file "$scratch/munged.pid" --seed-file "$scratch/munged.seed" > "$scratch/munged.log" 2>&1 &
daemons+=($!)
wait_for test -S "$scratch/munge.socket"
for daemon in slurmctld slurmd; do
  "$daemon" -D > "$scratch/$daemon.log" 2>&1 &
  daemons+=($!)
done
wait_for node_is_idle

cd "$scratch/work"
rackcast=$checkout/.venv/bin/rackcast
"$rackcast" run experiment=smoke --name local
timeout 900 "$rackcast" run experiment=smoke --name slurm -- \
  --workflow-profile slurm --slurm-status-command squeue --slurm-no-account

jobs_run=$(squeue --noheader --states COMPLETED | wc -l)
[ "$jobs_run" -ge 2 ] || { echo "Slurm completed $jobs_run jobs, and the sweep has two shards." >&2; exit 1; }
diff --recursive results/local/tables results/slurm/tables
echo "Slurm ran $jobs_run jobs, and its tables equal the local run's."
