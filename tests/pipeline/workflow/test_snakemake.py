"""The real workflow, in a folder with an awkward name. Each call costs seconds, so tests share runs."""

import json
import os
import re
import resource
import shutil
import signal
import subprocess
import sys
import time
from graphlib import TopologicalSorter
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
import yaml

import rackcast

PROGRAMS = Path(sys.executable).parent
SMOKE = [PROGRAMS / "rackcast", "run", "experiment=smoke"]


def call(command, folder, **options):
    return subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=900, **options)


def succeed(command, folder):
    done = call(command, folder)
    assert done.returncode == 0, done.stderr
    return done.stdout + done.stderr


def snakemake(repository, *arguments):
    return [PROGRAMS / "snakemake", "--snakefile", repository / "Snakefile", *arguments]


def outputs(results):
    patterns = ("tables/*", "figures/*", "report.html", "manifest.json", "config.yaml")
    return {path.relative_to(results).as_posix(): path for glob in patterns for path in results.glob(glob)}


def times(results):
    return {name: path.stat().st_mtime_ns for name, path in outputs(results).items()}


def tables(results):
    return {path.name: path.read_bytes() for path in (results / "tables").iterdir()}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A working folder in which `smoke` has run, beside a user's module that could hide one of ours."""
    path = tmp_path_factory.mktemp("work") / 'josé\'s "runs" {1}'
    path.mkdir()
    (path / "yaml.py").write_text("raise SystemExit('the wrong yaml')")
    succeed(SMOKE, path)
    return path


def test_a_run_gives_the_tables_of_the_commands_and_rebuilds_only_what_is_missing(folder, repository):
    results = folder / "results/smoke"
    figures = {f"figures/{name}.{kind}" for name in ("cost", "throughput") for kind in ("png", "pdf", "csv")}
    report = {"report.html", "manifest.json", "config.yaml"}
    stored = {f"tables/{name}.{kind}" for name in ("plans", "points") for kind in ("parquet", "csv")}
    assert outputs(results).keys() == {*stored, *figures, *report}
    assert 'href="smoke/report.html"' in (folder / "results/index.html").read_text()
    logs, timings = ({path.stem for path in (results / kind).iterdir()} for kind in ("logs", "benchmarks"))
    assert logs == timings > {"smoke_search", "points_table", "figures", "report"}

    points = pd.read_parquet(results / "tables/points.parquet").set_index(["hardware", "topology.gpus"])
    choices = yaml.safe_load((results / "config.yaml").read_text())["experiments"]["smoke"]["choices"]
    estimate = rackcast.search(choices, "hardware=h200_sxm", "topology.gpus=256")["best"][0]
    assert len(points) == 15
    cheapest = points.cost_usd_per_billion_tokens.groupby("hardware").min()
    assert cheapest["b200"] < cheapest["h100_sxm"]
    assert points.step_time_s["h200_sxm", 256] == pytest.approx(estimate["step_time_s"], rel=1e-12)
    assert json.loads((results / "manifest.json").read_text())["packages"]["pandas"] == pd.__version__

    bare = snakemake(repository, "--config", "experiment=smoke")
    assert "Nothing to be done" in succeed(bare, folder)
    before = times(results)
    (results / "figures/cost.png").unlink()
    succeed(bare, folder)
    rebuilt = {name for name, modified in times(results).items() if modified != before[name]}
    assert rebuilt == {"figures/cost.png", "figures/cost.pdf", "figures/cost.csv", *report}


@pytest.mark.parametrize(
    ("override", "searches"),
    [("cost.usd_per_kwh=0.3", 0), ("hardware=h100_sxm,h200_sxm,b200,gb200", 1), ("seed=1", 2)],
)
def test_a_changed_value_reruns_what_reads_it_and_a_dry_run_changes_nothing(
    folder, tmp_path, override, searches
):
    folder = shutil.copytree(folder, tmp_path / "plain")  # Snakemake's dry run fails under a name with braces
    before = {path: path.stat().st_mtime_ns for path in (folder / "results").rglob("*")}
    printed = succeed([*SMOKE, override, "--name", "smoke", "--", "--dry-run"], folder)
    assert (printed.count("rule smoke_search:"), printed.count("rule smoke_estimate_best:")) == (searches, 1)
    assert {path: path.stat().st_mtime_ns for path in (folder / "results").rglob("*")} == before


def test_a_table_that_is_asked_for_by_path_follows_the_config(folder, tmp_path):
    folder = shutil.copytree(folder, tmp_path / "plain")
    table = "results/smoke/tables/points.parquet"
    before = pd.read_parquet(folder / table).cost_usd_per_billion_tokens
    succeed([*SMOKE, "cost.usd_per_kwh=0.3", "--name", "smoke", "--", table], folder)
    assert (pd.read_parquet(folder / table).cost_usd_per_billion_tokens > before).all()


@pytest.mark.slow
def test_the_rules_of_every_study_form_a_graph_without_a_cycle(tmp_path, repository):
    printed = succeed(snakemake(repository, "--rulegraph"), tmp_path)
    names, graph = dict(re.findall(r'(\d+)\[label = "(\w+)"', printed)), TopologicalSorter()
    for source, target in re.findall(r"(\d+) -> (\d+)", printed):
        graph.add(names[target], names[source])
    order = list(graph.static_order())
    assert order.index("calibration") < order.index("codesign_figures") < order.index("report")
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_snakemakes_own_report_holds_the_figures(folder, repository, tmp_path):
    succeed(snakemake(repository, "--config", "experiment=smoke", "--report", tmp_path / "a.zip"), folder)
    assert {"cost.png", "throughput.png"} <= {
        Path(name).name for name in ZipFile(tmp_path / "a.zip").namelist()
    }


