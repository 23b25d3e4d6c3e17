import pandas as pd
import pytest
from rich.console import Console

import rackcast
from rackcast.pipeline.commands.estimate import SWEEP_COLUMNS
from rackcast.pipeline.figures.drawing import draw_figure
from rackcast.pipeline.names import gpu_name, model_name, quantity
from rackcast.pipeline.output import readable
from rackcast.pipeline.sweep_display import POWER, show_sweep, sweep_rows


@pytest.mark.parametrize(
    ("command", "overrides", "fields"),
    [
        ("estimate", "hardware.power_limit_w=400,700", ["mean_power_w", "peak_temperature_c"]),
        ("estimate", "cooling.inlet_c=20,35", ["peak_temperature_c"]),
        ("estimate", "plan.tp=8 security=none,link_gcm", ["security_slowdown"]),
        ("estimate", "cost.gpu_usd=20000,30000", ["capex_usd", "run_cost_usd"]),
        (
            "simulate",
            "workload=serving workload.requests=20 workload.rate_per_s=1,8",
            ["cost_usd_per_million_tokens"],
        ),
    ],
)
def test_a_sweeps_table_shows_what_was_asked_about(cli, command, overrides, fields):
    _, out, _ = cli(command, *overrides.split())
    for point in getattr(rackcast, command)(*overrides.split()):
        assert [field for field in fields if readable(point[field]) not in out.split()] == []


def test_a_slowdown_is_over_the_unprotected_twin_and_no_column_is_empty():
    results = [
        {"point": {"security": mode, "plan.tp": tp}, "step_time_s": tp * factor, "mfu": None}
        for tp in (2, 4)
        for mode, factor in (("none", 1), ("link_gcm", 1 + tp))
    ]
    rows = sweep_rows(results, ["step_time_s", "mfu"])
    assert list(rows[0]) == ["security", "plan.tp", "Step time (s)", "Security slowdown (times)"]
    assert [row["Security slowdown (times)"] for row in rows] == [1, 3, 1, 5]


def test_names_are_peoples():
    gpus = ("h200_sxm", "a100_sxm_80", "h100_pcie", "rtx_pro_6000", "my_gpu")
    assert [gpu_name(gpu) for gpu in gpus] == ["H200", "A100 80 GB", "H100 PCIe", "RTX PRO 6000", "my_gpu"]
    assert [model_name(model) for model in ("gpt3_175b", "mixtral_8x7b")] == ["GPT-3 175B", "Mixtral 8x7B"]
    keys = ("hardware.power_limit_w", "topology.gpus", "hardware.scaleup_gb_per_s")
    assert [quantity(key).label for key in keys] == ["Power limit (W)", "GPUs", "Scaleup (GB/s)"]


def test_a_narrow_terminal_gets_several_tables_and_whole_numbers():
    results = rackcast.estimate("hardware.power_limit_w=400,700")
    show_sweep(results, console := Console(width=80, record=True), SWEEP_COLUMNS)
    words = console.export_text().split()
    assert words.count("hardware.power_limit_w") > 1
    assert {readable(results[0][key]) for key in (*POWER, "tokens_per_s", "evidence")} <= set(words)


def test_every_figure_names_gpus_and_models_but_leaves_paths(tmp_path):
    drawn = []

    def draw(frame, figure):
        drawn.append(axes := figure.subplots())
        axes.bar(frame["hardware"], [1, 2])
        axes.set_yticks([1, 2], ["8 x b200", "logs/b200.csv"])
        axes.set_title("gpt4_1p8t, as configured")

    draw_figure(draw, pd.DataFrame({"hardware": ["h200_sxm", "mine"]}), "", "", [tmp_path / "figure.png"])
    (axes,) = drawn
    texts = [text.get_text() for text in (*axes.get_xticklabels(), *axes.get_yticklabels(), axes.title)]
    assert texts == ["H200", "mine", "8 x B200", "logs/b200.csv", "GPT-4 1.8T, as configured"]
