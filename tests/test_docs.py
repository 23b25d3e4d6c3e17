"""The README and the docs stay true: commands run, links lead somewhere, tables and figures are current."""

import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rackcast
from benchmarks import page as speed_page
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.experiment_file import ExperimentFile
from rackcast.pipeline.config.validation import specs_in
from rackcast.pipeline.studies.sweep.shards import SweepParams
from tools import key_reference, reference

CHECKOUT = Path(__file__).resolve().parents[1]
README, CHANGELOG = CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md"
PAGES = sorted(CHECKOUT.glob("docs/**/*.md"))
SET_UP = re.compile(r"(make|pip|git|source|\.|cd rackcast|python3? -m (venv|pip)|micromamba|conda)( |$)")
# The test of the reference results runs these whole, so here it is enough that their jobs can be planned.
LONG_STUDY = re.compile(r"experiment=(all|validation|codesign|confidential|power|serving|public_traces)\b")


def page_name(page):
    return str(page.relative_to(CHECKOUT))


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.DOTALL | re.MULTILINE)


def commands(page):
    """Each line after a `$ ` prompt, with its continuation lines and here-document."""
    command = r"^\$ ((?:.*\\\n)*.*?(?:<< ?'?(\w+)'?.*\n(?:.*\n)*?\2)?)$"
    return [
        match[0] for block in blocks(page, "console") for match in re.findall(command, block, re.MULTILINE)
    ]


def as_tested(command):
    command = re.sub(r"^\.venv/bin/", "", command)
    if not command.startswith(("snakemake", "rackcast run")):
        return command
    command = re.sub(r"\s+#.*", "", command).replace("snakemake", f"snakemake -s '{CHECKOUT}/Snakefile'", 1)
    is_long = LONG_STUDY.search(command) or not re.search("experiment=|--from", command)
    if not is_long or "inputs.dir" in command:
        return command
    needs_separator = command.startswith("rackcast") and " -- " not in command
    return f"{command} {'-- ' * needs_separator}--dry-run"


def run_page(page, folder):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    scripts = [["bash", "-ec", as_tested(command)] for command in commands(page) if not SET_UP.match(command)]
    if python := blocks(page, "python"):
        scripts.append([sys.executable, "-c", "\n".join(python)])
    for script in scripts:
        done = subprocess.run(
            script, cwd=folder, env=environment, capture_output=True, text=True, timeout=900
        )
        assert done.returncode == 0, f"{script[-1]}\n{done.stderr[-3000:]}"
    return len(scripts)


def test_the_readmes_commands_run(tmp_path):
    assert run_page(README, tmp_path) > 0


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=page_name)
def test_a_pages_examples_run(page, tmp_path):
    run_page(page, tmp_path)


@pytest.mark.parametrize("page", [README, CHANGELOG, *PAGES], ids=page_name)
def test_links_lead_somewhere_and_no_command_escapes_the_tests(page):
    prose = re.sub(r"```.*?```|`[^`\n]*`", "", page.read_text(), flags=re.DOTALL)
    targets = re.findall(r"\]\((?!https?:)([^)#]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
    assert [block for block in blocks(page, "console") if not re.search(r"^\$ ", block, re.MULTILINE)] == []


def test_every_config_key_is_documented():
    page = (CHECKOUT / key_reference.PAGE).read_text()
    assert page == key_reference.updated_page(page), "run python -m tools.key_reference"
    groups = {group: field for group, field in Scenario.model_fields.items() if group != "calibration"}
    specs = [(spec, group) for group, field in groups.items() for spec in specs_in(field.annotation)]
    assert [key for spec in specs for key, _, meaning in key_reference.keys_of(*spec) if not meaning] == []
    workflow = (CHECKOUT / "docs/workflow.md").read_text()
    keys = [*ExperimentFile.model_fields, *(f"params.{key}" for key in SweepParams.model_fields)]
    assert [key for key in keys if f"`{key}`" not in workflow] == []


def test_the_pages_quote_the_tracked_results():
    assert list(reference.changed_pages(CHECKOUT)) == [], "run python -m tools.reference"


def test_estimates_carry_the_validated_errors(scenario):
    runs = scenario().calibration.trust.training
    committed = np.exp(pd.Series(runs.log_errors["step_time_s"], runs.run_ids))
    steps = pd.read_csv(CHECKOUT / "results/reference/validation_step_times.csv", index_col="row")
    ratios = steps["source_left_out"] / steps["measured"]
    assert committed[ratios.index].tolist() == pytest.approx(ratios.tolist(), rel=0.01), (
        "run `make calibration`"
    )


@pytest.mark.slow
def test_the_public_traces_tracked_results_are_current(samples, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = rackcast.run("experiment=public_traces", f"inputs.mirror={samples}", name=reference.PUBLIC_TRACES)
    assert reference.stale_files(CHECKOUT, tmp_path / run["folder"]) == [], "run `make reference`"


@pytest.mark.slow
def test_every_study_runs_and_the_tracked_results_are_current(tmp_path):
    command = [Path(sys.executable).with_name("snakemake"), "--snakefile", CHECKOUT / "Snakefile"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=5000)
    assert done.returncode == 0, done.stderr[-5000:]
    assert reference.stale_files(CHECKOUT, tmp_path / "results/all") == [], "run `make reference`"
    assert (
        "Nothing to be done" in subprocess.run(command, cwd=tmp_path, capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize("name", [name for name in rackcast.__all__ if name != "InputError"])
def test_the_api_page_gives_each_functions_arguments(name):
    (documented,) = re.findall(
        rf"^\| `{name}\((.*?)\)`", (CHECKOUT / "docs/api.md").read_text(), re.MULTILINE
    )
    arguments = [argument.strip(" *").partition("=")[0] for argument in documented.split(",")]
    assert arguments == list(inspect.signature(getattr(rackcast, name)).parameters)


def test_the_speed_page_quotes_the_tracked_benchmarks():
    assert speed_page.PAGE.read_text() == speed_page.current_text(), "run `make bench`"
