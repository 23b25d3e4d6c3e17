"""The flags that start a replica as it was priced. The checkpoint, ports and addresses are left out."""

from collections.abc import Callable
from dataclasses import dataclass

from rackcast.models.parallel.shard import ModelShard
from rackcast.models.serving.launch import sglang, trtllm, vllm
from rackcast.models.serving.launch.server import CACHE_FOLDER, DRAFT_CHECKPOINT, Flags, Server
from rackcast.models.specs.scenario import Scenario
from rackcast.models.units import GIB


@dataclass(frozen=True)
class Engine:
    command: str
    flags: Callable[[Server], Flags]
    lacks: Callable[[Scenario, ModelShard, str], dict[str, object]]  # each with whether a pool needs it
    environment: Callable[[Server], dict[str, str]] = lambda _: {}


ENGINES = {
    "vllm": Engine("vllm serve", vllm.flags, vllm.lacks),
    "sglang": Engine(
        "python -m sglang.launch_server --model-path", sglang.flags, sglang.lacks, sglang.environment
    ),
    "trtllm": Engine("trtllm-serve", trtllm.flags, trtllm.lacks),
}


def lacking(scenario: Scenario, shard: ModelShard, role: str) -> list[str]:
    """What this layout needs and the engine can't do. Nothing for an engine whose flags aren't known."""
    engine = ENGINES.get(scenario.software.family)
    return [what for what, needed in engine.lacks(scenario, shard, role).items() if needed] if engine else []


def refusals(server: Server) -> list[str]:
    """Why no flags start this replica."""
    policy, name = server.scenario.serving_policy, server.scenario.software.name
    if name == "nim" or server.scenario.software.family not in ENGINES:
        return [f"No flags are known for software={name}. Use one of {', '.join(ENGINES)}."]
    if policy.layout == "colocated" or policy.offload != "none" or policy.shared_pool:
        return [f"No engine has flags for serving_policy={policy.name}, which shares or lends memory."]
    return [f"{name} can't run {what}." for what in lacking(server.scenario, server.shard, server.role)]


def notes(server: Server) -> list[str]:
    """What the flags leave to the user."""
    shard, model = server.shard, server.shard.model
    texts = {
        f"Serve a checkpoint in {shard.precision}: {model.name} ships in {model.weight_dtype}.": (
            shard.precision not in (model.weight_dtype, "bf16", "fp16")
        ),
        f"Put the draft's path in place of {DRAFT_CHECKPOINT}.": shard.draft and shard.draft.method != "mtp",
        f"Put a folder on {server.disk_cache_bytes / GIB:g} GiB of local disk in place of {CACHE_FOLDER}.": (
            server.disk_cache_bytes
        ),
        "A replica spans nodes: give each its rank and the first one's address.": server.nodes > 1,
        "The two pools need a proxy in front, such as Dynamo or SGLang's router.": server.role == "prefill",
    }
    return [text for text, applies in texts.items() if applies]


def launch_of(server: Server) -> dict[str, object]:
    """Of a replica that has no `refusals`. The checkpoint goes between `command` and `arguments`."""
    engine, arguments = ENGINES[server.scenario.software.family], []
    for flag, value in engine.flags(server):
        if value is not None and value is not False:
            arguments += [flag] if value is True else [flag, str(value)]
    return {"command": engine.command, "arguments": arguments, "environment": engine.environment(server)}
