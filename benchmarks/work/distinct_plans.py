"""Every plan for GPT-3 175B on 4,096 H100s that llm-analysis can tell from the others.

`list` writes them to plans.json for the peer and to plans.pickle, and `price` prices the latter.
"""

import json
import pickle
import sys
import time
from pathlib import Path

import numpy as np

from rackcast.models.columns import take
from rackcast.models.parallel.runs import Runs
from rackcast.models.search.space import LEVEL_KEYS, Space
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.memory import peak_memory
from rackcast.models.training.step import step_time
from rackcast.pipeline.config.scenarios import load_scenario

JOB = "model=gpt3_175b topology.gpus=4096 workload.seq_len=2048 workload.global_batch=4096"
# What llm-analysis can express, and the keys that it reads.
SHARED = "plan.cp=1 plan.vpp=1 plan.schedule=1f1b plan.offload=none plan.pp=[1,2,4,8,16,32]"
PEER_KEYS = ("tp", "pp", "sequence_parallel", "micro_batch", "recompute", "zero_stage")
PICKLE = Path("plans.pickle")


def write_plans(scenario: Scenario) -> None:
    space = Space.of(scenario)
    plans = space.layouts
    for level in LEVEL_KEYS:
        plans = space.children(level, plans)
        keys = np.rec.fromarrays([getattr(plans, key) for key in PEER_KEYS])
        plans = take(plans, np.unique(keys, return_index=True)[1])
    rows = [{key: row[key] for key in PEER_KEYS} for row in map(plans.row, range(len(plans)))]
    Path("plans.json").write_text(json.dumps(rows))
    PICKLE.write_bytes(pickle.dumps(plans))


def price(scenario: Scenario) -> None:
    plans, started_s = pickle.loads(PICKLE.read_bytes()), time.process_time()
    runs = Runs.of(scenario, plans=plans)
    step_time(runs)
    peak_memory(runs)
    print(json.dumps({"priced": len(plans), "pricing_cpu_s": time.process_time() - started_s}))


if __name__ == "__main__":
    action = {"list": write_plans, "price": price}[sys.argv[1]]
    action(load_scenario(*JOB.split(), *SHARED.split(), "search.launchable=false"))
