"""The peers' environments, and the scripts that ask them. Those need nothing of Rackcast."""

import os
import subprocess
import venv
from functools import cache
from pathlib import Path

from benchmarks.timing import Command

HOME = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "rackcast" / "peers"
# Each line is one `pip install`. --no-deps leaves out what would only slow a peer: transformers, JupyterLab.
INSTALLS = {
    "planners": ("aiconfigurator==0.12.0 fire psutil", "--no-deps llm-analysis==0.2.2"),
    "profiles": (
        "pandas<2.3 numpy<2.3 plotly networkx psutil pydot pyyaml",
        "--no-deps HolisticTraceAnalysis==0.5.0",
    ),
}


@cache
def python_of(environment: str) -> Path:
    folder, installs = HOME / environment, INSTALLS[environment]
    python, stamp = folder / "bin" / "python", folder / "installed"
    if not stamp.exists() or stamp.read_text() != repr(installs):
        print(f"Installing peers in {folder}", flush=True)
        venv.create(folder, clear=True, with_pip=True, symlinks=True)
        for line in installs:
            pip = [python, "-I", "-m", "pip", "install", "--quiet", "--disable-pip-version-check"]
            subprocess.run([*pip, "--no-warn-conflicts", *line.split()], check=True)
        stamp.write_text(repr(installs))
    return python


def peer(script: str, *arguments: object, environment: str = "planners", path: Path | None = None) -> Command:
    return Command((python_of(environment), Path(__file__).with_name(script), *arguments), path)
