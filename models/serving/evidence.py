"""How far a serving answer can be trusted, and why."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rackcast.models.evidence import Evidence, Gap, unbuilt_hardware, unmeasured_features
from rackcast.models.nearest import Nearest
from rackcast.models.parallel.shard import FP8_BLOCK, ModelShard
from rackcast.models.serving.run import ServingRun
from rackcast.models.serving.tenants import Service, workload_of
from rackcast.models.serving.traits import THROUGHPUT, TPOT, TTFT, traits
from rackcast.models.specs.headline import HEADLINE_GPUS
from rackcast.models.specs.scenario import Scenario

OFFLOAD_NOTE = "Offloading is modelled: no measured run of it was available to check these results against."
SHARING_NOTE = "Colocation is modelled: the engine was validated on one model at a time."
ADAPTER_NOTE = "Adapters are modelled: no measured run of them was available to check these results against."
SCALING_NOTE = "Autoscaling is modelled: no measured run of it was available to check these results against."
MEASURED_WIDTH = 16  # GPUs of the widest replica among the measured runs


def _unmeasured(scenario: Scenario, shard: ModelShard) -> dict[str, object]:
    """What no strict row of the measured tables has, each with whether it is in use."""
    model, workload = shard.model, workload_of(scenario)
    is_narrow = shard.stored_bytes("experts") < 1
    return {
        f"a replica of more than {MEASURED_WIDTH} GPUs": shard.tp > MEASURED_WIDTH,
        "tensor parallelism across scale-up domains": shard.group.tp > scenario.scaleup_domain,
        "pipeline stages": shard.pp > 1,
        "redundant experts": shard.redundant_experts,
        "two-batch overlap": shard.two_batch_overlap,
        "NVFP4": shard.precision == "nvfp4",
        "four-bit weights outside the experts": is_narrow and shard.quantized != "experts",
        "an EAGLE head or a draft model": shard.draft and shard.draft.method != "mtp",
        "a tree of guesses": shard.draft and shard.verified_tokens > shard.draft.tokens + 1,
        "multi-token prediction in a dense model": shard.draft
        and shard.draft.method == "mtp"
        and not model.experts,
        "compressed attention": model.attention == "compressed",
        "Kimi's delta attention": model.state_kind == "kimi_delta",
        "one pool alone": workload.phase != "both",
        "chats of several turns": workload.turns > 1,
        "a host tier of the prefix cache": scenario.serving_policy.has_host_cache,
        "a disk tier of the prefix cache": scenario.serving_policy.disk_cache_gib,
    }


def gaps(scenario: Scenario, services: Sequence[Service], is_colocated: bool = False) -> Iterator[Gap]:
    policy = scenario.serving_policy
    shards = [shard for one in services for shard in (one.shard, one.prefill_shard) if shard]
    yield from unbuilt_hardware(scenario)
    if workload_of(scenario).adapters:
        yield "modelled", ADAPTER_NOTE
    if policy.autoscale.max_replicas:
        yield "modelled", SCALING_NOTE
    if policy.draft.method != "none" and policy.draft.accepted_tokens is None:
        yield (
            "extrapolated",
            f"A step is assumed to emit {policy.draft.emitted_tokens:.2f} tokens, but that depends on the "
            "text. Measure it, and set serving_policy.draft.accepted_tokens.",
        )
    thinly_measured = {
        "prefill and decode pools": any(one.prefill_shard for one in services),
        "attention groups": any(shard.attention_dp > 1 for shard in shards),
        "speculation": policy.draft.method != "none",
    }
    if found := [what for what, is_used in thinly_measured.items() if is_used]:
        yield (
            "extrapolated",
            f"Few measured runs have {' or '.join(found)}, and most of them were slower than predicted. "
            "See Serving in docs/accuracy.md.",
        )
    for shard in shards:
        if shard.cuts_fp8_blocks:
            yield (
                "extrapolated",
                f"tp={shard.tp} with ep={shard.ep} cuts the experts of {shard.model.name} inside a block of "
                f"{FP8_BLOCK}, so engines can't load a block-scaled fp8 checkpoint. Raise plan.ep.",
            )
    if scenario.serving_policy.offload != "none":
        yield "modelled", OFFLOAD_NOTE
    elif is_colocated:
        yield "modelled", SHARING_NOTE
    if (gpu := scenario.datasheet) and gpu.name not in HEADLINE_GPUS:
        yield (
            "extrapolated"
            if gpu.architecture in scenario.calibration.software.architectures
            else "projected",
            f"Serving was validated on {' and '.join(HEADLINE_GPUS)}. Engine overheads on "
            f"{gpu.name} are taken to be the same.",
        )
    if (name := scenario.software.name) not in scenario.calibration.serving.engines or name == "generic":
        yield "extrapolated", f"software={name} has no fitted serving overheads; the generic ones apply."
    in_use = {
        what: True for shard in shards for what, is_used in _unmeasured(scenario, shard).items() if is_used
    }
    yield from unmeasured_features(scenario, in_use)


def evidence(run: ServingRun) -> Evidence:
    scenario, busiest = run.scenario, int(np.argmax(np.bincount(run.requests.tenant, minlength=1)))
    lengths = run.requests.input_tokens.mean(), run.requests.output_tokens.mean()
    described = traits(scenario, run.deployments[busiest].service, *lengths)
    nearest = Nearest.of(scenario.calibration.trust.serving, THROUGHPUT, described)
    is_colocated = any(len(replica.neighbours) > 1 for replica in run.cluster.replicas)
    found = gaps(scenario, [one.service for one in run.deployments], is_colocated)
    return Evidence.of(scenario, found, nearest, TPOT)


def trust_fields(found: Evidence, levels: Mapping[str, Any]) -> dict[str, Any]:
    """Intervals are of the throughput and the mean latencies, as measured benchmarks give them."""
    return {
        "output_tokens_per_s_interval": found.interval(levels[THROUGHPUT]),
        **{
            f"{name}_mean_interval_ms": found.interval(levels[f"{name}_mean_ms"], f"{name}_ms")
            for name in ("ttft", "tpot")
        },
        **found.fields(),
        "ttft_evidence": found.level_of(TTFT),
    }
