"""Runs the benchmarks, and rewrites results/benchmarks and docs/speed.md.

Name tables or single benchmarks to run only those; the other rows are kept.
Exits with 1 if a target is missed or a benchmark fails.
"""

import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks import accuracy, page, peers, results, scaling, speed
from benchmarks.bench import Bench

TABLES = {
    name: {benchmark.__name__: benchmark for benchmark in module.BENCHMARKS}
    for name, module in {"speed": speed, "scaling": scaling, "accuracy": accuracy}.items()
}


def absolute(text: str) -> Path:
    return Path(text).resolve()


def arguments() -> Namespace:
    listed = "\n".join(f"{table}: {' '.join(benchmarks)}" for table, benchmarks in TABLES.items())
    parser = ArgumentParser("python -m benchmarks", None, __doc__, listed, [], RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="a table or a benchmark (default: all)")
    parser.add_argument("--prepare", action="store_true", help="only install, compile and ask untimed peers")
    parser.add_argument("--trial", action="store_true", help="run once, at small sizes, and write nothing")
    parser.add_argument("--mirror", type=absolute, help="a copy of the public traces, as inputs.mirror")
    parser.add_argument("--calculon", type=absolute, help="a checkout of Calculon, which is not on PyPI")
    parser.add_argument("--held-out", type=absolute, help="a run's serving_validation table, to skip a refit")
    parser.add_argument("--studies-wall-s", type=float, help="the wall time of your own run of every study")
    args = parser.parse_args()
    if unknown := set(args.names).difference(TABLES, *TABLES.values()):
        parser.error(f"{', '.join(sorted(unknown))} is no table or benchmark. These are:\n{listed}")
    return args


def run(bench: Bench, table: str, name: str) -> bool:
    """Saves at once, so that an interrupted run keeps what it has measured."""
    try:
        rows = list(TABLES[table][name](bench))
    except ChildProcessError as error:
        print(f"{name} FAILED, and keeps its old rows: {error}", flush=True)
        return False
    for row in rows:
        shown = (f"{key}={value}" for key, value in results.cells(row).items() if value not in (None, ""))
        print(f"{name}: {', '.join(shown)}", flush=True)
    if not bench.trial:
        results.save(table, name, rows, list(TABLES[table]))
        page.PAGE.write_text(page.current_text(), encoding="utf-8")
    return bench.trial or all(row.met is not False for row in rows)


def main() -> int:
    args = arguments()
    named = set(args.names or TABLES)
    wanted = [(table, name) for table in TABLES for name in TABLES[table] if named & {table, name}]
    with TemporaryDirectory(prefix="rackcast-") as folder:
        bench = Bench(
            Path(folder), args.trial, args.mirror, args.calculon, args.held_out, args.studies_wall_s
        )
        if not args.trial:
            speed.warm_up(bench)
        if args.prepare:
            print(*map(peers.python_of, peers.INSTALLS), sep="\n")
            accuracy.peer_answers(bench, accuracy.STRIDE)
            return 0
        passed = [run(bench, table, name) for table, name in wanted]
    return int(not all(passed))


if __name__ == "__main__":
    sys.exit(main())
