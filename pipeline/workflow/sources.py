"""Digests of the code and data that a job depends on, which Snakemake can't see by itself."""

import ast
from collections.abc import Iterable
from functools import cache
from pathlib import Path

from rackcast.pipeline.workflow.layout import checksum, digest, files_under

ROOT = Path(__file__).resolve().parents[2]
DATA_SUFFIXES = (".csv", ".html", ".css", ".proto")  # what a package keeps beside its code
_BLOCKS = ("body", "orelse", "handlers", "finalbody", "cases")  # where a statement holds others


@cache
def source_digest(*modules: str) -> str:
    """Changes with the modules, all that they import, and the data files of the packages among them."""
    seen: set[Path] = set()
    pending = [file for module in modules for file in _files_of(module)]
    while pending:
        if (file := pending.pop()) not in seen:
            seen.add(file)
            pending += _needs(file) if file.suffix == ".py" else []
    return _digest_of(seen)


@cache
def packaged_conf_digest() -> str:
    """Studies name baselines in their code, so any packaged choice may matter to them."""
    files = (ROOT / "conf").glob("*/*.yaml")
    return _digest_of([ROOT / "conf/config.yaml", *(f for f in files if f.parent.name != "experiment")])


def file_stamps(paths: Iterable[Path]) -> list[tuple[str, int, int]]:
    """Size and time stand in for content, since users' traces can be gigabytes."""
    stats = ((file, file.stat()) for path in paths for file in files_under(path) if file.exists())
    return [(str(file), stat.st_size, stat.st_mtime_ns) for file, stat in stats]


def _digest_of(files: Iterable[Path]) -> str:
    return digest(sorted((str(file).removeprefix(str(ROOT)), _checksum(file)) for file in files))


_checksum = cache(checksum)


@cache
def _files_of(module: str) -> list[Path]:
    """The module's file, and the `__init__` of each package that importing it runs."""
    package, *parts = module.split(".")
    if package != "rackcast":
        return []
    paths = [ROOT.joinpath(*parts[: end + 1]) for end in range(len(parts))]
    return [
        file for path in paths for file in (path / "__init__.py", path.with_suffix(".py")) if file.is_file()
    ]


@cache
def _needs(file: Path) -> list[Path]:
    source = file.read_bytes()
    modules = _imports(ast.parse(source).body)
    needs = [found for module in modules for found in _files_of(module)]
    if "pkgutil" in modules and b"iter_modules" in source:  # it discovers modules in packages that it imports
        packages = {found.parent for found in needs if found.name == "__init__.py"} - set(file.parents)
        needs += [found for package in packages for found in package.glob("*.py")]
    if file.name == "__init__.py" and file.parent.parent != ROOT:
        data = (found for found in file.parent.rglob("*") if found.suffix in DATA_SUFFIXES)
        needs += [found for found in data if found.parent == file.parent or not _is_package(found.parent)]
    return needs


def _is_package(folder: Path) -> bool:
    return (folder / "__init__.py").exists()


def _imports(statements: Iterable[ast.AST]) -> list[str]:
    """Imports inside functions count; those made only for type checking don't."""
    modules = []
    for node in statements:
        if isinstance(node, ast.Import):
            modules += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            modules += [node.module or "", *(f"{node.module}.{alias.name}" for alias in node.names)]
        elif not (isinstance(node, ast.If) and getattr(node.test, "id", "") == "TYPE_CHECKING"):
            modules += _imports(child for block in _BLOCKS for child in getattr(node, block, ()))
    return modules
