"""How tokens spread over the experts."""

import numpy as np

from rackcast.models.columns import Array
from rackcast.models.training.runs import Runs


def expected_maximum(samples: Array) -> Array:
    """About how many deviations above the mean the largest of so many normal samples lies."""
    return np.sqrt(2 * np.log(samples))


def imbalance(runs: Runs) -> Array:
    """Tokens on the busiest expert-parallel rank, over the mean. The others wait for it."""
    workload, ep = runs.workload, runs.plan.ep
    load_cv = np.where(np.isnan(workload.expert_load_cv), runs.shared.expert_load_cv, workload.expert_load_cv)
    experts = np.maximum(runs.model.experts, 1)
    rank_cv = load_cv * np.sqrt((ep - 1) / experts)
    # A token visits an expert at most once, which bounds the load of a rank.
    most = np.minimum(ep, experts / np.maximum(runs.model.top_k, 1))
    return np.minimum(1 + workload.is_dropless * rank_cv * expected_maximum(ep), most)


def sends_once_per_place(runs: Runs) -> Array:
    """Whether a DeepEP-style dispatcher runs. Megatron's can't pad experts to a fixed capacity."""
    return (runs.software.dispatcher != "all_to_all") & (runs.workload.routing != "token_drop")


def routed_tokens(runs: Runs) -> Array:
    """Token copies that the busiest GPU receives for its experts, before expert slices share theirs."""
    return runs.tokens / runs.plan.tp * runs.model.top_k * imbalance(runs) * runs.expert_load
