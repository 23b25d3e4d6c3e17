"""llm-analysis prices plans for GPT-3 175B on 4,096 H100s: one, or those of a JSON file."""

import json
import logging
import sys
import time
from pathlib import Path

from llm_analysis import analysis, config

GPUS, GLOBAL_BATCH, SEQ_LEN = 4096, 4096, 2048
ONE_PLAN = {
    "tp": 8,
    "pp": 8,
    "sequence_parallel": True,
    "micro_batch": 1,
    "recompute": "full",
    "zero_stage": 1,
}
MODEL = config.get_model_config_by_name("megatron-lm-175b")
GPU, DTYPE = config.get_gpu_config_by_name("h100-sxm-80gb"), config.get_dtype_config_by_name("w16a16e16")


def fits(plan: dict) -> bool:
    """It stops at a plan that doesn't fit, and prices the others."""
    tp, pp = plan["tp"], plan["pp"]
    degrees = config.ParallelismConfig(
        tp, pp, GPUS // (tp * pp), sp_size=tp if plan["sequence_parallel"] else 1
    )
    try:
        analysis.LLMAnalysis(MODEL, GPU, DTYPE, degrees, flops_efficiency=0.5).training(
            batch_size_per_gpu=plan["micro_batch"],
            global_batch_size=GLOBAL_BATCH,
            seq_len=SEQ_LEN,
            activation_recomputation=analysis.ActivationRecomputation[plan["recompute"].upper()],
            ds_zero=analysis.DSZeRO(plan["zero_stage"]),
        )
    except AssertionError:
        return False
    return True


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    plans = json.loads(Path(sys.argv[1]).read_text()) if sys.argv[1:] else [ONE_PLAN]
    started_s = time.process_time()
    priced = sum(map(fits, plans))
    if not priced:
        sys.exit("llm-analysis priced no plan.")
    print(json.dumps({"priced": priced, "pricing_cpu_s": time.process_time() - started_s}))