def test_bad_input_stops_a_bare_snakemake_without_a_traceback(tmp_path, repository):
    done = call(snakemake(repository, "--config", "experiment=smoke", "overrides=hardware=h200_sx"), tmp_path)
    assert done.returncode != 0
    assert "Did you mean h200_sxm?" in done.stderr
    assert "Traceback" not in done.stderr
    assert not (tmp_path / "results").exists()


@pytest.mark.slow
def test_a_saved_config_repeats_on_one_core_without_the_users_yaml(tmp_path):
    (tmp_path / "conf/hardware").mkdir(parents=True)
    (tmp_path / "conf/hardware/mine.yaml").write_text("defaults: [h200_sxm, _self_]\nhbm_gb_per_s: 9000")
    succeed([*SMOKE, "hardware=mine,h100_sxm", "--name", "first", "--", "--cores", "2"], tmp_path)
    shutil.rmtree(tmp_path / "conf")
    succeed([*SMOKE[:2], "--from", "results/first/config.yaml", "--name", "again", "--", "-c1"], tmp_path)
    first, again = tmp_path / "results/first", tmp_path / "results/again"
    assert tables(first) == tables(again)
    assert (first / "figures/cost.pdf").read_bytes() == (again / "figures/cost.pdf").read_bytes()
    assert rackcast.compare(first, again)["identical"]


@pytest.mark.slow
def test_a_changed_value_reruns_even_without_snakemakes_records(tmp_path):
    succeed([*SMOKE, "--name", "run"], tmp_path)
    (tmp_path / "results/run/tables/notes.txt").write_text("the user's own")
    shutil.rmtree(tmp_path / ".snakemake")
    succeed([*SMOKE, "topology.gpus=64,128", "--name", "run"], tmp_path)
    assert len(pd.read_csv(tmp_path / "results/run/figures/cost.csv")) == 6
    assert len(list((tmp_path / "results/run/.work/smoke_search").iterdir())) == 1
    assert (tmp_path / "results/run/tables/notes.txt").exists()


@pytest.mark.slow
@pytest.mark.parametrize("stage", ["smoke_search", "points_table.log", "figures", "report.log"])
def test_the_same_command_finishes_a_killed_run(folder, tmp_path, stage):
    run = subprocess.Popen(SMOKE, cwd=tmp_path, start_new_session=True, stderr=subprocess.DEVNULL)
    while not (tmp_path / "results/smoke/logs" / stage).exists():
        assert run.poll() is None
        time.sleep(0.02)
    os.killpg(run.pid, signal.SIGKILL)
    run.wait()
    assert not (tmp_path / "results/smoke/report.html").exists()
    succeed(SMOKE, tmp_path)
    assert tables(tmp_path / "results/smoke") == tables(folder / "results/smoke")
    assert not list(tmp_path.rglob(".partial-*"))


@pytest.mark.slow
def test_the_same_command_finishes_after_writes_failed(folder, tmp_path):
    limit_bytes = 50_000

    def fill_disk():
        resource.setrlimit(resource.RLIMIT_FSIZE, (limit_bytes, limit_bytes))

    assert call(SMOKE, tmp_path, preexec_fn=fill_disk).returncode == 1
    assert all(path.stat().st_size < limit_bytes for path in outputs(tmp_path / "results/smoke").values())
    succeed(SMOKE, tmp_path)
    assert tables(tmp_path / "results/smoke") == tables(folder / "results/smoke")


@pytest.mark.slow
@pytest.mark.parametrize("share_of_need", [0.02, 0.2, 0.7])
def test_the_same_command_finishes_after_a_real_disk_filled(folder, tmp_path, share_of_need):
    """A tiny tmpfs in a user namespace needs no privileges, and nothing else sees it."""
    private = ["unshare", "--map-root-user", "--mount", "bash", "-ec"]
    (tmp_path / "disk").mkdir()
    if not shutil.which("unshare") or call([*private, "mount -t tmpfs tmpfs disk"], tmp_path).returncode:
        pytest.skip("this system allows no mounts in a user namespace")
    need_bytes = sum(path.stat().st_blocks * 512 for path in (folder / "results/smoke").rglob("*"))
    script = f"""
        mount -t tmpfs -o size={int(share_of_need * need_bytes)} tmpfs disk && cd disk
        "$@" 2> ../full.log || echo $? > ../code
        cp -r results/smoke ../interrupted
        mount -o remount,size=100m .
        "$@" && cp -r results/smoke ../finished"""
    succeed([*private, script, "bash", *SMOKE], tmp_path)
    assert (tmp_path / "code").read_text() == "1\n"
    assert "No space left on device" in (tmp_path / "full.log").read_text().splitlines()[-1]
    for name, path in outputs(tmp_path / "interrupted").items():
        assert path.read_bytes() == (tmp_path / "finished" / name).read_bytes()
    assert tables(tmp_path / "finished") == tables(folder / "results/smoke")


@pytest.mark.slow
def test_runs_in_one_folder_at_once(folder, tmp_path):
    commands = [SMOKE, SMOKE, [*SMOKE, "hardware=b200", "--name", "other"]]
    runs = [
        subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) for command in commands
    ]
    logs = "".join(run.communicate(timeout=900)[1] for run in runs)
    assert [run.returncode for run in runs] == [0, 0, 0], logs
    assert logs.count("Nothing to be done") == 1
    assert tables(tmp_path / "results/smoke") == tables(folder / "results/smoke")
    assert re.findall(r'href="(\w+)/report', (tmp_path / "results/index.html").read_text()) == [
        "other",
        "smoke",
    ]
