"""A script for a replica of each pool, and a Slurm array with a task for each replica."""

from collections.abc import Mapping
from typing import Any

import yaml

from rackcast.models.serving import launch as engines
from rackcast.models.serving.launch.server import Server
from rackcast.models.serving.run import prepare
from rackcast.models.specs.scenario import Scenario
from rackcast.pipeline.config.catalogue import Catalogue
from rackcast.pipeline.jobs.launch import scripts
from rackcast.pipeline.serving import load_traffic

FIRST_PORTS = {"both": 8000, "decode": 8000, "prefill": 16000}
# What joins a replica's nodes. TensorRT-LLM has MPI do it.
_JOINING = {
    "vllm": f"--node-rank {scripts.NODE_RANK} --master-addr {scripts.MASTER} ${{HEADLESS:+--headless}}",
    "sglang": f"--node-rank {scripts.NODE_RANK} --dist-init-addr {scripts.MASTER}:{scripts.MASTER_PORT}",
}


def _settings_apart(arguments: list[str]) -> tuple[list[str], dict[str, Any]]:
    """TensorRT-LLM's `--set` pairs as a config, which its releases without that flag also take."""
    kept, config = list[str](), dict[str, Any]()
    for word in (words := iter(arguments)):
        if word != "--set":
            kept.append(word)
            continue
        key, _, value = next(words).partition("=")
        section, _, name = key.rpartition(".")
        (config.setdefault(section, {}) if section else config)[name] = yaml.safe_load(value)
    return kept, config


def _pool(server: Server, notes: Mapping[str, Any]) -> dict[str, str]:
    scenario, family, role = server.scenario, server.scenario.software.family, server.role
    started: dict[str, Any] = engines.launch_of(server)
    nodes, node_gpus = scripts.nodes_of(scenario, server.shard.gpus)
    uses_mpi = nodes > 1 and family not in _JOINING
    name = "serve" if role == "both" else role
    arguments, config = _settings_apart(started["arguments"])
    arguments += ["--extra_llm_api_options", f"{name}.yaml"] * bool(config)
    command = [
        f'{"trtllm-llmapi-launch " * uses_mpi}{started["command"]} "$CHECKPOINT"',
        *scripts.by_flag(arguments),
        *([_JOINING[family]] if nodes > 1 and not uses_mpi else []),
        *(
            [f"--server_role {role.replace('prefill', 'context').replace('decode', 'generation')}"]
            * (family == "trtllm" and role != "both")
        ),
        f'--host "${{LISTEN:-127.0.0.1}}" --port "${{PORT:-{FIRST_PORTS[role]}}}"',
    ]
    set_up = scripts.checkpoint_lines(scenario, notes)
    if nodes > 1 and family == "vllm":
        set_up.append(f"[ {scripts.NODE_RANK} = 0 ] || HEADLESS=1")
    port = f"export PORT=$(({FIRST_PORTS[role]} + SLURM_ARRAY_TASK_ID))"
    copies, tasks = server.deployment.service.replicas, node_gpus if uses_mpi else 1
    return {
        f"{name}.sh": scripts.node_script(notes, started["environment"], set_up, command),
        **({f"{name}.yaml": yaml.safe_dump(config, sort_keys=False)} if config else {}),
        f"{name}.sbatch": scripts.slurm_script(
            f"{name}.sh", nodes, node_gpus, port, tasks=tasks, copies=copies
        ),
    }


def launch(scenario: Scenario, notes: Mapping[str, Any], catalogue: Catalogue) -> scripts.Launch:
    servers = Server.of(prepare(scenario, load_traffic(scenario, catalogue)[0]), 0)
    scripts.refuse(scenario, dict.fromkeys(text for server in servers for text in engines.refusals(server)))
    left = [text for server in servers for text in engines.notes(server) if "spans nodes" not in text]
    router = ["Put a router in front of the replicas."] * (
        len(servers) == 1 and servers[0].deployment.service.replicas > 1
    )
    return scripts.Launch(
        {name: text for server in servers for name, text in _pool(server, notes).items()},
        list(
            dict.fromkeys(
                [
                    "Set CHECKPOINT. A server listens only on its own node until LISTEN has an address.",
                    *left,
                    *router,
                ]
            )
        ),
    )
