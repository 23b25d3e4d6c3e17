"""The `rackcast` command.

Each module of `pipeline/commands/` is one command. The first line of its docstring is its help. It defines
`add_arguments(parser)` and `run(args)`, which returns what --json prints, and may define
`show(result, console)`, `config(args)` and `TAKES_PASSTHROUGH`.
Only the command asked for is imported, to start quickly.
"""

import ast
import os
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Sequence
from contextlib import redirect_stdout
from importlib import import_module
from io import TextIOWrapper
from pathlib import Path
from types import ModuleType

from rackcast.models.errors import InputError, suggest
from rackcast.pipeline.output import open_console, plain, show_result, to_json
from rackcast.pipeline.process import collect_rarely

COMMANDS = {path.stem: path for path in sorted(Path(__file__).with_name("commands").glob("[!_]*.py"))}
EXIT_FAILED, EXIT_BAD_INPUT, EXIT_INTERRUPTED = 1, 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    if arguments is None:  # the process is ours
        arguments = sys.argv[1:]
        collect_rarely()
    os.environ.setdefault("ARROW_DEFAULT_MEMORY_POOL", "system")  # Arrow's own keeps what is freed
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # for file names that aren't UTF-8
    try:
        _dispatch(list(arguments))
    except SystemExit as stop:  # argparse's, after --help or a usage error
        return int(stop.code or 0)
    except InputError as error:
        print(f"rackcast: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except BrokenPipeError:  # as in `rackcast list | head`; Python would fail again when it flushes
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return EXIT_FAILED
    except OSError as error:
        print(f"rackcast: {error}", file=sys.stderr)
        is_bad_path = isinstance(error, FileNotFoundError | IsADirectoryError | NotADirectoryError)
        return EXIT_BAD_INPUT if is_bad_path else EXIT_FAILED
    except MemoryError:
        print("rackcast: This needs more memory than there is. Give a smaller input.", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    return 0


def _dispatch(arguments: list[str]) -> None:
    name = arguments[0] if arguments else "--help"
    if name in ("-h", "--help", "help"):
        print(_overview())
    elif name == "--version":
        from importlib.metadata import version

        print(f"rackcast {version('rackcast')}")
    elif name in COMMANDS:
        command = import_module(f"rackcast.pipeline.commands.{name}")
        _run(command, _parse(name, command, arguments[1:]))
    else:
        raise InputError(f"{name} is not a command. {suggest(name, COMMANDS)}")


def _parse(name: str, command: ModuleType, arguments: list[str]) -> Namespace:
    parser = ArgumentParser(
        f"rackcast {name}", description=command.__doc__, formatter_class=RawDescriptionHelpFormatter
    )
    command.add_arguments(parser)
    parser.add_argument("--json", action="store_true", help="print one JSON value and nothing else")
    parser.add_argument("--config-dir", type=Path, metavar="FOLDER", help="your own YAML (default: ./conf)")
    end = len(arguments)
    if getattr(command, "TAKES_PASSTHROUGH", False) and "--" in arguments:
        end = arguments.index("--")
    passed_on = Namespace(passthrough=arguments[end + 1 :])
    args, unknown = parser.parse_known_intermixed_args(arguments[:end], passed_on)
    if unknown:
        hint = " Config keys take no dashes: write KEY=VALUE." if hasattr(args, "overrides") else ""
        parser.error(f"unrecognized arguments: {' '.join(unknown)}.{hint}")
    return args


def _run(command: ModuleType, args: Namespace) -> None:
    if getattr(args, "cfg", None):
        _print_config(command, args)
        return
    with redirect_stdout(sys.stderr if args.json else sys.stdout):
        result = command.run(args)
    if args.json:
        print(to_json(result))
    elif hasattr(command, "show"):
        command.show(result, open_console())
    else:
        show_result(result, open_console())
    sys.stdout.flush()


def _print_config(command: ModuleType, args: Namespace) -> None:
    import yaml

    from rackcast.pipeline.jobs import job_config

    config = (
        command.config(args)
        if hasattr(command, "config")
        else job_config(args.overrides, args.config_dir, getattr(args, "like", None))
    )
    print(
        to_json(config) if args.json else yaml.safe_dump(plain(config), sort_keys=False, allow_unicode=True)
    )


def _overview() -> str:
    summaries = {name: ast.get_docstring(ast.parse(path.read_bytes())) for name, path in COMMANDS.items()}
    return "\n".join(
        [
            "usage: rackcast COMMAND [KEY=VALUE ...] [--json]\n",
            "Predict the speed, memory, power and cost of LLM workloads on GPU clusters.\n",
            *(f"  {name:<10}{(summary or ' ').splitlines()[0]}" for name, summary in summaries.items()),
            "\n`rackcast COMMAND --help` describes one. To start: rackcast estimate hardware=h200_sxm",
        ]
    )
