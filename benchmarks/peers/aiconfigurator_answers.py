"""What aiconfigurator answers, in a process of its own. It needs nothing of Rackcast.

Usage: aiconfigurator_answers.py OUTPUT_JSON [ROWS_JSON]. Without rows, it answers the sizing question.
"""

import json
import logging
import sys
from pathlib import Path

from aiconfigurator.cli.api import cli_estimate, cli_recommend

SYSTEMS = {"h100_sxm": "h100_sxm", "h200_sxm": "h200_sxm", "b200": "b200_sxm"}
BACKENDS = {"nim": "trtllm"}
CHECKPOINTS = {
    "llama3_8b": "meta-llama/Meta-Llama-3.1-8B",
    "llama3_70b": "meta-llama/Meta-Llama-3.1-70B",
    "qwen3_32b": "Qwen/Qwen3-32B",
    "qwen3_235b_a22b": "Qwen/Qwen3-235B-A22B-FP8",
    "qwen3p5_397b_a17b": "Qwen/Qwen3.5-397B-A17B",
    "deepseek_v3": "deepseek-ai/DeepSeek-V3",
    "gpt_oss_120b": "openai/gpt-oss-120b",
    "gpt_oss_20b": "openai/gpt-oss-20b",
    "kimi_k2": "moonshotai/Kimi-K2.5",
    "glm5": "zai-org/GLM-5-FP8",
    "gemma4_26b_a4b": "google/gemma-4-26B-A4B",
    "nemotron3_super_120b": "nvidia/NVIDIA-Nemotron-3-Super-120B-A12B-FP8",
}
# Where its checkpoint has another type than the one that was served.
RETYPED = ("llama3_8b", "llama3_70b", "qwen3_32b", "qwen3p5_397b_a17b", "nemotron3_super_120b")
DENSE = ("llama3_8b", "llama3_70b", "qwen3_32b")
TYPES = {"bf16": "bfloat16", "fp16": "bfloat16", "fp8": "fp8"}


def layout(row: dict, source: str = "", prefix: str = "") -> dict:
    """Its tp is that of one attention group."""
    tp, ep, groups = (int(row.get(source + key, 1)) for key in ("tp", "ep", "attention_dp"))
    sizes = {"tp_size": tp // groups, "attention_dp_size": groups}
    sizes |= {} if row["model"] in DENSE else {"moe_tp_size": tp // ep, "moe_ep_size": ep}
    return {prefix + key: size for key, size in sizes.items()}


def estimate(row: dict) -> dict:
    replicas = int(row.get("decode_replicas") or row.get("replicas") or row["gpus"] // row["tp"] // row["pp"])
    batch = max(round(row["concurrency"] / replicas / row.get("attention_dp", 1)), 1)
    settings = {
        "isl": round(row["input_tokens"]),
        "osl": round(row["output_tokens"]),
        "pp_size": int(row["pp"]),
    }
    settings |= {"backend_name": BACKENDS.get(row["engine"], row["engine"]), "database_mode": "HYBRID"}
    settings["kvcache_quant_mode"] = TYPES[row.get("kv_dtype", "bf16")]
    if row["model"] in RETYPED:
        settings["gemm_quant_mode"] = settings["moe_quant_mode"] = TYPES[row["weight_dtype"]]
    if row.get("draft_tokens"):
        settings |= {"nextn": int(row["draft_tokens"]), "nextn_accepted": row["accepted_tokens"] - 1}
    if row.get("prefix_cache"):
        settings["prefix"] = int(row.get("prefix_tokens", 0))
    if prefills := int(row.get("prefill_replicas", 0)):
        settings |= {"mode": "disagg", "prefill_num_workers": prefills, "decode_num_workers": replicas}
        settings |= {"prefill_batch_size": 1, "decode_batch_size": batch}
        settings |= layout(row, "prefill_", "prefill_") | layout(row, prefix="decode_")
    result = cli_estimate(
        CHECKPOINTS[row["model"]], SYSTEMS[row["gpu"]], batch_size=batch, **layout(row), **settings
    )
    throughput = result.tokens_per_second * (1 if prefills else replicas)
    return {
        "output_tokens_per_s": float(throughput),
        "ttft_ms": float(result.ttft),
        "tpot_ms": float(result.tpot),
    }


def answer(row: dict) -> dict:
    try:
        return estimate(row)
    except Exception as error:  # it refuses a run with any of a dozen kinds
        return {"error": f"{type(error).__name__}: {error}"[:200]}


def size() -> dict:
    result = cli_recommend(
        "Qwen/Qwen3-32B-FP8", "h200_sxm", target_request_rate=50, isl=4000, osl=500, ttft=2000, tpot=30
    )
    return {
        name: int(best["total_gpus_needed"].min()) for name, best in result.best_configs.items() if len(best)
    }


if __name__ == "__main__":
    logging.disable(logging.CRITICAL)
    found = [answer(row) for row in json.loads(Path(sys.argv[2]).read_text())] if sys.argv[2:] else size()
    Path(sys.argv[1]).write_text(json.dumps(found))
