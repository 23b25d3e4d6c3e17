"""Calculon, from a checkout on PYTHONPATH, for GPT-3 175B on 4,096 H100s.

Usage: calculon_answers.py [SAMPLE_CPU_S]. It prices one plan, or else times a random sample of its search.
"""

import json
import logging
import random
import sys
import time
from collections.abc import Iterator
from itertools import product
from pathlib import Path

import calculon
from calculon import Llm
from calculon.llm.optimal_execution import OptimalExecution

GPUS = GLOBAL_BATCH = 4096
CHECKOUT = Path(calculon.__file__).parents[1]
MODEL = Llm.Application(json.loads((CHECKOUT / "models/gpt3-175B.json").read_text()))
SYSTEM = calculon.System(json.loads((CHECKOUT / "systems/h100_80g_nvl8.json").read_text()))
OFF = "seq_par_ag_redo data_par_overlap weight_offload activations_offload optimizer_offload"
ONE_PLAN = {
    **{"num_procs": GPUS, "batch_size": GLOBAL_BATCH, "microbatch_size": 1, "datatype": "float16"},
    **{"tensor_par": 8, "pipeline_par": 8, "data_par": GPUS // 64, "pipeline_interleaving": 1},
    **{"tensor_par_net": 0, "pipeline_par_net": 1, "data_par_net": 1, "attention_type": "multihead"},
    **{"activation_recompute": "full", "tensor_par_comm_type": "rs_ag", "tensor_par_overlap": "none"},
    **dict.fromkeys(("training", "fused_activation", "optimizer_sharding"), True),
    **dict.fromkeys(OFF.split(), False),
}


def estimate() -> dict:
    model = Llm(MODEL, logging.getLogger())
    model.compile(SYSTEM, Llm.Execution.from_json(ONE_PLAN))
    model.run(SYSTEM)
    return model.get_stats_json(False)


def shards() -> Iterator[tuple]:
    """The arguments of each call that its own search makes, with its defaults."""
    job, options = (1, False, GPUS, GLOBAL_BATCH, "float16", MODEL, SYSTEM), ([True], False, True, True)
    for tp in Llm.get_all_tensor_parallelisms(GPUS, MODEL.hidden, MODEL.attn_heads):
        for pp in Llm.get_all_pipeline_parallelisms(GPUS, tp, MODEL.num_blocks):
            dp = GPUS // (tp * pp)
            for vpp, *choices in product(
                Llm.get_valid_pipeline_interleavings(MODEL.num_blocks, pp),
                ("full", "attn_only", "none"),
                (True, False) if dp > 1 else (False,),
                ("ar", "p2p_rs_ag", "rs_ag"),
            ):
                yield (*job, tp, pp, dp, vpp, GLOBAL_BATCH, *choices, *options)


def sampled_search(sample_cpu_s: float) -> dict:
    remaining = list(shards())
    plans = sum(OptimalExecution.search(True, *shard)[1] for shard in remaining)  # True only counts them
    random.Random(0).shuffle(remaining)
    tried, started_s = 0, time.process_time()
    while (used_s := time.process_time() - started_s) < sample_cpu_s:
        tried += OptimalExecution.search(False, *remaining.pop())[1]
    return {"plans": plans, "tried": tried, "search_cpu_s": used_s * plans / tried}


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    print(json.dumps(sampled_search(float(sys.argv[1])) if sys.argv[1:] else estimate()))
