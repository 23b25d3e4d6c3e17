"""What an engine chooses at start-up, from its GPU and from how it is called."""

from rackcast.models.parallel.shard import ModelShard
from rackcast.models.serving.exchanges import uses_deepep
from rackcast.models.serving.tenants import workload_of
from rackcast.models.specs.scenario import Scenario
from rackcast.models.specs.software import BatchDefaults, Software
from rackcast.models.units import GIB, MIB

ENGINE_SETTINGS = ("block_tokens", "memory_share", "reserves_output", "prefix_cache")
# Where the steps between SGLang's prefill graphs widen, and to what.
PREFILL_GRAPH_STEPS = ((0, 4), (32, 16), (256, 32), (512, 64), (1024, 256), (4096, 512))


def _batch_defaults(scenario: Scenario) -> BatchDefaults:
    gpu, tiers = scenario.hardware, scenario.software.batch_defaults
    fitting = (one for one in tiers if gpu.hbm_gib >= one.from_gib and gpu.architecture != one.skipped_on)
    return next(fitting, BatchDefaults())


def engine_of(scenario: Scenario) -> Software:
    """The engine, with the settings that the policy gives in place of its defaults."""
    policy = scenario.serving_policy
    given = {key: value for key in ENGINE_SETTINGS if (value := getattr(policy, key)) is not None}
    return scenario.software.model_copy(
        update=given | ({"shares_free_memory": False} if policy.memory_share else {})
    )


def group_limits(scenario: Scenario, shard: ModelShard, pool: str = "both") -> tuple[int, int]:
    """The tokens in an attention group's iteration, and its running requests.

    With two pools, the policy's budget is the prefill pool's, and its `max_sequences` the decode pool's.
    """
    policy, software, groups = scenario.serving_policy, scenario.software, shard.attention_dp
    defaults, sharers = _batch_defaults(scenario), groups if software.divides_limits else 1
    is_library = workload_of(scenario).offline and software.offline_is_library
    usual_budget = software.token_budget or (is_library and defaults.library_tokens) or defaults.token_budget
    budget = max((policy.token_budget or usual_budget) // sharers, shard.verified_tokens)
    if policy.max_sequences and (pool != "prefill" or not scenario.plan.prefill):
        sequences = -(-policy.max_sequences // groups)
    else:
        usual = (shard.draft and software.speculating_sequences) or software.max_sequences
        sequences = -(-(usual or defaults.max_sequences) // sharers)
    if pool == "decode":
        budget = max(min(budget, usual_budget), sequences * shard.verified_tokens)
    return budget, min(sequences, budget // shard.verified_tokens)


def plans_ahead(software: Software, shard: ModelShard) -> bool:
    """Whether it keeps one batch in flight besides those on its stages, so no GPU waits for the host."""
    return software.async_scheduling and (shard.pp == 1 or software.async_pipelines)


def _prefill_graphs(tokens: int) -> int:
    starts, steps = zip(*PREFILL_GRAPH_STEPS, strict=True)
    return sum(
        max(min(end, tokens) - start, 0) // step
        for start, end, step in zip(starts, (*starts[1:], tokens), steps, strict=True)
    )


def static_share(scenario: Scenario, shard: ModelShard, pool: str) -> float:
    """SGLang 1.0.1's `mem_fraction_static`: what its estimate of all else leaves for weights and KV."""
    (budget, sequences), groups = group_limits(scenario, shard, pool), shard.attention_dp
    hbm_mib, has_mla = scenario.hardware.hbm_gib * GIB / MIB, shard.model.kv_lora_rank > 0
    graphed = sequences
    if not scenario.serving_policy.max_sequences:
        defaults = _batch_defaults(scenario)
        graphed = min(sequences, defaults.graph_sequences[shard.tp >= 4])
    tokens = graphed * groups * shard.verified_tokens if pool == "decode" else budget * groups
    reserve_mib, deepep_mib = 512 + 1.5 * max(tokens, 2048) + 128 * shard.gpus, 0
    if pool != "prefill":
        padding_mib = (groups > 1) * groups * (4.5 if graphed > 300 else 3)
        reserve_mib += graphed * (2 + padding_mib)
        deepep_mib = 2048 * uses_deepep(scenario, shard)
    if pool != "decode" and shard.pp == 1 and not shard.two_batch_overlap:
        reserve_mib += (1536 if has_mla else 8 * _prefill_graphs(budget)) + 1024 * uses_deepep(
            scenario, shard
        )
    floor_mib = 10_240 * (hbm_mib > 61_440)
    return round(1 - (max(reserve_mib, floor_mib) + deepep_mib) / hbm_mib, 3)
