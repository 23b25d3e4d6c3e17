#!/usr/bin/env bash
# Builds the wheel from the sdist, installs it away from the checkout, and runs it in an empty folder.
set -euo pipefail
checkout=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

"$checkout/.venv/bin/python" -m build --outdir "$scratch/dist" "$checkout" > "$scratch/build.log" 2>&1 ||
  { cat "$scratch/build.log"; exit 1; }
"$checkout/.venv/bin/python" -m venv "$scratch/venv"
"$scratch/venv/bin/pip" install --quiet --disable-pip-version-check \
  --constraint "$checkout/constraints.txt" "$scratch"/dist/*.whl

# Every tracked file of the package must be in the wheel, data included.
installed=$("$scratch/venv/bin/python" -P -c 'import rackcast; print(rackcast.__path__[0])')
git -C "$checkout" ls-files Snakefile conf profiles models traces pipeline | while read -r file; do
  [ -f "$installed/$file" ] || { echo "The wheel lacks $file: add it to package-data." >&2; exit 1; }
done

mkdir "$scratch/empty"
cd "$scratch/empty"
"$scratch/venv/bin/rackcast" estimate hardware=h200_sxm --json > /dev/null
"$scratch/venv/bin/rackcast" run experiment=smoke
test -s results/smoke/report.html
echo "The wheel runs in an empty folder."
