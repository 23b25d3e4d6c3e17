"""The worked example of each page of method: its command, and the numbers that the command gives."""

from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import rackcast
from rackcast.models.units import DAY_S
from tools.doc_numbers import DocNumbers, Reference

JOB = "model=llama3_70b topology.gpus=64 plan.tp=4 plan.pp=4 software=nemo"
SMALL_JOB = "model=llama3_8b plan.tp=4 plan.pp=2 workload.global_batch=16"
KERNELS = ("gemm", "attention", "elementwise", "recompute", "optimizer")
TRAFFIC = ("tp", "cp", "ep", "pp", "dp", "offload")


def _console(*commands: str) -> str:
    return "\n".join(["```console", *(f"$ rackcast {command}" for command in commands), "```"])


@cache
def _answer(command: str) -> Any:
    name, *overrides = command.split()
    return getattr(rackcast, name)(*overrides)


def _training() -> DocNumbers:
    result = _answer(command := f"estimate {JOB} workload.global_batch=128")
    parts, step_s = result["breakdown_s"], result["step_time_s"]
    kernels_s, traffic_s = (sum(parts[name] for name in names) for names in (KERNELS, TRAFFIC))
    return {
        "command": _console(command),
        "microbatches": str(result["microbatches"]),
        "kernels_s": f"{kernels_s:.2f}",
        "traffic_s": f"{traffic_s:.2f}",
        "bubble_s": f"{parts['bubble']:.2f}",
        "waits_s": f"{step_s - kernels_s - traffic_s - parts['bubble']:.2f}",
        "step_s": f"{step_s:.2f}",
    }


def _search() -> DocNumbers:
    result = _answer(command := "search model=llama3_70b topology.gpus=512")
    best = result["best"][0]
    return {
        "command": _console(command),
        "space": f"{result['plans_in_space']:,}",
        "priced": f"{result['plans_costed']:,}",
        "step_s": f"{best['step_time_s']:.2f}",
        "goodput": f"{best['goodput']:.1%}",
        "days": f"{best['time_to_train_s'] / DAY_S:.1f}",
        "cost": f"${round(best['run_cost_usd'], -3):,.0f}",
    }


def _simulation() -> DocNumbers:
    healthy, slow = _answer(command := f"simulate {SMALL_JOB} faults.slow_gpu=5 faults.slow_gpu_speed=1,0.8")
    return {
        "command": _console(command),
        "healthy_s": f"{healthy['step_time_s']:.3f}",
        "formulas_s": f"{healthy['analytical_step_time_s']:.3f}",
        "slow_s": f"{slow['step_time_s']:.3f}",
    }


def _replay() -> DocNumbers:
    job, change = "model=llama3_8b plan.tp=4 workload.global_batch=8", "replay.link_rate=1,0.5"
    with TemporaryDirectory() as folder:
        rackcast.simulate(*job.split(), timeline=(trace := Path(folder, "step.json")))
        answers: Any = rackcast.replay(trace, change)
    recorded, slow = answers
    return {
        "command": _console(f"simulate {job} --timeline step.json", f"replay step.json {change}"),
        "recorded_s": f"{recorded['recorded_s']:.2f}",
        "transfer_s": f"{recorded['breakdown_s']['exposed_transfer']:.2f}",
        "slow_transfer_s": f"{slow['breakdown_s']['exposed_transfer']:.2f}",
        "slow_s": f"{slow['replayed_s']:.2f}",
    }


def _serving() -> DocNumbers:
    load = "workload.concurrency=32 workload.input_tokens=1000 workload.output_tokens=500"
    result = _answer(command := f"simulate workload=serving model=llama3_70b plan.tp=4 {load}")
    return {
        "command": _console(command),
        "weights_gib": f"{result['memory_gib']['weights']:.0f}",
        "kv_tokens": f"{round(result['pools'][0]['kv_capacity_tokens'], -3):,.0f}",
        "ttft_ms": f"{result['ttft_mean_ms']:,.0f}",
        "tpot_ms": f"{result['tpot_mean_ms']:.1f}",
        "tokens_per_s": f"{round(result['output_tokens_per_s'], -1):,.0f}",
    }


def _rl() -> DocNumbers:
    result = _answer(command := "estimate workload=rl model=llama3_8b topology.gpus=8")
    phases = result["phases_s"]
    return {
        "command": _console(command),
        "answers": f"{result['generation']['answers']:,}",
        "generation_s": f"{phases['generation']:.0f}",
        "tail_s": f"{result['generation']['tail_s']:.0f}",
        "scoring_s": f"{phases['old_log_probs'] + phases['reference_log_probs']:.0f}",
        "update_s": f"{phases['update']:.0f}",
        "step_s": f"{result['step_time_s']:.0f}",
    }


def _confidential() -> DocNumbers:
    rows = _answer(command := f"estimate {SMALL_JOB} security=none,hopper_ppcie,link_gcm,co_encryption")
    return {
        "command": _console(command),
        "sm_share": f"{rows[-1]['sm_share']:.0%}",
        **{f"{row['point']['security']}_s": f"{row['step_time_s']:.2f}" for row in rows},
    }


def _power() -> DocNumbers:
    full, limited = _answer(command := f"estimate {JOB} hardware.power_limit_w=700,400")
    forms = {
        "mhz": ("mean_clock_mhz", ",.0f"),
        "s": ("step_time_s", ".1f"),
        "efficiency": ("tokens_per_joule", ".2f"),
    }
    return {
        "command": _console(command),
        "700_w": f"{full['mean_power_w']:.0f}",
        **{
            f"{limit_w}_{name}": format(row[field], form)
            for limit_w, row in ((700, full), (400, limited))
            for name, (field, form) in forms.items()
        },
    }


def numbers(_reference: Reference) -> DocNumbers:
    examples = (_training, _search, _simulation, _replay, _serving, _rl, _confidential, _power)
    return {
        f"{example.__name__[1:]}_{name}": text for example in examples for name, text in example().items()
    }
