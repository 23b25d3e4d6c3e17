"""The files that start a plan in its framework."""

import re
from collections.abc import Callable, Mapping
from importlib import import_module
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.config.scenarios import build_scenario, chosen_groups
from rackcast.pipeline.jobs.launch.scripts import Launch
from rackcast.pipeline.sweeps import Result
from rackcast.traces.outputs import check_output, write_text

# The keys that every framework's own files give. The others go in notes, for --like.
_IN_FLAGS = re.compile(
    r"~.*|(plan|search)(\..*)?|topology\.gpus|model\.max_context"
    r"|workload(\.(seq_len|global_batch|precision_recipe|training_mode|mtp_layers|lora_\w+|packed|kv_dtype))?"
    r"|workload\.rl\.(?!answer_|reward_s|loops).*"
    r"|software\.(flash_attention|compiled|dispatcher|cuda_graphs|memory_share|mixes_batches|splits_prompts"
    r"|loss|optimizer|\w+_bytes|weights|\w+_kernels?|groups_experts|reduces_every_microbatch|expert_backend"
    r"|async_scheduling)"
    r"|serving_policy\.(token_budget|max_\w+|block_tokens|memory_share|kv_capacity_tokens|prefix_cache"
    r"|host_cache_\w+|two_batch_overlap|draft\.(method|tokens|verified_tokens))"
)


def _writer(scenario: Scenario) -> Callable[[Scenario, Mapping[str, Any], Catalogue], Launch]:
    software, workload = scenario.software, scenario.workload
    is_trainer = software.family == "transformers_family"
    if workload.kind == "serving" and workload.tenants:
        raise InputError(
            f"--launch writes one model's job, and workload={workload.name} has several. Ask for each alone."
        )
    if scenario.is_whole_rl_step:
        if (name := software.name) != "verl":
            raise InputError(f"--launch writes an RL job for software=verl, not for software={name}.")
    elif software.kind == "serving":
        name = "servers"
    elif not (name := software.limits.launcher or ("trainer" if is_trainer else "")):
        raise InputError(
            f"--launch writes no files for software={software.name}. Add software= with megatron_core, "
            "torchtitan, deepspeed, transformers, trl, axolotl or llama_factory."
        )
    return import_module(f"{__name__}.{name}").launch  # type: ignore[no-any-return]


def check_launch(folder: Path, scenario: Scenario) -> None:
    """Before any long work."""
    _writer(scenario)
    if (folder.is_symlink() and not folder.exists()) or (folder.exists() and not folder.is_dir()):
        raise InputError(f"--launch {folder} is not a folder. Name a new one.")
    if folder.exists() and any(folder.iterdir()):
        raise InputError(f"--launch {folder} already has files, and none is overwritten. Name a new folder.")
    check_output(folder / "run.sh")


def write_launch(folder: Path, settings: Mapping[str, Any], catalogue: Catalogue) -> Result:
    scenario, choices = build_scenario(settings, catalogue), chosen_groups(settings, catalogue)
    notes = {group: choices[group] for group in ("hardware", "software", "model")}
    notes |= {key: value for key, value in settings.items() if not _IN_FLAGS.fullmatch(key)}
    if scenario.workload.kind == "serving":
        notes["workload"] = choices["workload"]
    else:
        notes = {
            key: value for key, value in notes.items() if key not in ("workload.precision", "workload.tokens")
        }
    launch = _writer(scenario)(scenario, notes, catalogue)
    check_launch(folder, scenario)
    for name, text in launch.files.items():
        write_text(folder / name, text)
    return {
        "folder": str(folder),
        "files": list(launch.files),
        "commands": [f"sbatch {name}" for name in launch.files if name.endswith(".sbatch")],
        "notes": launch.notes,
    }
