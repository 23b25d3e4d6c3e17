"""An RL job, from the overrides of verl's trainer. Its defaults are those of 0.9.1."""

from collections.abc import Sequence

from rackcast.models.errors import InputError
from rackcast.models.rl.job import DEFAULT_SHARE_OF_CAP
from rackcast.traces.jobs.checkpoints import read_checkpoint
from rackcast.traces.jobs.cluster import GPUS, USUAL_NODE_GPUS
from rackcast.traces.jobs.job import Job, Settings
from rackcast.traces.jobs.options import Options
from rackcast.traces.jobs.rows import offload_of, set_row
from rackcast.traces.jobs.sources import Source, layers_of, options_of
from rackcast.traces.jobs.trainer import lora_targets

MODEL, ACTOR, ROLLOUT, REFERENCE = (
    f"actor_rollout_ref.{part}" for part in ("model", "actor", "rollout", "ref")
)
_FSDP, _RL = f"{ACTOR}.fsdp_config", "workload.rl"
_HARMLESS = (
    r"^(data|trainer|algorithm|critic)\.|kl_|entropy_co|loss_agg|lora_alpha|log_prob_|temperature|top_[pk]|_format"
    r"|hybrid_engine|calculate_log|checkpoint_engine|ref\.fsdp_config|chunked_prefill|rollout\.mode|ref\.(strat|ulys)"
)


