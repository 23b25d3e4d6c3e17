"""What makes two serving runs alike. The weights are assumed: 1 is about as much as another engine."""

from math import log2

from rackcast.models.blocks import active_parameter_count
from rackcast.models.nearest import Trait
from rackcast.models.serving.tenants import Service, workload_of
from rackcast.models.specs.scenario import Scenario

THROUGHPUT, TPOT, TTFT = "output_tokens_per_s", "tpot_ms", "ttft_ms"
# Assumed, only to compare a rate with a number of clients: the time for each token of an answer.
USUAL_TPOT_S = 0.025


def traits(
    scenario: Scenario, service: Service, input_tokens: float, output_tokens: float
) -> dict[str, Trait]:
    workload, shard, gpu = workload_of(scenario), service.shard, scenario.hardware
    load = "closed" if workload.concurrency else "offline" if workload.offline else "open"
    in_flight = workload.concurrency or (
        (workload.requests or 1) if workload.offline else service.rate_per_s * output_tokens * USUAL_TPOT_S
    )
    described: dict[str, tuple[float, str | float]] = {
        "engine": (1.0, scenario.software.name),
        "gpu": (0.2, gpu.name),
        "architecture": (0.7, gpu.architecture),
        "log2_tp": (0.12, log2(shard.tp)),
        "log2_active_weights": (0.12, log2(active_parameter_count(shard.model))),
        "state_layers": (0.5, shard.model.state_layers > 0),
        "precision": (0.3, shard.precision.replace("fp16", "bf16")),
        "load": (0.5, load),
        "log2_in_flight": (0.1, log2(max(in_flight / max(service.replicas, 1), 1))),
        "log2_input_tokens": (0.1, log2(max(input_tokens, 1))),
        "log2_output_tokens": (0.1, log2(max(output_tokens, 1))),
        "pools": (0.7, service.prefill_shard is not None),
        "draft": (0.7, shard.draft is not None),
        "attention_dp": (0.5, shard.attention_dp > 1),
        "shared_prompts": (0.7, bool(workload.prefix_tokens or workload.distinct_prompts)),
    }
    return {name: Trait(*one) for name, one in described.items()} | {
        "moe": Trait(0.7, shard.model.moe_layers > 0, widens=True),
        # With no fixed number of clients, an error in speed also changes the batch.
        "unbounded": Trait(0.0, load != "closed", widens=True),
    }
