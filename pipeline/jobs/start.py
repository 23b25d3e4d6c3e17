"""The settings that a user's files and overrides come to together."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from rackcast.models.errors import InputError
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.config.overrides import absolute_path
from rackcast.pipeline.config.scenarios import build_scenario
from rackcast.pipeline.jobs import Files
from rackcast.traces.jobs.files import JobFiles
from rackcast.traces.jobs.job import Job, Settings

# A file's key is dropped when the user gives one of these, which it was chosen to go with.
FOLLOWS = {
    r"model\.(?!max_context).*": "model",
    r"software\..*": "software",
    r"plan\..*|serving_policy\.(two_batch_overlap|kv_capacity_tokens)": "plan",
    r"workload\.rl\.(engine_tp|offloads_trainer)": "plan",
    r"workload\.rl\.generation_gpus": "workload.rl.placement topology.gpus",
    r"workload\.training_mode": "workload",
    r"workload\.precision_recipe": "workload.precision",
    r"plan\.layers_per_stage": "plan.pp model model.layers software",
    r"plan\.recompute_modules": "plan.recompute",
    r"serving_policy\.draft\..*": "serving_policy.draft.method",
    r"serving_policy\.kv_capacity_tokens": "plan.tp plan.pp hardware model workload.kv_dtype",
}
_OF_EITHER_KIND = ("model", "hardware")


def group_of(key: str) -> str:
    return key.lstrip("~").partition(".")[0]


def is_plan(key: str) -> bool:
    return group_of(key) == "plan"


class Start:
    def __init__(self, like: Files, catalogue: Catalogue) -> None:
        paths = [like] if isinstance(like, str | Path) else list(like or ())
        self.files = JobFiles(
            [Path(absolute_path(path) if str(path).startswith("~") else path) for path in paths]
        )
        self._catalogue = catalogue
        names = sorted(catalogue.names("model") - {"hf_config"}) if paths else []
        self.models = {name: catalogue.definition("model", name) for name in names}

    def job(self, given: Mapping[str, Any]) -> Job:
        if (job := self.files.job(given, self.models)).questions:
            raise InputError("\n".join(job.questions.values()))
        return job

    def _kind(self, settings: Mapping[str, Any]) -> str:
        return str(
            self._catalogue.definition("workload", settings.get("workload", "pretrain")).get(
                "kind", "training"
            )
        )

    def kept(self, job: Job, given: Mapping[str, Any]) -> Settings:
        """Those of the files' keys that still apply."""
        dropped = [keys for keys, leaders in FOLLOWS.items() if given.keys() & leaders.split()]
        dropped += [re.escape(key.lstrip("~")) for key in given]
        dropped += [r"plan\.(vpp|schedule)"] * (given.get("plan.pp") == 1)
        dropped += [r"plan\.(tp_overlap|sequence_parallel)"] * (given.get("plan.tp") == 1)
        dropped += [r"model\..*"] * ("model.path" in given)
        is_other_kind = "workload" in given and self._kind(given) != self._kind(job.settings)
        return {
            key: value
            for key, value in job.settings.items()
            if not any(re.fullmatch(keys, key) for keys in dropped)
            and (not is_other_kind or group_of(key) in _OF_EITHER_KIND)
        }

    def settings(self, job: Job, given: Mapping[str, Any]) -> Settings:
        own = {key: value for key, value in given.items() if key[0] != "~" or key[1:] not in job.settings}
        settings = self.kept(job, given) | own
        if job.static_memory_share and self._kind(settings) == "serving":
            settings.setdefault("serving_policy.memory_share", self._memory_share(job, given))
        return settings

    def _memory_share(self, job: Job, given: Mapping[str, Any]) -> float:
        """SGLang's fraction is of weights and KV alone. Ours also holds the plan's activations."""
        from rackcast.models.serving.engine_defaults import group_limits, plans_ahead
        from rackcast.models.serving.operators import reserve_bytes
        from rackcast.models.serving.tenants import services_of
        from rackcast.models.units import GIB

        scenario = self.own_scenario(job, given)
        drafter = scenario.serving_policy.draft.model
        models = {drafter: build_scenario({"model": drafter}, self._catalogue).model} if drafter else {}
        service = services_of(scenario.changed(workload=scenario.workload.changed(tenants=())), models)[0]
        limits = group_limits(scenario, service.shard, "decode" if service.prefill_shard else "both")
        batches = service.shard.pp + plans_ahead(scenario.software, service.shard)
        held_share = reserve_bytes(service.shard, *limits, batches) / (scenario.hardware.hbm_gib * GIB)
        return min(round((job.static_memory_share or 0) + held_share, 4), 1.0)

    def own_scenario(self, job: Job, given: Mapping[str, Any]) -> Scenario:
        """With the files' own plan, whichever plan keys the user gives."""
        others = {key: value for key, value in given.items() if not is_plan(key) and key[0] != "~"}
        return build_scenario(self.kept(job, others) | others, self._catalogue)


def assumed_defaults(settings: Mapping[str, Any], scenario: Scenario) -> list[str]:
    """The defaults that matter most, among those that neither the files nor the user settle."""
    topology, workload = scenario.topology, scenario.workload
    defaults: dict[str, object] = {"hardware": scenario.hardware.name}
    if not any(group_of(key) == "model" and key != "model.max_context" for key in settings):
        defaults["model"] = scenario.model.name
    defaults["software"] = scenario.software.name
    if workload.kind == "training":
        keys = ("seq_len", "global_batch", "tokens", *["document_tokens"] * workload.packed)
        defaults |= {"topology.gpus": topology.gpus} | {
            f"workload.{key}": f"{getattr(workload, key):g}" for key in keys
        }
        if topology.gpus > scenario.scaleup_domain and "topology" not in settings:
            defaults["topology.nic_gbps_per_gpu"] = f"{topology.nic_gbps_per_gpu or 0:g}"
    left = [f"{key}={value}" for key, value in defaults.items() if key not in settings]
    lines = [f"{' '.join(left)}: the files don't say."] * bool(left)
    loads = (f"workload.{key}" for key in ("trace", "rate_per_s", "concurrency", "offline", "tenants"))
    if workload.kind == "serving" and not settings.keys() & loads:
        lines.append("The traffic of workload=serving. Give workload.trace or workload.rate_per_s for yours.")
    return lines