def _batch(job: Job, options: Options) -> tuple[Settings, Settings]:
    """The trainer's row, and the `workload.rl` keys."""
    prompts = options.count("data.train_batch_size", "workload.global_batch") or 1024
    samples = options.count(f"{ROLLOUT}.n", f"{_RL}.samples") or 1
    prompt = options.count("data.max_prompt_length", f"{_RL}.prompt_tokens") or 512
    cap = options.count("data.max_response_length", "workload.seq_len") or 512
    mini_batch = options.count(f"{ACTOR}.ppo_mini_batch_size", f"{_RL}.mini_batches") or 256
    cp = (
        options.count(
            f"{ACTOR}.ulysses_sequence_parallel_size {_FSDP}.ulysses_sequence_parallel_size", "plan.cp"
        )
        or 1
    )
    answer = job.value(f"{_RL}.answer_tokens")
    if not isinstance(answer, int):
        answer = max(round(DEFAULT_SHARE_OF_CAP * cap), 1)
        job.assumed.append(
            f"Prompts are at their cap, and answers have a mean of {answer} tokens. Give {_RL}.prompt_tokens "
            f"and {_RL}.answer_tokens."
        )
    is_packed = options.flag(f"{MODEL}.use_remove_padding", default=True)
    rows: float = options.count(f"{ACTOR}.ppo_micro_batch_size_per_gpu", "plan.micro_batch")
    limit = options.count(f"{ACTOR}.ppo_max_token_len_per_gpu", "plan.micro_batch") or 16384
    if options.flag(f"{ACTOR}.use_dynamic_bsz"):
        rows = limit * cp / (prompt + cap)
    elif is_packed:  # its answers share rows
        rows *= (prompt + answer) / (prompt + cap)
    steps = options.count("trainer.total_training_steps")
    row = {
        "global_batch": prompts * samples,
        "seq_len": prompt + cap,
        "packed": is_packed,
        "tokens": steps * prompts * samples * (prompt + answer) or None,
        "cp": cp,
        "micro_batch": max(round(rows), 1),
    }
    return row, {"samples": samples, "prompt_tokens": prompt, "mini_batches": max(prompts // mini_batch, 1)}


def _placement(job: Job, options: Options, program: str) -> Settings:
    node_gpus = options.count("trainer.n_gpus_per_node", GPUS) or USUAL_NODE_GPUS
    training = (options.count("trainer.nnodes", GPUS) or 1) * node_gpus
    generating = options.count(f"{ROLLOUT}.nnodes rollout.nnodes", GPUS) * (
        options.count(f"{ROLLOUT}.n_gpus_per_node rollout.n_gpus_per_node", GPUS) or node_gpus
    )
    mode = options.text("trainer.v1.trainer_mode")
    if mode == "colocate_async":
        job.unmodelled.append("trainer.v1.trainer_mode=colocate_async, priced as in turn")
    is_apart = generating > 0 and (mode == "separate_async" or "trainer.main_ppo" not in program)
    job.set("topology", gpus=training + generating * is_apart)
    return (
        {"placement": "overlapped", "generation_gpus": generating} if is_apart else {"placement": "colocated"}
    )


def _engine(job: Job, options: Options) -> Settings:
    job.set(
        "serving_policy",
        memory_share=options.number(f"{ROLLOUT}.gpu_memory_utilization", "serving_policy.memory_share")
        or 0.5,
        token_budget=options.count(f"{ROLLOUT}.max_num_batched_tokens", "serving_policy.token_budget")
        or 8192,
        max_sequences=options.count(f"{ROLLOUT}.max_num_seqs", "serving_policy.max_sequences") or 256,
    )
    fp8 = {"fp8": "fp8"}
    return {
        "engine": options.choice(f"{ROLLOUT}.name", {name: name for name in ("vllm", "sglang", "trtllm")}),
        "engine_tp": options.count(f"{ROLLOUT}.tensor_model_parallel_size", f"{_RL}.engine_tp") or 2,
        "engine_sleeps": options.flag(f"{ROLLOUT}.free_cache_engine", default=True),
        "engine_precision": options.choice(f"{ROLLOUT}.quantization", fp8),
        "kv_dtype": options.choice(f"{ROLLOUT}.engine_kwargs.vllm.kv_cache_dtype", fp8),
    }


def read(job: Job, sources: Sequence[Source]) -> None:
    main = (layers := layers_of(sources, "verl"))[-1]
    options = options_of(job, layers)
    backend = " ".join(map(options.raw, (f"{ACTOR}.strategy", "model_engine", "config_name")))
    if other := next((name for name in ("megatron", "veomni", "torchtitan") if name in backend), None):
        raise InputError(
            f"{main.origin} trains with {other}, and --like reads verl's FSDP engine. Give workload=rl, "
            "software= and the plan's keys instead."
        )
    read_checkpoint(job, options.raw(f"{MODEL}.path"), main.path)
    row, step = _batch(job, options)
    step |= _placement(job, options, main.program) | _engine(job, options)
    offloads = options.flag(f"{_FSDP}.param_offload") | options.flag(f"{_FSDP}.optimizer_offload")
    if offloads and step["placement"] != "colocated":
        job.unmodelled.append("offloading between the updates of a trainer that has its own GPUs")
    rank = options.count(f"{MODEL}.lora_rank", "workload.lora_rank")
    row |= {
        "zero_stage": 3 if options.flag(f"{_FSDP}.reshard_after_forward", default=True) else 2,
        "dp_shard": options.count(f"{_FSDP}.fsdp_size", "plan.dp_shard") or None,
        "recompute": "full" if options.flag(f"{MODEL}.enable_gradient_checkpointing", True) else "none",
        "offload": offload_of(activations=options.flag(f"{MODEL}.enable_activation_offload")),
        "fused_kernels": options.flag(f"{MODEL}.use_liger") or None,
        "loss": "chunked" if options.flag(f"{MODEL}.use_fused_kernels") else None,
    }
    if not rank and options.raw(f"{MODEL}.lora_adapter_path"):
        rank = job.ask("workload.lora_rank", f"{main.origin} loads an adapter, whose rank it doesn't say")
    if rank:
        targets = lora_targets(options, "all_linear", f"{MODEL}.target_modules")
        row |= {"training_mode": "rl_lora", "lora_rank": rank, "lora_targets": targets}
    set_row(job, row, has_experts=False)
    job.set(
        _RL,
        **step,
        offloads_trainer=offloads or None,
        old_log_probs=not options.flag("algorithm.rollout_correction.bypass_mode"),
        reference_log_probs=options.flag(f"{ACTOR}.use_kl_loss") | options.flag("algorithm.use_kl_in_reward"),
    )
    job.settings |= {"workload": "rl", "software": "verl"}
    if options.text("algorithm.adv_estimator") in ("", "gae"):
        job.unmodelled.append("PPO's critic")
    options.list_unread(_HARMLESS)
