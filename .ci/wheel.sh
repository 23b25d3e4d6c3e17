#!/usr/bin/env bash
# Installs the wheel, built from the sdist, and the last commit by its git URL, each in an empty environment.
# Each then runs `smoke` and the README's commands in an empty folder.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
python=$checkout/.venv/bin/python
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
unset PYTHONPATH PYTHONDONTWRITEBYTECODE
cd "$checkout"

"$python" - > "$scratch/readme.sh" << 'END'
from tests.test_docs import README, SET_UP, commands

print(*(command for command in commands(README) if not SET_UP.match(command)), sep="\n")
END
grep -q '^rackcast ' "$scratch/readme.sh"
url=$("$python" -c 'from pathlib import Path; print(Path.cwd().as_uri())')

check() {
  local home=$scratch/$1 requirement=$2 installed file
  "$python" -m venv "$home/venv"
  PATH=$home/venv/bin:$PATH
  mkdir "$home/empty"
  cd "$home/empty"
  pip install --quiet --disable-pip-version-check --no-compile --constraint "$checkout/constraints.txt" "$requirement"

  # Every tracked file of the package must be installed, data included.
  installed=$(python -c 'import rackcast; print(rackcast.__path__[0])')
  git -C "$checkout" ls-files Snakefile conf profiles models traces pipeline | while read -r file; do
    [ -f "$installed/$file" ] || { echo "$file is not installed: add it to package-data." >&2; exit 1; }
  done

  rackcast run experiment=smoke
  test -s results/smoke/report.html
  bash -ex "$scratch/readme.sh"
}

from_wheel() {
  "$python" -m build --outdir "$scratch/dist" "$checkout"
  check wheel "$scratch"/dist/*.whl
}

declare -A jobs
from_wheel > "$scratch/wheel.log" 2>&1 &
jobs[wheel]=$!
check git "git+$url@$(git rev-parse HEAD)" > "$scratch/git.log" 2>&1 &
jobs[git]=$!

failed=0
for source in "${!jobs[@]}"; do
  if wait "${jobs[$source]}"; then
    echo "The $source install runs smoke and the README's commands."
  else
    echo "The $source install failed:" >&2
    tail -n 40 "$scratch/$source.log" >&2
    failed=1
  fi
done
exit $failed
