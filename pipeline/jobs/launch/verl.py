"""A whole GRPO step, as the overrides of verl 0.9.1's trainer."""

import shlex
from collections.abc import Mapping
from math import ceil
from typing import Any

from rackcast.models.parallel.plans import PlanValues, chosen_values
from rackcast.models.rl.job import RlJob
from rackcast.models.rl.step import WholeStep
from rackcast.models.specs.scenario import Scenario
from rackcast.models.training.limits import refusals
from rackcast.models.units import GIB
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.jobs.launch import scripts
from rackcast.pipeline.search.result import written
from rackcast.traces.jobs.trainer import LORA_TARGETS
from rackcast.traces.jobs.verl import ACTOR, MODEL, REFERENCE, ROLLOUT

RAY_PORT = 6379
Overrides = dict[str, Any]  # None leaves a key out


def _under(section: str, **values: Any) -> Overrides:
    return {f"{section}.{key}": value for key, value in values.items()}


def _unknown(job: RlJob, plan: PlanValues) -> list[str]:
    scenario, settings, workload = job.scenario, job.settings, job.scenario.training
    lacking = {
        "workload.rl.placement=separate": job.placement == "separate",
        f"workload.rl.engine={settings.engine}": settings.engine not in ("vllm", "sglang", "trtllm"),
        "an fp8 KV cache beyond vLLM": settings.kv_dtype == "fp8" and settings.engine != "vllm",
        "a reference that stays in HBM": job.loop.reference_log_probs and not settings.offloads_reference,
        "mini-batches that split a prompt's answers": workload.global_batch
        % (settings.samples * job.loop.mini_batches),
        "padded answers that don't divide among the GPUs": not workload.packed
        and workload.global_batch % job.training_gpus,
        "Ulysses on padded answers": plan["cp"] > 1 and not workload.packed,
        "FSDP without overlap, or with buckets": plan["bucket_mib"] or not plan["dp_overlap"],
        f"workload.precision={workload.precision}": workload.precision != "bf16",
        f"software.optimizer={scenario.software.optimizer}": scenario.software.optimizer != "adam",
    }
    return [f"No config is known for {what}." for what, is_needed in lacking.items() if is_needed]


def _trainer(job: RlJob, plan: PlanValues) -> Overrides:
    workload, software, rows = job.scenario.training, job.scenario.software, plan["micro_batch"]
    prompts = workload.global_batch // job.settings.samples
    if workload.packed:  # it multiplies this limit by the Ulysses degree
        batch = _under(ACTOR, ppo_max_token_len_per_gpu=ceil(rows * workload.seq_len / plan["cp"]))
    else:
        batch = {f"{part}.log_prob_micro_batch_size_per_gpu": rows for part in (ROLLOUT, REFERENCE)}
        batch[f"{ACTOR}.ppo_micro_batch_size_per_gpu"] = rows
    targets = LORA_TARGETS[workload.lora_targets]
    adapters = _under(
        MODEL,
        lora_rank=workload.lora_rank,
        target_modules=targets[0] if workload.lora_targets == "all_linear" else targets,
    )
    return {
        "algorithm.adv_estimator": "grpo",
        "algorithm.rollout_correction.bypass_mode": not job.loop.old_log_probs or None,
        "data.train_batch_size": prompts,
        "data.max_prompt_length": job.settings.prompt_tokens,
        "data.max_response_length": job.cap_tokens,
        **_under(
            MODEL,
            use_remove_padding=workload.packed,
            enable_gradient_checkpointing=plan["recompute"] == "full",
            enable_activation_offload="activations" in plan["offload"] or None,
            use_liger=software.fused_kernels or None,
            use_fused_kernels=software.loss == "chunked" or None,
        ),
        **(adapters | {f"{ROLLOUT}.load_format": "safetensors"} if workload.has_adapters else {}),
        **_under(
            ACTOR,
            strategy="fsdp2",
            ppo_mini_batch_size=prompts // job.loop.mini_batches,
            use_kl_loss=job.loop.reference_log_probs,
            use_dynamic_bsz=workload.packed,
            ulysses_sequence_parallel_size=plan["cp"],
        ),
        **batch,
        **_under(
            f"{ACTOR}.fsdp_config",
            reshard_after_forward=plan["zero_stage"] == 3,
            fsdp_size=plan["dp_shard"] or None,
            param_offload=job.offloads_trainer,
            optimizer_offload=job.offloads_trainer,
        ),
    }


def _rollout(step: WholeStep) -> Overrides:
    job, engine, settings = step.job, step.engine, step.job.settings
    held_bytes = engine.deployment.weight_bytes + engine.kv_room_bytes + engine.reserve_bytes
    overrides = _under(
        ROLLOUT,
        name=settings.engine,
        n=settings.samples,
        tensor_model_parallel_size=engine.deployment.tp,
        gpu_memory_utilization=round(held_bytes / (job.scenario.hardware.hbm_gib * GIB), 3),
        max_num_batched_tokens=engine.deployment.token_budget,
        max_num_seqs=engine.deployment.max_sequences,
        free_cache_engine=settings.engine_sleeps,
        quantization="fp8" if settings.engine_precision == "fp8" else None,
    )
    if settings.kv_dtype == "fp8":
        overrides[f"+{ROLLOUT}.engine_kwargs.vllm.kv_cache_dtype"] = "fp8"
    return overrides


def _placement(job: RlJob) -> Overrides:
    def pool(section: str, gpus: int) -> Overrides:
        nodes, node_gpus = scripts.nodes_of(job.scenario, gpus)
        return _under(section, nnodes=nodes, n_gpus_per_node=node_gpus)

    apart = pool(ROLLOUT, job.generation_gpus) | {
        "trainer.v1.trainer_mode": "separate_async",
        "trainer.v1.separate_async.parameter_sync_step": job.loop.mini_batches,
        "actor_rollout_ref.hybrid_engine": False,
        f"{ROLLOUT}.checkpoint_engine.backend": "nccl",
    }
    return pool("trainer", job.training_gpus) | ({} if job.is_colocated else apart)


def launch(scenario: Scenario, notes: Mapping[str, Any], catalogue: Catalogue) -> scripts.Launch:
    engine = scenario.training.rl and scenario.training.rl.engine
    job, plan = (
        RlJob(scenario, build_scenario({"software": engine}, catalogue).software),
        chosen_values(scenario),
    )
    step, workload = WholeStep.estimated(job), scenario.training
    scripts.refuse(scenario, refusals(step.trainer.fullest) + _unknown(job, plan))
    overrides = _trainer(job, plan) | _rollout(step) | _placement(job)
    overrides["trainer.total_training_steps"] = ceil(workload.tokens / step.tokens)
    nodes, node_gpus = scripts.nodes_of(scenario, job.gpus)
    ray = f"ray symmetric-run --address {scripts.MASTER}:{RAY_PORT} --min-nodes {nodes}"
    command = [
        *[f"{ray} --num-gpus {node_gpus} --"] * (nodes > 1),
        "python3 -m verl.trainer.main_ppo",
        f'{MODEL}.path="$CHECKPOINT" data.train_files="$DATASET" data.val_files="${{VALIDATION:-$DATASET}}"',
        *(shlex.quote(f"{key}={written(value)}") for key, value in overrides.items() if value is not None),
    ]
    set_up = [*scripts.checkpoint_lines(scenario, notes), scripts.required("DATASET", "its Parquet file")]
    return scripts.Launch(
        scripts.training_scripts(scenario, notes, {}, set_up, command),
        ["Set CHECKPOINT and DATASET. Add your reward, your learning rate and your prompts' true cap."],
    )
