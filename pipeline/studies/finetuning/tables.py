"""The fine-tuning study's tables."""

from rackcast.pipeline.workflow.study import Table

# The workload of each method.
METHODS = {"Full": "sft", "LoRA": "lora", "QLoRA": "qlora"}
# The phases that a step's time is split among.
PHASES = {
    "generation_s": "Generation, until 90% of answers end",
    "tail_s": "Generation, the last 10%",
    "scoring_s": "Old and reference log-probabilities",
    "update_s": "Update",
    "handover_s": "Weight sync and switch",
}

_JOB = (
    "model:str hardware:str method:str gpus:int tokens fits:bool offloads:bool plan:str peak_memory_gib "
    "step_time_s"
)
_RL_STEP = " ".join(
    ("model:str gpus:int placement:str generation_gpus:int engine_tp:int plan:str step_time_s", *PHASES)
)
FOUND_JOBS = Table(
    "found_jobs", "Each job, before it is priced.", f"{_JOB} plan_json:str evidence:str", is_intermediate=True
)
FOUND_RL_STEPS = Table(
    "found_rl_steps",
    "Each RL step, before it is priced.",
    f"{_RL_STEP} energy_j mean_tokens:int evidence:str",
    is_intermediate=True,
)
JOBS = Table(
    "jobs",
    "The fastest plan for each model, method and GPU count. Figures are blank where none fits. `offloads` "
    "means that none fits in HBM alone.",
    f"{_JOB} hours cost_usd evidence:str",
)
RL_STEPS = Table(
    "rl_steps",
    "The fastest RL step for each model and placement. Where the sides overlap, the phases exceed the step.",
    f"{_RL_STEP} cost_usd_per_billion_tokens evidence:str",
)
