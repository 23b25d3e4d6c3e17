"""Declares the fine-tuning study."""

from rackcast.pipeline.studies.finetuning import figures, findings, searches, tables
from rackcast.pipeline.studies.finetuning.params import FinetuningParams
from rackcast.pipeline.workflow.study import Section, Study

SECTIONS = (
    Section(
        "Full, LoRA and QLoRA",
        "Every method trains on the same tokens. What each one learns from them is not modelled.",
        steps=(searches.tune, searches.price),
        figures=(figures.methods,),
        findings=findings.methods,
    ),
    Section(
        "An RL step",
        "No whole RL step has been measured, and the answers' lengths are assumed.",
        steps=(searches.reinforce,),
        figures=(figures.rl_phases,),
        shows=(tables.RL_STEPS,),
        findings=findings.rl,
    ),
)
STUDY = Study(
    "Fine-tuning and RL",
    SECTIONS,
    honours=(
        *("hardware", "hardware.*", "security", "security.*", "cooling", "cooling.*", "cost", "cost.*"),
        *("software", "software.*", "calibration", "seed"),
        *(f"workload.{key}" for key in ("seq_len", "global_batch", "tokens", "lora_rank", "lora_targets")),
    ),
    params=FinetuningParams,
)
